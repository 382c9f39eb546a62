"""Patterns that take a slice straight from where its elements come from, or drop an update."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from xdsl.ir import SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor, concatenate
from xhlo.dialects.types.arrays import Dims, count_of, shape_of, tensor
from xhlo.passes.simplify.base import Pattern, Replacement, at
from xhlo.passes.simplify.positions import Start, start_of


def ranges_of(op: hlo.SliceOp) -> list[range]:
    """The indices that a slice takes in each dimension."""
    return list(map(range, op.starts, op.limits, op.strides))


def part_of(x: Tensor, ranges: Sequence[range]) -> Tensor:
    """The elements at those indices, which must rise."""
    if (shape := tuple(map(len, ranges))) == x.shape:
        return x
    spans = [(r[0], r[-1] + 1, r.step if len(r) > 1 else 1) if r else (0, 0, 1) for r in ranges]
    starts, limits, strides = zip(*spans, strict=True)
    types = [tensor(shape, x.element)]
    return x.builder.emit(
        hlo.SliceOp, x, types=types, starts=starts, limits=limits, strides=strides
    )[0]


class SliceOfSlice(Pattern):
    """x[2:10][1:5:2] -> x[3:7:2]."""

    def rewrite(self, op: hlo.SliceOp, inner: hlo.SliceOp) -> Replacement:
        pairs = zip(ranges_of(inner), ranges_of(op), strict=True)
        return part_of(at(op, inner.operand), [a[b.start : b.stop : b.step] for a, b in pairs])


class SliceOfConcatenate(Pattern):
    """slice(concatenate(a, b)) -> slice(a), where the slice lies inside a.

    A slice over several pieces drops the others, if nothing else reads the concatenation.
    """

    def rewrite(self, op: hlo.SliceOp, whole: hlo.ConcatenateOp) -> Replacement:
        ranges, edges, d = ranges_of(op), _edges_of(whole), whole.dimension
        if not (taken := ranges[d]):
            return None
        first, stop = bisect_right(edges, taken[0]) - 1, bisect_right(edges, taken[-1])
        if stop - first > 1 and (
            stop - first == len(whole.inputs) or not whole.result.has_one_use()
        ):
            return None
        pieces = [at(op, x) for x in whole.inputs[first:stop]]
        ranges[d] = range(taken.start - edges[first], taken.stop - edges[first], taken.step)
        return part_of(concatenate(pieces, d) if pieces[1:] else pieces[0], ranges)


def _edges_of(op: hlo.ConcatenateOp) -> list[int]:
    """Where each piece starts. Thousands of slices may ask, so it is kept on the operands."""
    if (key := f"edges_{op.dimension}") not in (known := vars(op.operands)):
        known[key] = list(accumulate((shape_of(x)[op.dimension] for x in op.inputs), initial=0))
    return known[key]


class SliceOfPad(Pattern):
    """slice(pad(x, c)) -> slice(x) or broadcast(c), where it takes only the one or the other."""

    def rewrite(self, op: hlo.SliceOp, pad: hlo.PadOp) -> Replacement:
        x, ranges = at(op, pad.operand), list[range]()
        for taken, size, low, gap in zip(
            ranges_of(op), x.shape, pad.low, pad.interior, strict=True
        ):
            places = range(low, low + size * (gap + 1), gap + 1)
            if not taken:
                return None
            is_in_step = len(taken) == 1 or taken.step % places.step == 0
            is_between = is_in_step and (taken.start - low) % places.step
            if not places or taken[-1] < low or taken[0] > places[-1] or is_between:
                return at(op, pad.padding).broadcast(shape_of(op.result))
            if is_in_step and taken[0] in places and taken[-1] in places:
                step = max(taken.step // places.step, 1)
                ranges.append(range(places.index(taken[0]), places.index(taken[-1]) + 1, step))
        return part_of(x, ranges) if len(ranges) == len(x.shape) else None


class SliceThatTrimsPad(Pattern):
    """pad(x, low=3)[1:] -> pad(x, low=2), where nothing else reads the pad."""

    def rewrite(self, op: hlo.SliceOp, pad: hlo.PadOp) -> Replacement:
        if set(op.strides) != {1} or not pad.result.has_one_use():
            return None
        low = [edge - start for edge, start in zip(pad.low, op.starts, strict=True)]
        ends = zip(pad.high, op.limits, shape_of(pad.result), strict=True)
        high = [edge + limit - size for edge, limit, size in ends]
        return hlo.PadOp.of(*pad.operands, low=low, high=high, interior=pad.interior)


class SliceOfBroadcast(Pattern):
    """slice(broadcast(x)) -> broadcast(slice(x)). So too dynamic_slice."""

    def rewrite(self, op: hlo.SliceOp | hlo.DynamicSliceOp, wide: hlo.BroadcastOp) -> Replacement:
        x, shape = at(op, wide.operand), shape_of(op.result)
        sizes = tuple(min(n, shape[d]) for n, d in zip(x.shape, wide.dimensions, strict=True))
        if isinstance(op, hlo.SliceOp):
            ranges = zip(map(ranges_of(op).__getitem__, wide.dimensions), x.shape, strict=True)
            x = part_of(x, [taken if size > 1 else range(size) for taken, size in ranges])
        elif sizes != x.shape:
            x = x.dynamic_slice([at(op, op.starts[d]) for d in wide.dimensions], sizes)
        return x.broadcast(shape, wide.dimensions)


def _corner(op: hlo.DynamicSliceOp | hlo.DynamicUpdateSliceOp) -> list[Start]:
    """Where the window starts. Numbers are clamped, and a whole dimension starts at 0."""
    corner: list[Start] = []
    for value, whole, part in zip(op.starts, shape_of(op.operand), _window(op), strict=True):
        start = start_of(value) if part < whole else 0
        corner.append(min(max(start, 0), whole - part) if isinstance(start, int) else start)
    return corner


def _window(op: hlo.DynamicSliceOp | hlo.DynamicUpdateSliceOp) -> Dims:
    return op.sizes if isinstance(op, hlo.DynamicSliceOp) else shape_of(op.update)


def _coincide(*ops: hlo.DynamicSliceOp | hlo.DynamicUpdateSliceOp) -> bool:
    """Whether two ops on arrays of one shape have the same window."""
    first, second = ops
    return _window(first) == _window(second) and _corner(first) == _corner(second)


class KnownStarts(Pattern):
    """dynamic_slice(x, constants) -> slice(x)."""

    def rewrite(self, op: hlo.DynamicSliceOp) -> Replacement:
        starts = [start for start in _corner(op) if not isinstance(start, SSAValue | None)]
        if len(starts) < len(op.sizes):
            return None
        ranges = [range(start, start + n) for start, n in zip(starts, op.sizes, strict=True)]
        return part_of(at(op, op.operand), ranges)


class SliceOfUpdate(Pattern):
    """dynamic_slice(dynamic_update_slice(x, u, i), i) -> u, in the shape of u."""

    def rewrite(self, op: hlo.DynamicSliceOp, write: hlo.DynamicUpdateSliceOp) -> Replacement:
        return write.update if _coincide(op, write) else None


class WholeUpdate(Pattern):
    """dynamic_update_slice(x, u, i) -> u, where u is as large as x."""

    def rewrite(self, op: hlo.DynamicUpdateSliceOp) -> Replacement:
        return op.update if count_of(op.update) == count_of(op.operand) > 0 else None


class UpdateWithOwnSlice(Pattern, operand=1):
    """dynamic_update_slice(x, dynamic_slice(x, i), i) -> x."""

    def rewrite(self, op: hlo.DynamicUpdateSliceOp, read: hlo.DynamicSliceOp) -> Replacement:
        return op.operand if read.operand is op.operand and _coincide(op, read) else None


class OverwrittenUpdate(Pattern):
    """x.at[i].set(u).at[i].set(v) -> x.at[i].set(v), where nothing else reads the first."""

    def rewrite(self, op: hlo.DynamicUpdateSliceOp, first: hlo.DynamicUpdateSliceOp) -> Replacement:
        if not (first.result.has_one_use() and _coincide(op, first)):
            return None
        return hlo.DynamicUpdateSliceOp.of(first.operand, *op.operands[1:])
