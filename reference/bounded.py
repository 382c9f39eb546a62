"""Bounded dimensions. Arrays here have their true sizes, so there is no padding to keep out.

An op on arrays that are not full becomes the static op for their shapes, with its usual meaning.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np
from xdsl.ir import Block, Operation

from xhlo.dialects import hlo
from xhlo.dialects.ir.shortcuts import set_results
from xhlo.dialects.types.arrays import Dims, element_of, is_array, shape_of, tensor
from xhlo.errors import ExecutionError
from xhlo.reference.meaning import Array, meaning


@meaning(hlo.GetDimensionSizeOp)
def get_dimension_size(op: hlo.GetDimensionSizeOp, x: Array) -> Array:
    return np.array(x.shape[op.dimension], np.int32)


@meaning(hlo.SetDimensionSizeOp)
def set_dimension_size(op: hlo.SetDimensionSizeOp, x: Array, size: Array) -> Array:
    d = op.dimension
    return resized(x, (*x.shape[:d], _checked(op, d, size), *x.shape[d + 1 :]))


@meaning(hlo.DynamicReshapeOp)
def dynamic_reshape(op: hlo.DynamicReshapeOp, x: Array, *sizes: Array) -> Array:
    shape = [_checked(op, d, size) for d, size in enumerate(sizes)]
    if math.prod(shape) != x.size:
        raise ExecutionError(hlo.MISCOUNTED.format(x.size))
    return x.reshape(shape)


def _checked(op: hlo.SizeOp, d: int, size: Array) -> int:
    bound = shape_of(op.result)[d]
    if not 0 <= size <= bound:
        raise ExecutionError(hlo.BEYOND_BOUND.format(size, d, bound))
    return int(size)


def resized(x: Array, shape: Dims) -> Array:
    """Cut, or continued with zeros."""
    if x.shape == shape:
        return x
    result = np.zeros(shape, np.int8).astype(x.dtype)
    common = tuple(map(slice, map(min, x.shape, shape)))
    result[common] = x[common]
    return result


def is_short(op: Operation, operands: Sequence[Any]) -> bool:
    """Whether an op has to be fitted to its operands. Those that only hand them on do not."""
    if isinstance(op, _ANY_SIZE):
        return False
    return any(_is_short(x, value.type) for x, value in zip(operands, op.operands, strict=True))


_ANY_SIZE = (
    *(hlo.SizeOp, hlo.TupleOp, hlo.GetTupleElementOp, hlo.OptBarrierOp),
    *(hlo.CallOp, hlo.FusionOp, hlo.WhileOp, hlo.AllReduceOp, hlo.AllGatherOp),
    *(hlo.CollectivePermuteOp, hlo.CollectiveBroadcastOp),
)


def _is_short(x: Any, type: Any) -> bool:
    if not isinstance(x, np.ndarray):
        return any(map(_is_short, x, type.types))
    # Code on scalars runs on whole arrays.
    return is_array(type) and shape_of(type) not in ((), cast(Array, x).shape)


def fitted(op: hlo.HloOp, operands: Sequence[Any]) -> tuple[hlo.HloOp, list[Array]]:
    """The static op that does to these arrays what `op` does, and the parts that it takes."""
    sizes = _Sizes(op, operands)
    sizes.fit()
    arrays = [x[*map(slice, shape), ...] for x, shape in zip(operands, sizes.shapes, strict=True)]
    if isinstance(op, hlo.CollectiveOp):
        return op, arrays
    types = [tensor(x.shape, element_of(v)) for x, v in zip(arrays, op.operands, strict=True)]
    results = [tensor(sizes.result or shape_of(y), element_of(y)) for y in op.results]
    static = type(op).make(Block(arg_types=types).args, results, **op.settings | sizes.settings)
    static.regions = op.regions  # Only to be read, so they keep their parent.
    set_results(static, static.infer())
    return static, arrays


class _Sizes:
    """The shapes that an op's operands are cut to, and what then changes in the op."""

    def __init__(self, op: hlo.HloOp, operands: Sequence[Any]) -> None:
        self.op, self.settings = op, dict[str, Any]()
        self.result: Sequence[int] = ()
        """The shape, for an op that cannot infer it."""
        if not all(isinstance(x, np.ndarray) for x in operands):
            raise ExecutionError("this op takes only arrays that are as large as their bounds")
        self.shapes: list[list[int]] = [list(x.shape) for x in operands]

    def tie(self, *dimensions: tuple[int, int]) -> None:
        """Dimensions that must agree get their least size. Each follows its operand's number."""
        size = min(self.shapes[k][d] for k, d in dimensions)
        for k, d in dimensions:
            self.shapes[k][d] = size

    def pair(self, k: int, these: Iterable[int], m: int, those: Iterable[int]) -> None:
        for d, e in zip(these, those, strict=True):
            self.tie((k, d), (m, e))

    def align(self, operands: Sequence[int], but: int = -1) -> None:
        for d in set(range(len(self.shapes[operands[0]]))) - {but}:
            self.tie(*((k, d) for k in operands))

    def need_full(self, k: int, dimensions: Iterable[int]) -> None:
        bounds = shape_of(self.op.operands[k]) if is_array(self.op.operand_types[k]) else ()
        for d in sorted(set(dimensions) & set(range(len(bounds)))):
            if self.shapes[k][d] != bounds[d]:
                raise ExecutionError(hlo.NOT_FULL.format(self.shapes[k][d], d, bounds[d]))

    def cut(self, name: str, limits: Iterable[int]) -> None:
        self.settings[name] = list(map(min, getattr(self.op, name), limits))

    def fit(self) -> None:
        shapes, count = self.shapes, len(self.op.results)
        x, everything, rank = shapes[0], range(len(shapes)), len(shapes[0])
        match op := self.op:
            case hlo.ElementwiseOp() | hlo.CopyOp() | hlo.TransposeOp() | hlo.ReverseOp():
                self.align(everything)
                self.result = x
            case hlo.SortOp() | hlo.FoldOp():
                self.align(range(count))
            case hlo.ConcatenateOp():
                self.align(everything, but=op.dimension)
            case hlo.BroadcastOp():
                self.result = list(shape_of(op.result))
                for d, size, bound in zip(op.dimensions, x, shape_of(op.operand), strict=True):
                    self.result[d] = size * self.result[d] if bound == 1 else size
            case hlo.ReshapeOp():
                self.result = _reshaped(op, x)
            case hlo.SliceOp():
                self.cut("starts", x)
                self.cut("limits", x)
            case hlo.PadOp():
                ends = map(hlo.padded_size, x, op.low, op.high, [k + 1 for k in op.interior])
                self.settings["high"] = list(map(_at_least_empty, op.high, ends))
            case hlo.DynamicSliceOp():
                self.cut("sizes", x)
            case hlo.DynamicUpdateSliceOp():
                shapes[1] = list(map(min, shapes[1], x))
            case hlo.BitcastConvertOp():
                self.need_full(0, range(len(shape_of(op.result)), rank))
            case hlo.GatherOp():
                self.need_full(1, [op.index_vector_dim])
                self.pair(0, op.operand_batching_dims, 1, op.start_indices_batching_dims)
                self.cut("slice_sizes", x)
            case hlo.ScatterOp():
                self.fit_scatter(op, count)
            case hlo.SelectAndScatterOp():
                counts = op.count_windows(x, op.window)
                shapes[1] = list(map(min, shapes[1], counts))
                extra = [
                    (n - k) * step for n, k, step in zip(counts, shapes[1], op.strides, strict=True)
                ]
                self.settings["high"] = list(map(int.__sub__, op.high, extra))
            case hlo.DotOp():
                self.pair(0, op.lhs_batch_dims, 1, op.rhs_batch_dims)
                self.pair(0, op.lhs_contracting_dims, 1, op.rhs_contracting_dims)
            case hlo.ConvolutionOp():
                self.fit_convolution(op)
            case hlo.TopKOp():
                self.settings["k"] = min(op.k, x[-1])
            case hlo.FftOp():
                self.need_full(0, range(rank - len(op.fft_length), rank))
            case hlo.CholeskyOp():
                self.tie((0, -1), (0, -2))
            case hlo.TriangularSolveOp():
                self.pair(0, range(rank - 2), 1, range(rank - 2))
                self.tie((0, -1), (0, -2), (1, -2 if op.left_side else -1))
            case hlo.BatchNormOp():
                wide = [0, 4] if isinstance(op, hlo.BatchNormGradOp) else [0]
                self.align(wide)
                self.tie(*((k, op.feature_index if k in wide else 0) for k in everything))
            case hlo.AllToAllOp() | hlo.ReduceScatterOp():
                self.need_full(0, [op.dimension])
            case _:
                for k in everything:
                    self.need_full(k, range(len(shapes[k])))

    def fit_scatter(self, op: hlo.ScatterOp, count: int) -> None:
        slices, updates = op.slices, range(count + 1, len(self.shapes))
        self.need_full(count, [op.index_vector_dim])
        self.align(range(count))
        self.align(updates)
        x, first = self.shapes[0], self.shapes[count + 1]
        for _ in range(2):  # A batching dimension is in all three.
            self.pair(0, slices.operand_batching_dims, count, slices.indices_batching_dims)
            self.pair(count, slices.batch_dims, count + 1, slices.stacking_dims)
        self.align(range(count))
        for d, e in zip(slices.spanned_dims, slices.window_dims, strict=True):
            first[e] = min(first[e], x[d])
        self.align(updates)

    def fit_convolution(self, op: hlo.ConvolutionOp) -> None:
        (batch, feature, *_), (output, input, *window) = op.lhs_dims, op.rhs_dims
        by_batch, by_feature = op.batch_group_count > 1, op.feature_group_count > 1
        self.need_full(0, [batch] * by_batch + [feature] * by_feature)
        self.need_full(1, window + [output] * (by_batch or by_feature) + [input] * by_feature)
        if not by_feature:
            self.tie((0, feature), (1, input))


def _at_least_empty(high: int, end: int) -> int:
    return high - min(end, 0)


def _reshaped(op: hlo.ReshapeOp, shape: Sequence[int]) -> list[int]:
    bounds, result = shape_of(op.operand), list(shape_of(op.result))
    for old, new, open in hlo.regroupings(bounds, shape_of(op.result)):
        count = math.prod(shape[d] for d in old)
        others = math.prod(result[d] for d in new if d != open)
        if open is not None and others and any(shape[d] != bounds[d] for d in old):
            result[open] = count // others
        if math.prod(result[d] for d in new) != count:
            raise ExecutionError(hlo.MISCOUNTED.format(count))
    return result
