"""Computes ops on small constants in NumPy: those that move data, or that round exactly."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Operation, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.monoids import operators_of
from xhlo.dialects.index import Expr, Index
from xhlo.dialects.types.arrays import bytes_of, element_of, shape_of
from xhlo.dialects.types.blobs import joined
from xhlo.dialects.types.elements import BF16, F16, F32, F64, Element, Kind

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


MOVEMENTS: dict[type[Operation], Callable[[Any, Any], Any]] = {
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


def exact_function(op: hlo.ElementwiseOp) -> Callable[..., Any] | None:
    """NumPy's function for an op, only on types where its arithmetic is known to be HLO's."""
    old, new = element_of(op.operands[-1]), element_of(op.result)
    if isinstance(op, hlo.ConvertOp) and F32 in (old, new) and {old, new} <= {F32, F16, BF16}:
        return np.asarray
    if not all(e in (F32, F64) or e.dtype.kind in "biu" for e in (old, new)):
        return None
    if isinstance(op, hlo.CompareOp) and not op.total_order:
        return getattr(operator, op.direction.lower())
    if isinstance(op, hlo.ConvertOp):
        saturates = old.kind is Kind.FLOAT and new.kind in Kind.INTEGER
        return partial(_saturated, new) if saturates else np.asarray
    return (_ON_FLOATS if old.kind is Kind.FLOAT else _ON_INTEGERS).get(type(op))


def _saturated(element: Element, x: Any) -> NDArray[Any]:
    low, high = element.limits
    items = [min(max(int(item), low), high) for item in np.nan_to_num(x).ravel().tolist()]
    return np.array(items, element.dtype).reshape(np.shape(x))


def evaluate(op: hlo.IndexedOp, arrays: Sequence[NDArray[Any]]) -> NDArray[Any] | None:
    """The one result of an op with these operands, or None if we cannot compute it exactly."""
    shape, dtype = shape_of(op.results[0]), element_of(op.results[0]).dtype
    with np.errstate(all="ignore"):
        if isinstance(op, hlo.ConstantOp):
            result = op.array
        elif isinstance(op, hlo.IotaOp):
            result = np.indices(shape)[op.iota_dimension]
        elif move := MOVEMENTS.get(type(op)):
            result = move(op, arrays)
        elif isinstance(op, hlo.MovementOp):
            values = dict(zip(op.operands, arrays, strict=True))
            result = np.array([_moved(op, values, at) for at in np.ndindex(shape)]).reshape(shape)
        elif isinstance(op, hlo.ElementwiseOp) and (function := exact_function(op)):
            result = function(*arrays)
        elif isinstance(op, hlo.ReduceOp) and dtype.kind in "biu" and len(arrays) == 2:
            if not (found := operators_of(op.regions[0])):
                return None
            rows = np.moveaxis(arrays[0], op.dimensions, range(len(op.dimensions)))
            steps = (rows[at] for at in np.ndindex(rows.shape[: len(op.dimensions)]))
            result = reduce(_ON_INTEGERS[found[0]], steps, arrays[1])
        else:
            return None
        return np.broadcast_to(np.asarray(result).astype(dtype), shape)


def _moved(op: hlo.MovementOp, values: dict[SSAValue, NDArray[Any]], at: Sequence[int]) -> Any:
    """One element of the result, by the op's indexing rule."""

    def element(operand: SSAValue, at: Index) -> Any:
        return values[operand][tuple(i.low for i in at)]

    def lookup(indices: SSAValue, at: Index, low: int, high: int) -> Expr:
        return Expr(min(max(int(element(indices, at)), low), high))

    reads = op.reads(tuple(map(Expr, at)), (), lookup)
    return next(element(x.operand, x.at) for x in reads if all(g.always for g in x.guards))
