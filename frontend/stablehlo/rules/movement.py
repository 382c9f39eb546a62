"""Ops that make or move elements."""

import numpy as np

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import require_dimensions
from xhlo.dialects.hlo.builder import Tensor, take
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import Dims, count_of, element_of, shape_of, tensor
from xhlo.frontend.bounds import size_of
from xhlo.frontend.stablehlo.rules.statement_import import StatementImport
from xhlo.frontend.stablehlo.rules.table import Results, namesake, rule
from xhlo.frontend.stablehlo.syntax.literals import Dense

namesake(hlo.TransposeOp)
namesake(hlo.ReverseOp)
namesake(hlo.ConcatenateOp)
namesake(hlo.SliceOp)
namesake(hlo.PadOp)
namesake(hlo.DynamicSliceOp)
namesake(hlo.DynamicUpdateSliceOp)


@rule("constant", "arith.constant", "sdy.constant")
def constant(op: StatementImport) -> Tensor:
    if op.kind == "arith.constant" and isinstance(number := op.attributes.get("value"), int):
        return op.constant(
            np.array(number % (1 << 64), np.uint64).astype(op.element.dtype), op.element
        )
    literal = op.get("value", Dense)
    shape = shape_of(literal.type)
    if literal.values is None:
        return op.emit(hlo.ElidedConstantOp, types=[tensor(shape, element_of(literal.type))])[0]
    if count_of(literal.type) == 0:
        return op.zeros(literal.type)
    return op.insert(hlo.ConstantOp.holding(literal.values, shape))[0]


@rule("iota")
def iota(op: StatementImport) -> Results:
    return iota_of(op, op.shape)


def iota_of(op: StatementImport, shape: Dims) -> list[Tensor]:
    types = [tensor(shape, op.element)]
    return op.emit(hlo.IotaOp, types=types, iota_dimension=op.get("iota_dimension", int))


@rule("get_dimension_size")
def get_dimension_size(op: StatementImport, operand: Tensor) -> Results:
    return size_of(operand, op.get("dimension", int), op.context.has_bounds)


@rule("broadcast")
def broadcast(op: StatementImport, operand: Tensor) -> Results:
    sizes = op.integers("broadcast_sizes")
    require(min(sizes, default=0) >= 0, "broadcast_sizes must not be negative")
    return operand.broadcast(sizes + operand.shape)


@rule("broadcast_in_dim")
def broadcast_in_dim(op: StatementImport, operand: Tensor) -> Results:
    return operand.broadcast(op.shape, op.integers("broadcast_dimensions"))


@rule("reshape")
def reshape(op: StatementImport, operand: Tensor) -> Results:
    return operand.reshape(*op.shape)


@rule("gather")
def gather(op: StatementImport, operand: Tensor, indices: Tensor) -> Results:
    return gather_slices(op, operand, indices, op.integers("slice_sizes"))


def gather_slices(op: StatementImport, operand: Tensor, indices: Tensor, sizes: Dims) -> Results:
    return op.emit(hlo.GatherOp, operand, indices, **op.fields(hlo.GatherOp, slice_sizes=sizes))


@rule("torch_index_select")
def torch_index_select(op: StatementImport, operand: Tensor, indices: Tensor) -> Results:
    along, batch = op.get("dim", int), op.get("batch_dims", int)
    along += len(operand.shape) * (along < 0)
    batch += len(indices.shape) * (batch < 0)
    require(
        0 <= batch <= along < len(operand.shape) and batch <= len(indices.shape),
        "dim must be a dimension of the operand that follows the batch dimensions",
    )
    return take(operand, indices, along, batch)


def prefix(operand: Tensor, along: int, size: int) -> Tensor:
    """The first `size` elements along one dimension."""
    require_dimensions("dimension", (along,), len(operand.shape))
    require(0 <= size <= operand.shape[along], f"the size must be 0 to {operand.shape[along]}")
    return operand[(*[slice(None)] * along, slice(size))]
