"""Ops with a reducer or a comparator.

A reducer may work in a wider type than its inputs. In `hlo` it may not, so they are converted.
"""

import math
from collections.abc import Sequence

from xdsl.ir import Region

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import (
    other_dimensions,
    require_dimensions,
    require_same_shape,
    require_signature,
)
from xhlo.dialects.hlo.builder import Tensor, inlined, take
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import Dims, element_of, tensor
from xhlo.dialects.types.elements import S32, Kind
from xhlo.frontend.bounds import full
from xhlo.frontend.stablehlo.rules.statement_import import StatementImport, types_of
from xhlo.frontend.stablehlo.rules.table import Results, rule

_FAMILIES = (Kind.BOOL, Kind.INTEGER, Kind.FLOAT, Kind.COMPLEX)


def promote(values: Sequence[Tensor], reducer: Region) -> list[Tensor]:
    """Each value in the type of the reducer's argument for it. A misfit is left to the verifier."""
    promoted = list(values)
    for k, (value, type) in enumerate(zip(values, reducer.block.arg_types, strict=False)):
        if type.name == "tensor":
            old, new = value.element, element_of(type)
            if old.bits <= new.bits and any(old.kind | new.kind in each for each in _FAMILIES):
                promoted[k] = value.convert(new)
    return promoted


def _promote_pairs(op: StatementImport, values: Sequence[Tensor], reducer: Region) -> list[Tensor]:
    """Inputs, and then as many inits or updates."""
    require(len(values) % 2 == 0, f"{op.name} has an input without its partner")
    return promote(values, reducer)


def edges(padding: Dims) -> dict[str, Dims]:
    return {"low": padding[::2], "high": padding[1::2]}


def _window(op: StatementImport, rank: int) -> dict[str, Dims]:
    ones = [1] * rank
    return {
        "window": op.integers("window_dimensions", ones),
        "strides": op.integers("window_strides", ones),
        "base_dilations": op.integers("base_dilations", ones),
        "window_dilations": op.integers("window_dilations", ones),
        **edges(op.pairs("padding", [0, 0] * rank)),
    }


@rule("reduce", regions=1)
def reduce(op: StatementImport, *operands: Tensor) -> Results:
    reducer = op.computation(op.bodies[0])
    promoted, dimensions = _promote_pairs(op, operands, reducer), op.integers("dimensions")
    inputs, inits = promoted[: len(promoted) // 2], promoted[len(promoted) // 2 :]
    if any(x.shape for x in inits):
        return _reduce_slices(op, reducer, inputs, inits, dimensions)
    return op.emit(hlo.ReduceOp, *promoted, regions=[reducer], dimensions=dimensions)


def _reduce_slices(
    op: StatementImport,
    reducer: Region,
    inputs: Sequence[Tensor],
    inits: Sequence[Tensor],
    dimensions: Dims,
) -> Results:
    """As in MHLO, a reducer may take whole slices that have the result's shape. That is a loop."""
    shape = require_same_shape(*(x.value for x in inputs), constraint="reduce_c1")
    require_dimensions("dimensions", dimensions, len(shape), "reduce_c4", "reduce_c5")
    kept = other_dimensions(len(shape), dimensions)
    count, sizes = math.prod(shape[d] for d in dimensions), [shape[d] for d in kept]
    types = [tensor(sizes, x.element) for x in inputs]
    message = "each init value must be a scalar, or have its result's type"
    require(types_of(inits) == types, message, "reduce_i2")
    require_signature("the reducer", reducer, types * 2, types, "reduce_c6")
    require(count <= S32.limits[1], f"cannot reduce {count} slices")
    if op.context.has_bounds:
        inputs = list(map(full, inputs))
    stacks = [x.transpose(sorted(dimensions), kept).reshape(count, sizes) for x in inputs]

    def step(i: Tensor, *totals: Tensor) -> list[Tensor]:
        return inlined(reducer, *totals, *(take(x, i, 0) for x in stacks))

    results = op.for_loop(count, step, *inits) if count else inits
    reducer.drop_all_references()
    return results


@rule("reduce_window", regions=1)
def reduce_window(op: StatementImport, first: Tensor, *others: Tensor) -> Results:
    reducer = op.computation(op.bodies[0])
    promoted, window = _promote_pairs(op, (first, *others), reducer), _window(op, len(first.shape))
    return op.emit(hlo.ReduceWindowOp, *promoted, regions=[reducer], **window)


@rule("select_and_scatter", regions=2)
def select_and_scatter(
    op: StatementImport, operand: Tensor, source: Tensor, init: Tensor
) -> Results:
    regions = list(map(op.computation, op.bodies))
    promoted, window = promote((source, init), regions[1]), _window(op, len(operand.shape))
    return op.emit(hlo.SelectAndScatterOp, operand, *promoted, regions=regions, **window)


@rule("scatter", regions=1)
def scatter(op: StatementImport, first: Tensor, *others: Tensor) -> Results:
    combiner, values, count = op.computation(op.bodies[0]), [first, *others], len(others) // 2
    indices = values.pop(count)
    operands = _promote_pairs(op, values, combiner)
    operands.insert(count, indices)
    return op.emit(hlo.ScatterOp, *operands, regions=[combiner], **op.fields(hlo.ScatterOp))


@rule("sort", regions=1)
def sort(op: StatementImport, first: Tensor, *others: Tensor) -> Results:
    dimension, regions = op.get("dimension", int, -1), [op.computation(op.bodies[0])]
    dimension += len(first.shape) * (dimension < 0)
    return op.emit(hlo.SortOp, first, *others, regions=regions, dimension=dimension)


@rule("top_k", "topk")
def top_k(op: StatementImport, operand: Tensor) -> Results:
    k, largest = op.get("k", int), op.get("largest", bool, True)
    return op.emit(hlo.TopKOp, operand, k=k, largest=largest)
