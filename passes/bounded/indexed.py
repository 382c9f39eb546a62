"""The rules of gather and scatter. Their indices are held to the true sizes, not to the bounds."""

from collections.abc import Callable, Sequence

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor, concatenate
from xhlo.dialects.types.arrays import tensor
from xhlo.dialects.types.elements import PRED, S32
from xhlo.passes.bounded.folds import identities
from xhlo.passes.bounded.padded import (
    Padded,
    again,
    all_of,
    clamped,
    flags,
    inlined_if,
    paired,
    rule,
    together,
)


@rule(hlo.GatherOp)
def gather(op: hlo.GatherOp, x: Padded, indices: Padded) -> Padded:
    slices = op.slices
    indices = indices.full([slices.vector_dim])
    x, indices = paired(x, slices.operand_batching_dims, indices, slices.indices_batching_dims)
    taken = {d: size.minimum(op.slice_sizes[d]) for d, size in x.sizes.items()}

    def inside(d: int, start: Tensor) -> Tensor:
        return clamped(start, 0, x.size(d) - max(op.slice_sizes[d], 1))

    is_changed = not taken.keys().isdisjoint(slices.indexed_dims)
    (y,) = again(op, x.data, _each_start(slices, indices, inside) if is_changed else indices.data)
    # Where there is no element to take, the result is zero, as it is for static arrays.
    has_any = all_of(x.sizes[d] > 0 for d in slices.collapsed_dims if d in x.sizes)
    stacked = Padded(y if has_any is None else y.where(has_any, 0))
    window = zip(slices.window_dims, map(taken.get, slices.spanned_dims), strict=True)
    batch = zip(slices.stacking_dims, indices.at(slices.batch_dims), strict=True)
    return stacked.resized([*window, *batch])


def _each_start(
    slices: hlo.Slices, indices: Padded, change: Callable[[int, Tensor], Tensor]
) -> Tensor:
    """The indices after `change(d, starts)`, for each dimension `d` that they index."""
    if len(slices.indexed_dims) == 1:
        return change(slices.indexed_dims[0], indices.data)
    before = [slice(None)] * slices.vector_dim
    columns = [indices.data[*before, k : k + 1] for k in range(len(slices.indexed_dims))]
    return concatenate(list(map(change, slices.indexed_dims, columns)), slices.vector_dim)


@rule(hlo.ScatterOp)
def scatter(op: hlo.ScatterOp, *operands: Padded) -> list[Padded]:
    """A window that must not apply starts at -1, so that it is dropped."""
    slices, count = op.slices, len(op.results)
    inputs, updates = together(*operands[:count]), together(*operands[count + 1 :])
    x, indices, update = inputs[0], operands[count].full([slices.vector_dim]), updates[0]
    indices, update = paired(indices, slices.batch_dims, update, slices.stacking_dims)
    x, indices = paired(x, slices.operand_batching_dims, indices, slices.indices_batching_dims)
    spans = dict(zip(slices.spanned_dims, slices.window_dims, strict=True))
    is_true = indices.is_true()

    def inside(d: int, start: Tensor) -> Tensor:
        width = update.size(spans[d]).minimum(x.size(d)) if d in spans else 1
        start = clamped(start, -1, S32.limits[1])
        return start.where(start <= x.size(d) - width, -1)

    starts = indices.data
    if slices.indexed_dims:
        starts = _each_start(slices, indices, inside)
        starts = starts if is_true is None else starts.where(is_true, -1)
    # A window's padding must change nothing, unless all of it lands on the padding of the inputs.
    ragged = [d for d, k in spans.items() if k in update.sizes]
    ragged = [d for d in ragged if d in slices.indexed_dims or not _covers(update, spans[d], x, d)]
    idle = [spans[d] for d in ragged] + list(slices.stacking_dims) * (not slices.indexed_dims)
    room = [op.window[d] * (d in ragged and d in slices.indexed_dims) for d in range(x.rank)]
    wide = [each.data.pad([0] * x.rank, room) for each in inputs]
    outputs = _scatter(op, wide, starts, [Padded(u.data, update.sizes) for u in updates], idle)
    return [Padded(y[*map(slice, x.bounds)], x.sizes) for y in outputs]


def _covers(update: Padded, k: int, x: Padded, d: int) -> bool:
    return d in x.sizes and x.sizes[d].value is update.sizes[k].value


def _scatter(
    op: hlo.ScatterOp,
    inputs: Sequence[Tensor],
    starts: Tensor,
    updates: Sequence[Padded],
    idle: Sequence[int],
) -> list[Tensor]:
    """A scatter in which the padding of the updates along the `idle` dimensions has no effect."""
    builder, count = starts.builder, len(inputs)
    if updates[0].sizes.keys().isdisjoint(idle):
        return again(op, *inputs, starts, *(u.data for u in updates), types=())
    if neutral := identities(op.combiner, builder):
        filled = [u.filled(value, idle) for u, value in zip(updates, neutral, strict=True)]
        return again(op, *inputs, starts, *filled, types=(), unique_indices=False)

    def combine(unused: Tensor, *values: Tensor) -> list[Tensor]:
        old, is_true, new = values[:count], values[count], values[count + 1 :]
        return [unused, *inlined_if(is_true, op.combiner, [*old, *new], old)]

    scalars = [tensor((), PRED), *hlo.scalars_of(op.results)]
    regions = [builder.region(combine, scalars * 2)]
    inputs = [builder.constant(False, PRED, inputs[0].shape), *inputs]
    news = [flags(updates[0], idle), *(u.data for u in updates)]
    return again(op, *inputs, starts, *news, types=(), regions=regions, unique_indices=False)[1:]
