"""The rules of the ops that set sizes, move elements, or work on each by itself."""

import math
from collections.abc import Sequence
from functools import reduce

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor, take
from xhlo.dialects.types.arrays import Dims, count_of, rank_of, shape_of, tensor
from xhlo.dialects.types.elements import S32, S64
from xhlo.passes.bounded.padded import (
    Padded,
    Size,
    again,
    clamped,
    flags,
    inlined_if,
    least,
    require_size,
    rule,
    spaced,
    together,
    tolerates_padding,
)


@rule(hlo.GetDimensionSizeOp)
def get_dimension_size(op: hlo.GetDimensionSizeOp, x: Padded) -> Padded:
    return Padded(x.size(op.dimension))


@rule(hlo.SetDimensionSizeOp)
def set_dimension_size(op: hlo.SetDimensionSizeOp, x: Padded, size: Padded) -> Padded:
    d = op.dimension
    sizes = [_within(size.data, d, n) if k == d else x.sizes.get(k) for k, n in enumerate(x.bounds)]
    return Padded.of(x.filled(0, [d]), sizes)


def _within(size: Tensor, d: int, bound: int) -> Size:
    """A size that comes from the program. It is clamped too, for code that cannot report errors."""
    if isinstance(constant := size.value.owner, hlo.ConstantOp) and 0 <= constant.array <= bound:
        return None if constant.array == bound else size
    require_size(size, (size >= 0) & (size <= bound), hlo.BEYOND_BOUND.format("{}", d, bound))
    return clamped(size, 0, bound)


@rule(hlo.ElementwiseOp, hlo.CopyOp)
def each_element(op: hlo.HloOp, *operands: Padded) -> Padded:
    operands = tuple(together(*operands))
    if not isinstance(op, hlo.MapOp) or tolerates_padding(op.body):
        return Padded(again(op, *(x.data for x in operands))[0], operands[0].sizes)

    def body(is_true: Tensor, *values: Tensor) -> list[Tensor]:
        zero = is_true.builder.zeros(hlo.scalars_of(op.results)[0])
        return inlined_if(is_true, op.body, values, [zero])

    inputs = [flags(operands[0]), *(x.data for x in operands)]
    region = inputs[0].builder.region(body, hlo.scalars_of([x.value for x in inputs]))
    return Padded(again(op, *inputs, regions=[region])[0], operands[0].sizes)


@rule(hlo.OptBarrierOp)
def opt_barrier(op: hlo.OptBarrierOp, *inputs: Padded) -> list[Padded]:
    outputs = again(op, *(x.data for x in inputs))
    return [Padded(y, x.sizes) for x, y in zip(inputs, outputs, strict=True)]


@rule(hlo.BitcastConvertOp)
def bitcast_convert(op: hlo.BitcastConvertOp, x: Padded) -> Padded:
    x = x.full(range(rank_of(op.result), x.rank))
    return Padded(again(op, x.data)[0], x.sizes)


@rule(hlo.BroadcastOp)
def broadcast(op: hlo.BroadcastOp, x: Padded) -> Padded:
    (y,) = again(op, x.data)
    sizes = {op.dimensions[d]: n for d, n in x.sizes.items()}
    repeated = {d for d, n in zip(op.dimensions, x.bounds, strict=True) if n != y.shape[d]}
    return Padded(y, {d: n * y.shape[d] if d in repeated else n for d, n in sizes.items()})


@rule(hlo.TransposeOp)
def transpose(op: hlo.TransposeOp, x: Padded) -> Padded:
    return Padded.of(again(op, x.data)[0], x.at(op.dimensions))


@rule(hlo.ReverseOp)
def reverse(op: hlo.ReverseOp, x: Padded) -> Padded:
    y = x.data.reverse([d for d in op.dimensions if d not in x.sizes])
    for d in sorted(x.sizes.keys() & op.dimensions):
        y = take(y, x.sizes[d] - 1 - y.builder.iota(x.bounds[d]), d)
    return Padded(y, x.sizes)


@rule(hlo.SliceOp)
def slice_(op: hlo.SliceOp, x: Padded) -> Padded:
    (y,) = again(op, x.data)

    def count(d: int, size: Tensor) -> Tensor:
        span = clamped(size - op.starts[d], 0, op.limits[d] - op.starts[d])
        stride = min(op.strides[d], S32.limits[1])
        return span if stride == 1 else ((span - 1) / stride + 1).where(span > 0, 0)

    return Padded(y, {d: count(d, size) for d, size in x.sizes.items()})


@rule(hlo.PadOp)
def pad(op: hlo.PadOp, x: Padded, fill: Padded) -> Padded:
    grown = [d for d in x.sizes if op.high[d] > 0 or op.interior[d] > 0]
    (y,) = again(op, x.filled(fill.data, grown), fill.data)
    ends = {d: spaced(n, op.low[d], op.high[d], op.interior[d] + 1) for d, n in x.sizes.items()}
    return Padded(y, {d: end.maximum(0).convert(S32) for d, end in ends.items()})


@rule(hlo.ConcatenateOp)
def concatenate(op: hlo.ConcatenateOp, *pieces: Padded) -> Padded:
    """Each piece is written over the padding of those before it."""
    d, (y,) = op.dimension, again(op, *(x.data for x in pieces))
    sizes = [least(*(x.sizes.get(k) for x in pieces)) for k in range(len(y.shape))]
    if sizes[d] is not None:
        end = pieces[0].size(d)
        for k, x in enumerate(pieces[1:], 1):
            if any(d in earlier.sizes for earlier in pieces[:k]):
                y = y.dynamic_update_slice(x.data, [end, *[0] * (x.rank - d - 1)])
            end += x.size(d)
        sizes[d] = end
    return Padded.of(y, sizes)


@rule(hlo.DynamicSliceOp)
def dynamic_slice(op: hlo.DynamicSliceOp, x: Padded, *starts: Padded) -> Padded:
    sizes = {d: size.minimum(op.sizes[d]) for d, size in x.sizes.items()}
    corner = [start.data for start in starts]
    for d, size in sizes.items():
        corner[d] = clamped(corner[d], 0, x.sizes[d] - size)
    return Padded(again(op, x.data, *corner)[0], sizes)


@rule(hlo.DynamicUpdateSliceOp)
def dynamic_update_slice(op: hlo.HloOp, x: Padded, update: Padded, *starts: Padded) -> Padded:
    corner = [start.data for start in starts]
    for d in sorted({*x.sizes, *update.sizes}):
        corner[d] = clamped(corner[d], 0, x.size(d) - update.size(d))
    if not update.sizes:
        return Padded(again(op, x.data, update.data, *corner)[0], x.sizes)
    # The update's padding may hang over the end, and leaves what lies under it as it is.
    room = [n * (d in update.sizes) for d, n in enumerate(update.bounds)]
    wide = x.data.pad([0] * x.rank, room)
    window = update.filled(wide.dynamic_slice(corner, update.bounds))
    return Padded(wide.dynamic_update_slice(window, corner)[*map(slice, x.bounds)], x.sizes)


@rule(hlo.ReshapeOp)
def reshape(op: hlo.ReshapeOp, x: Padded) -> Padded:
    bounds, y = shape_of(op.result), Padded(x.data)
    sizes: list[Size] = [None] * len(bounds)
    for old, new, open in hlo.regroupings(x.bounds, bounds):
        # The groups before this one have their new shapes, and those after it their old ones.
        before, after = bounds[: new.start], x.bounds[old.stop :]
        part = bounds[new.start : new.stop]
        if x.sizes.keys().isdisjoint(old):
            y = Padded(y.data.reshape(before, part, after))
            continue
        count = _count([x.size(d) for d in old])
        others = math.prod(bounds[d] for d in new if d != open)
        size = count / max(others, 1) if open is not None else count.like(1)
        if others != 1 or open is None:
            require_size(count, (size * others).equals(count), hlo.MISCOUNTED)
        if open is not None:
            sizes[open] = size.convert(S32) if others else None
        flat = y.data.reshape(before, math.prod(part), after)
        flat = _compacted(flat, len(before), x.bounds[old.start : old.stop], x.at(old))
        y = Padded(flat.reshape(before, part, after))
    return Padded.of(y.data, sizes)


@rule(hlo.DynamicReshapeOp)
def dynamic_reshape(op: hlo.DynamicReshapeOp, x: Padded, *given: Padded) -> Padded:
    bounds, builder = shape_of(op.result), x.data.builder
    sizes = [_within(size.data, d, bounds[d]) for d, size in enumerate(given)]
    y = Padded.of(builder.zeros(op.result.type), sizes)
    one = builder.constant(1, S32)
    old, new = (_count([one, *map(z.size, range(z.rank))]) for z in (x, y))
    require_size(old, old.equals(new), hlo.MISCOUNTED)
    flat = _compacted(x.data.reshape(count_of(op.operand)), 0, x.bounds, x.at(range(x.rank)))
    flat = flat.pad([0], [count_of(op.result) - count_of(op.operand)])
    if not _has_gaps(bounds, sizes):
        return Padded(flat.reshape(bounds), y.sizes)
    wide = S32 if count_of(op.result) <= S32.limits[1] else S64
    place = builder.zeros(tensor(bounds, wide))
    for d in range(y.rank):
        place = place * y.size(d).convert(wide) + y.positions(d).convert(wide)
    return Padded(take(flat, place, 0), y.sizes)


def _count(sizes: Sequence[Tensor]) -> Tensor:
    return reduce(Tensor.__mul__, [size.convert(S64) for size in sizes])


def _has_gaps(bounds: Dims, sizes: Sequence[Size]) -> bool:
    """Whether padding may lie between true elements, in row-major order."""
    return any(size is not None and math.prod(bounds[:d]) > 1 for d, size in enumerate(sizes))


def _compacted(flat: Tensor, d: int, bounds: Dims, sizes: Sequence[Size]) -> Tensor:
    """Dimension `d` is several, flattened. This moves their true elements to its start."""
    if not _has_gaps(bounds, sizes) or 0 in bounds:
        return flat
    wide = S32 if flat.shape[d] <= S32.limits[1] else S64
    rest = flat.builder.iota(flat.shape[d], wide)
    source, stride = rest.like(0), 1
    for bound, size in zip(bounds[:0:-1], sizes[:0:-1], strict=True):
        length = rest.like(bound) if size is None else size.maximum(1).convert(wide)
        source += rest.apply(hlo.RemainderOp, length) * stride
        rest, stride = rest / length, stride * bound
    return take(flat, source + rest.minimum(bounds[0] - 1) * stride, d)


@rule(hlo.AllGatherOp)
def all_gather(op: hlo.AllGatherOp, x: Padded) -> Padded:
    d, (y,) = op.dimension, again(op, x.filled(0))
    if d not in x.sizes or not x.bounds[d]:
        return Padded(y, x.sizes)
    ranks = y.shape[d] // x.bounds[d]
    y = _compacted(y, d, (ranks, x.bounds[d]), (None, x.sizes[d]))
    return Padded(y, {**x.sizes, d: x.sizes[d] * ranks})


@rule(hlo.CollectiveOp)
def collective(op: hlo.CollectiveOp, x: Padded) -> Padded:
    """Ranks should agree on sizes. One that expects more than another has gets zeros."""
    if isinstance(op, hlo.AllToAllOp | hlo.ReduceScatterOp):
        x = x.full([op.dimension])
    return Padded(again(op, x.filled(0))[0], x.sizes)
