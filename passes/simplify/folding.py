"""Patterns that compute ops on constants: those that move data, or that round exactly."""

import operator
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Operation, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.types.arrays import bytes_of, count_of, element_of, shape_of
from xhlo.dialects.types.blobs import joined
from xhlo.dialects.types.elements import BF16, BY_NAME, F16, F32, F64, Kind
from xhlo.passes.simplify.base import Pattern, Replacement

LARGEST_FOLDED = 1024
"""Elements. Beyond that, a constant costs more to carry around than to compute."""


_Functions: TypeAlias = dict[type[Operation], Callable[..., Any]]


def _packed(op: hlo.PackOp, arrays: list[NDArray[Any]]) -> NDArray[Any]:
    batch, panels, rows, width = shape_of(op.result)
    matrices = arrays[0].transpose(op.batch + op.rows + op.columns).reshape(batch, rows, -1)
    columns = np.arange(panels * width).reshape(panels, width) % matrices.shape[-1]
    # Panel by panel, so that a large weight is copied only once.
    pieces = (np.ascontiguousarray(matrix[:, panel]) for matrix in matrices for panel in columns)
    data = joined(pieces, bytes_of(op.result))
    return np.frombuffer(data, matrices.dtype).reshape(shape_of(op.result))


def _quotient(x: Any, y: Any) -> Any:
    """It is rounded towards zero, and has all bits set if `y` is 0."""
    whole: NDArray[Any] = (x - _remainder(x, y)) // y
    return np.where(y, whole, ~np.zeros_like(whole))


def _remainder(x: NDArray[Any], y: NDArray[Any]) -> Any:
    return np.where(y, np.fmod(x, y), x)


def _clamped(low: Any, x: Any, high: Any) -> Any:
    return np.minimum(np.maximum(low, x), high)


def _shifted_right(kind: str) -> Callable[[Any, Any], Any]:
    """A shift of the bits as signed (`i`) or as unsigned (`u`) integers."""
    return lambda x, count: x.view(f"{kind}{x.itemsize}") >> count.view(f"{kind}{x.itemsize}")


_MOVEMENTS: dict[type[Operation], Callable[[Any, Any], Any]] = {
    hlo.ReshapeOp: lambda op, arrays: arrays[0].reshape(shape_of(op.result)),
    hlo.TransposeOp: lambda op, arrays: arrays[0].transpose(op.dimensions),
    hlo.SliceOp: lambda op, arrays: arrays[0][tuple(map(slice, op.starts, op.limits, op.strides))],
    hlo.ReverseOp: lambda op, arrays: np.flip(arrays[0], op.dimensions),
    hlo.PackOp: _packed,
    hlo.ConcatenateOp: lambda op, arrays: np.concatenate(arrays, op.dimension),
}
_ARITHMETIC: _Functions = {
    hlo.AddOp: np.add,
    hlo.SubtractOp: np.subtract,
    hlo.MultiplyOp: np.multiply,
    hlo.NegateOp: np.negative,
    hlo.AbsOp: np.abs,
    hlo.SelectOp: np.where,
}
_ON_INTEGERS: _Functions = {
    **_ARITHMETIC,
    hlo.DivideOp: _quotient,
    hlo.RemainderOp: _remainder,
    hlo.SignOp: np.sign,
    hlo.MaximumOp: np.maximum,
    hlo.MinimumOp: np.minimum,
    hlo.ClampOp: _clamped,
    hlo.AndOp: np.bitwise_and,
    hlo.OrOp: np.bitwise_or,
    hlo.XorOp: np.bitwise_xor,
    hlo.NotOp: np.invert,
    hlo.ShiftLeftOp: np.left_shift,
    hlo.ShiftRightLogicalOp: _shifted_right("u"),
    hlo.ShiftRightArithmeticOp: _shifted_right("i"),
}
_ON_FLOATS: _Functions = {
    **_ARITHMETIC,
    hlo.DivideOp: np.divide,
    hlo.SqrtOp: np.sqrt,
    hlo.FloorOp: np.floor,
    hlo.CeilOp: np.ceil,
    hlo.IsFiniteOp: np.isfinite,
}


def constant_of(value: SSAValue) -> NDArray[Any] | None:
    """The elements of a constant."""
    return value.owner.array if isinstance(value.owner, hlo.ConstantOp) else None


def splat_of(value: SSAValue) -> np.generic | None:
    """The one element of a splat: a constant whose elements are all the same."""
    if type(source := value.owner) is hlo.ConstantOp and source.is_splat:
        return np.frombuffer(source.literal.data[1], element_of(value).dtype)[0]
    return None


def number_of(value: SSAValue) -> Any:
    """The element of a splat as a Python number, or None."""
    if type(source := value.owner) is hlo.ConstantOp and source.is_splat:
        return _number(*source.literal.data)
    return None


@lru_cache(maxsize=1024)
def _number(type_name: str, data: bytes) -> Any:
    return np.frombuffer(data, BY_NAME[type_name].dtype).item()


def _has_constant_operands(op: Operation) -> bool:
    return {type(value.owner) for value in op.operands} == {hlo.ConstantOp}


class MovementOfSplats(Pattern):
    """broadcast(splat) -> splat, at any size. So too slices, gathers, pads and the like."""

    def rewrite(self, op: hlo.MovementOp, first: hlo.ConstantOp) -> Replacement:
        match op:
            case hlo.ViewOp() | hlo.DynamicSliceOp() | hlo.GatherOp() if count_of(first.result):
                others = ()
            case hlo.PadOp() | hlo.DynamicUpdateSliceOp():
                others = op.operands[1:2]
            case hlo.ConcatenateOp():
                others = op.inputs
            case _:
                return None
        makers = (x.owner for x in others)
        if first.is_splat and all(
            isinstance(each, hlo.ConstantOp) and each.literal == first.literal for each in makers
        ):
            return hlo.ConstantOp.make((), op.result_types, literal=first.literal)
        return None


class MovementOfConstants(Pattern):
    """concatenate([1], [2]) -> [1, 2], where the result is small. So too slices and the like."""

    def rewrite(self, op: hlo.MovementOp, _: hlo.ConstantOp) -> Replacement:
        if not ((move := _MOVEMENTS.get(type(op))) and _has_constant_operands(op)):
            return None
        # A weight is packed to take the place of its constant, so its size is no objection.
        is_small = count_of(op.result) <= LARGEST_FOLDED or isinstance(op, hlo.PackOp)
        if not (is_small and count_of(op.result)):
            return None
        return hlo.ConstantOp.holding(move(op, [constant_of(value) for value in op.operands]))


class ArithmeticOnConstants(Pattern):
    """add([1, 2], [3, 4]) -> [4, 6], where the result is small or the operands are splats."""

    def rewrite(self, op: hlo.ElementwiseOp, _: hlo.ConstantOp) -> Replacement:
        if not (_has_constant_operands(op) and (function := _exact_function(op))):
            return None
        are_splats = all(splat_of(value) is not None for value in op.operands)
        if not are_splats and count_of(op.result) > LARGEST_FOLDED:
            return None
        with np.errstate(all="ignore"):
            result = function(*map(splat_of if are_splats else constant_of, op.operands))
            array = np.asarray(result).astype(element_of(op.result).dtype)
        return hlo.ConstantOp.holding(array, shape_of(op.result))


def _exact_function(op: hlo.ElementwiseOp) -> Callable[..., Any] | None:
    """NumPy's function for an op, only on types where its arithmetic is known to be HLO's."""
    old, new = element_of(op.operands[-1]), element_of(op.result)
    if isinstance(op, hlo.ConvertOp) and F32 in (old, new) and {old, new} <= {F32, F16, BF16}:
        return np.asarray
    if not all(e in (F32, F64) or e.dtype.kind in "biu" for e in (old, new)):
        return None
    if isinstance(op, hlo.CompareOp) and not op.total_order:
        return getattr(operator, op.direction.lower())
    if isinstance(op, hlo.ConvertOp):
        # NumPy does not saturate, but every type holds 0 and 1.
        saturates = old.kind is Kind.FLOAT and new.kind in Kind.INTEGER
        return None if saturates and number_of(op.operand) not in (0, 1) else np.asarray
    return (_ON_FLOATS if old.kind is Kind.FLOAT else _ON_INTEGERS).get(type(op))
