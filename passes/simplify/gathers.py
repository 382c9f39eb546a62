"""Patterns for the gathers that are slices, and the scatters that update one."""

import math

import numpy as np
from xdsl.ir import SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.types.arrays import count_of, element_of, rank_of, shape_of
from xhlo.dialects.types.elements import Kind
from xhlo.passes.simplify.base import Pattern, Replacement, at
from xhlo.passes.simplify.bounds import MOST_VISITED, doubtful_starts
from xhlo.passes.simplify.folding import number_of
from xhlo.passes.simplify.positions import assigns, starts_of
from xhlo.passes.simplify.slices import part_of


class GatherOfOneSlice(Pattern):
    """gather(x, i) -> broadcast(dynamic_slice(x, i)), where all index vectors are the same."""

    def rewrite(self, op: hlo.GatherOp) -> Replacement:
        indices, slices = at(op, op.indices), op.slices
        count = math.prod(indices.shape[d] for d in slices.batch_dims)
        repeats = number_of(op.indices) is not None and not op.operand_batching_dims
        if not (count == 1 or (repeats and count)) or 0 in op.slice_sizes:
            return None
        starts = [indices.like(0)] * len(op.slice_sizes)
        for k, d in enumerate(op.start_index_map):
            place = (k * (axis == slices.vector_dim) for axis in range(len(indices.shape)))
            starts[d] = part_of(indices, [range(i, i + 1) for i in place]).reshape()
        window = at(op, op.operand).dynamic_slice(starts, op.slice_sizes)
        window = window.reshape([op.slice_sizes[d] for d in slices.spanned_dims])
        return window.broadcast(shape_of(op.result), op.offset_dims)


class GatherOfRange(Pattern):
    """x[[2, 4, 6]] -> x[2:7:2], where the indices are a constant or are made from an iota."""

    def rewrite(self, op: hlo.GatherOp) -> Replacement:
        if len(op.start_index_map) != 1 or op.operand_batching_dims or 0 in op.slice_sizes:
            return None
        x, (d,), taken = at(op, op.operand), op.start_index_map, _range_of(op.indices)
        if not taken or op.slice_sizes[d] > 1 or not _lies_in(taken, 0, x.shape[d] - 1):
            return None
        ranges = list(map(range, op.slice_sizes))
        ranges[d] = taken if taken.step > 0 else taken[::-1]
        x = part_of(x, ranges) if taken.step > 0 else part_of(x, ranges).reverse(d)
        order, shape = op.slices.stacking_dims + op.offset_dims, shape_of(op.result)
        x = x.transpose(d, *hlo.other_dimensions(len(ranges), (d,)))
        return x.reshape([shape[k] for k in order]).transpose(np.argsort(order).tolist())


class ScatterOfOneSlice(Pattern):
    """scatter(x, i, u) -> dynamic_update_slice(x, u, i), where it assigns one window that fits."""

    def rewrite(self, op: hlo.ScatterOp) -> Replacement:
        is_one = count_of(op.updates[0]) == math.prod(op.window)
        # An update clamps its start, where a scatter drops its window.
        if not (is_one and assigns(op)) or op.has_effects or any(doubtful_starts(op)):
            return None
        x, indices, update = (at(op, value) for value in op.operands)
        starts = [
            at(op, i).reshape() if isinstance(i, SSAValue) else indices.like(i or 0)
            for i in starts_of(op)
        ]
        return x.dynamic_update_slice(update.reshape(op.window), starts)


def _lies_in(numbers: range, least: int, greatest: int) -> bool:
    return least <= numbers[0] <= greatest and least <= numbers[-1] <= greatest


def _range_of(value: SSAValue, depth: int = 0) -> range | None:
    """The elements in row-major order, if they are integers that go up or down in equal steps."""
    element, count, found = element_of(value), count_of(value), None
    if element.kind not in Kind.INTEGER or count < 2 or depth > MOST_VISITED:
        return None
    match op := value.owner:
        case hlo.ConstantOp():
            first, second, last = (int(op.array.flat[k]) for k in (0, 1, -1))
            if (step := second - first) and last == first + step * (count - 1):
                found = range(first, last + step, step)
                found = found if op.array.ravel().tolist() == list(found) else None
        case hlo.IotaOp() if shape_of(value)[op.iota_dimension] == count:
            found = range(count)
        case hlo.ReshapeOp() | hlo.ConvertOp():
            found = _range_of(op.operand, depth + 1)
        case hlo.SliceOp() if rank_of(value) == 1 and (whole := _range_of(op.operand, depth + 1)):
            found = whole[op.starts[0] : op.limits[0] : op.strides[0]]
        case hlo.AddOp() | hlo.SubtractOp() | hlo.MultiplyOp():
            x, c = op.operands if number_of(op.lhs) is None else op.operands[::-1]
            if (n := number_of(c)) is not None and (inner := _range_of(x, depth + 1)):
                found = _mapped(op, inner, n)
        case _:
            pass
    return found if found and _lies_in(found, *element.limits) else None


def _mapped(op: hlo.BinaryOp, numbers: range, n: int) -> range | None:
    """What an op makes of a range and its constant operand `n`, if nothing wraps."""
    match op:
        case hlo.SubtractOp():
            factor, offset = (1, -n) if number_of(op.lhs) is None else (-1, n)
        case _:
            factor, offset = (1, n) if isinstance(op, hlo.AddOp) else (n, 0)
    start, stop = numbers.start * factor + offset, numbers.stop * factor + offset
    return range(start, stop, numbers.step * factor) if factor else None
