"""Computes ops on constants at compile time: those that move data, or that round exactly."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Operation, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.types.arrays import count_of, element_of, shape_of
from xhlo.dialects.types.elements import F32, F64, Kind

LARGEST_FOLDED = 1024
"""Elements. Beyond that, a constant costs more to carry around than to compute."""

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
_COMPARISONS: dict[str, Callable[..., Any]] = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}


def constant_of(value: SSAValue) -> NDArray[Any] | None:
    return value.owner.array if isinstance(value.owner, hlo.ConstantOp) else None


def fold(op: hlo.IndexedOp) -> hlo.ConstantOp | None:
    constants = [value.owner for value in op.operands if isinstance(value.owner, hlo.ConstantOp)]
    if not constants or len(constants) < len(op.operands) or len(op.results) != 1:
        return None
    result = op.results[0]
    if isinstance(op, hlo.ViewOp | hlo.ElementwiseOp) and all(c.is_splat for c in constants):
        scalars = [np.asarray(constant.array.flat[0]) for constant in constants]
        value = scalars[0] if isinstance(op, hlo.ViewOp) else _computed(op, scalars)
        return None if value is None else hlo.ConstantOp.holding(value, shape_of(result))
    if count_of(result) > LARGEST_FOLDED:
        return None
    arrays = [constant.array for constant in constants]
    value = _moved(op, arrays) if isinstance(op, hlo.MovementOp) else _computed(op, arrays)
    return None if value is None else hlo.ConstantOp.holding(value)


def _moved(op: hlo.MovementOp, arrays: list[NDArray[Any]]) -> NDArray[Any] | None:
    match op:
        case hlo.ReshapeOp():
            return arrays[0].reshape(shape_of(op.result))
        case hlo.TransposeOp():
            return arrays[0].transpose(op.dimensions)
        case hlo.SliceOp():
            return arrays[0][tuple(map(slice, op.starts, op.limits, op.strides))]
        case hlo.ConcatenateOp():
            return np.concatenate(arrays, op.dimension)
        case _:
            return None


def _computed(op: Operation, arrays: list[NDArray[Any]]) -> NDArray[Any] | None:
    """Only on types where NumPy's arithmetic is known to be HLO's."""
    elements = [element_of(value) for value in (*op.operands, *op.results)]
    if not all(e in (F32, F64) or e.kind is Kind.BOOL or e.dtype.kind in "iu" for e in elements):
        return None
    function: Callable[..., Any] | None = _ARITHMETIC.get(type(op))
    if isinstance(op, hlo.CompareOp) and not op.total_order:
        function = _COMPARISONS[op.direction]
    elif isinstance(op, hlo.ConvertOp) and elements[0].kind is not Kind.FLOAT:
        return arrays[0].astype(elements[-1].dtype)
    with np.errstate(all="ignore"):
        return (
            None if function is None else np.asarray(function(*arrays)).astype(elements[-1].dtype)
        )
