"""Patterns that compute ops on constants: those that move data, or that round exactly."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from xhlo.dialects import hlo
from xhlo.dialects.types.arrays import bytes_of, count_of, element_of, shape_of
from xhlo.dialects.types.blobs import joined
from xhlo.dialects.types.elements import F32, F64, Kind

LARGEST_FOLDED = 1024
"""Elements. Beyond that, a constant costs more to carry around than to compute."""


def _packed(op: hlo.PackOp, arrays: list[NDArray[Any]]) -> NDArray[Any]:
    batch, panels, rows, width = shape_of(op.result)
    matrices = arrays[0].transpose(op.batch + op.rows + op.columns).reshape(batch, rows, -1)
    columns = np.arange(panels * width).reshape(panels, width) % matrices.shape[-1]
    # Panel by panel, so that a large weight is copied only once.
    pieces = (np.ascontiguousarray(matrix[:, panel]) for matrix in matrices for panel in columns)
    data = joined(pieces, bytes_of(op.result))
    return np.frombuffer(data, matrices.dtype).reshape(shape_of(op.result))


_MOVEMENTS: dict[type[Operation], Callable[[Any, Any], Any]] = {
    hlo.ReshapeOp: lambda op, arrays: arrays[0].reshape(shape_of(op.result)),
    hlo.TransposeOp: lambda op, arrays: arrays[0].transpose(op.dimensions),
    hlo.SliceOp: lambda op, arrays: arrays[0][tuple(map(slice, op.starts, op.limits, op.strides))],
    hlo.PackOp: _packed,
    hlo.ConcatenateOp: lambda op, arrays: np.concatenate(arrays, op.dimension),
}
_ARITHMETIC: dict[type[Operation], Callable[..., Any]] = {
    hlo.AddOp: np.add,
    hlo.SubtractOp: np.subtract,
    hlo.MultiplyOp: np.multiply,
    hlo.NegateOp: np.negative,
    hlo.AndOp: np.bitwise_and,
    hlo.OrOp: np.bitwise_or,
    hlo.XorOp: np.bitwise_xor,
    hlo.NotOp: np.invert,
    hlo.SelectOp: np.where,
}


def constant_of(value: SSAValue) -> NDArray[Any] | None:
    """The elements of a constant."""
    return value.owner.array if isinstance(value.owner, hlo.ConstantOp) else None


def splat_of(value: SSAValue) -> np.generic | None:
    """The one element of a splat: a constant whose elements are all the same."""
    if type(source := value.owner) is hlo.ConstantOp and source.is_splat:
        return np.frombuffer(source.literal.data[1], element_of(value).dtype)[0]
    return None


def _has_constant_operands(op: Operation) -> bool:
    return {type(value.owner) for value in op.operands} == {hlo.ConstantOp}


class ViewOfSplat(RewritePattern):
    """view(splat) -> splat, at any size."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: hlo.ViewOp, rewriter: PatternRewriter) -> None:
        if type(source := op.operand.owner) is hlo.ConstantOp and source.is_splat:
            rewriter.replace(op, hlo.ConstantOp.make((), op.result_types, literal=source.literal))


class MovementOfConstants(RewritePattern):
    """concatenate([1], [2]) -> [1, 2], for the ops of `_MOVEMENTS` with a small result."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: hlo.MovementOp, rewriter: PatternRewriter) -> None:
        if not ((move := _MOVEMENTS.get(type(op))) and _has_constant_operands(op)):
            return
        # A weight is packed to take the place of its constant, so its size is no objection.
        is_small = count_of(op.result) <= LARGEST_FOLDED or isinstance(op, hlo.PackOp)
        if is_small and count_of(op.result):
            moved = move(op, [constant_of(value) for value in op.operands])
            rewriter.replace(op, hlo.ConstantOp.holding(moved))


class ArithmeticOnConstants(RewritePattern):
    """add([1, 2], [3, 4]) -> [4, 6], where the result is small or the operands are splats."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: hlo.ElementwiseOp, rewriter: PatternRewriter) -> None:
        if not (_has_constant_operands(op) and (function := _exact_function(op))):
            return
        are_splats = all(splat_of(value) is not None for value in op.operands)
        if are_splats or count_of(op.result) <= LARGEST_FOLDED:
            with np.errstate(all="ignore"):
                result = function(*map(splat_of if are_splats else constant_of, op.operands))
            array = np.asarray(result).astype(element_of(op.result).dtype)
            rewriter.replace(op, hlo.ConstantOp.holding(array, shape_of(op.result)))


def _exact_function(op: hlo.ElementwiseOp) -> Callable[..., Any] | None:
    """NumPy's function for an op, only on types where its arithmetic is known to be HLO's."""
    elements = [element_of(value) for value in (*op.operands, op.result)]
    if not all(e in (F32, F64) or e.dtype.kind in "biu" for e in elements):
        return None
    if isinstance(op, hlo.CompareOp) and not op.total_order:
        return getattr(operator, op.direction.lower())
    if isinstance(op, hlo.ConvertOp):
        # NumPy does not saturate, but every type holds 0 and 1.
        is_exact = elements[0].kind is not Kind.FLOAT or splat_of(op.operand) in (0, 1)
        return np.asarray if is_exact else None
    return _ARITHMETIC.get(type(op))
