"""Splits select-and-scatter in two, so that each window selects only once."""

import math
from collections.abc import Sequence
from itertools import product

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor, inlined
from xhlo.dialects.hlo.monoids import monoids_of
from xhlo.dialects.hlo.program import is_host_op
from xhlo.dialects.index import strides
from xhlo.dialects.types.arrays import Dims, count_of, shape_of, tensor
from xhlo.dialects.types.elements import S32
from xhlo.dialects.types.limits import MAX_RANK
from xhlo.passes.expand.rule import Expansion, Replacement

MOST_OVERLAP = 4
"""If more windows can hold an element, asking them all costs more than a scatter."""


class ExpandSelectAndScatterPass(Expansion):
    """Expands `select_and_scatter`: a `reduce_window` finds the position that each window selects.

    Where few windows overlap and lanes can run along a dimension that does not slide, each element
    then asks those that hold it. Otherwise the positions are the indices of a `scatter`. Inside a
    fusion the op stays, as its elemental pattern needs no memory.
    """

    name = "hlo-expand-select-and-scatter"
    kind = hlo.SelectAndScatterOp

    def rule(
        self, op: hlo.SelectAndScatterOp, x: Tensor, source: Tensor, init: Tensor
    ) -> Replacement:
        if is_host_op(op) and count_of(op.source) and 0 < count_of(op.operand) <= S32.limits[1]:
            method = _gathered if _suits_gathering(op) else _scattered
            return method(op, x, source, init.broadcast(x.shape))
        return None


def _suits_gathering(op: hlo.SelectAndScatterOp) -> bool:
    shape, sliding = shape_of(op.operand), op.sliding
    return (
        bool(sliding and monoids_of(op.combiner))
        and math.prod(op.overlap) <= MOST_OVERLAP
        and math.prod(shape[sliding[-1] + 1 :]) >= 4
        and 2 * len(shape) <= MAX_RANK
    )


def _choices(op: hlo.SelectAndScatterOp, operand: Tensor, numbered: Sequence[int]) -> Tensor:
    """The row-major position, along some dimensions, of what each window selects; else -1."""
    builder, sizes = operand.builder, [operand.shape[d] for d in numbered]
    positions = builder.iota(math.prod(sizes)).reshape(*sizes).broadcast(operand.shape, numbered)

    def better(best: Tensor, at: Tensor, is_real: Tensor, *rival: Tensor) -> list[Tensor]:
        stays = (is_real > 0) & inlined(op.select, best, rival[0])[0]
        return [best.where(stays, rival[0]), at.where(stays, rival[1]), rival[2]]

    # Where windows are unrolled, the flag folds away. Where they are loops, pred would be slower.
    inputs = operand, positions, builder.constant(1, S32, operand.shape)
    inits = [x.like(value) for x, value in zip(inputs, (0, -1, 0), strict=True)]
    combiner = builder.region(better, [init.value.type for init in inits] * 2)
    return builder.emit(hlo.ReduceWindowOp, *inputs, *inits, regions=[combiner], **op.settings)[1]


def _scattered(op: hlo.SelectAndScatterOp, operand: Tensor, source: Tensor, init: Tensor) -> Tensor:
    rank = len(operand.shape)
    batch = range(min(op.sliding, default=rank))
    (result,) = operand.builder.emit(
        hlo.ScatterOp,
        init.reshape(*operand.shape[: len(batch)], math.prod(operand.shape[len(batch) :])),
        _choices(op, operand, range(len(batch), rank)),
        source,
        regions=[op.combiner.clone()],
        inserted_window_dims=[len(batch)],
        input_batching_dims=batch,
        scatter_indices_batching_dims=batch,
        scatter_dims_to_operand_dims=[len(batch)],
        index_vector_dim=rank,
    )
    return result.reshape(*operand.shape)


def _gathered(op: hlo.SelectAndScatterOp, operand: Tensor, source: Tensor, init: Tensor) -> Tensor:
    """Each window offers its source to the element that it selects, and the identity to the rest.

    The offers have two dimensions for each of the operand's: the window, and the step within it.
    """
    builder, sliding, (monoid,) = operand.builder, op.sliding, monoids_of(op.combiner)
    shape, windows = _woven(source.shape, op.window), range(0, 2 * len(op.window), 2)

    def counter(d: int) -> Tensor:
        return builder.emit(hlo.IotaOp, types=[tensor(shape, S32)], iota_dimension=d)[0]

    position = builder.constant(0, S32, shape)
    for d, weight in zip(sliding, strides([operand.shape[d] for d in sliding]), strict=True):
        position += (counter(2 * d) * op.strides[d] + counter(2 * d + 1) - op.low[d]) * weight
    is_chosen = _choices(op, operand, sliding).broadcast(shape, windows).equals(position)
    identity = builder.identity(monoid, source.element)
    offers = source.broadcast(shape, windows).where(is_chosen, identity)

    # Cut to the strides, windows lie side by side. The last steps belong to the earliest windows.
    zeros = [0] * len(op.window)
    for layer in product(*(range(n)[::-1] for n in op.overlap)):
        skipped = [k * stride for k, stride in zip(layer, op.strides, strict=True)]
        extra = [
            k + stride - n for k, stride, n in zip(skipped, op.strides, op.window, strict=True)
        ]
        tiles = offers.pad(_woven(zeros, [-k for k in skipped]), _woven(zeros, extra), identity)
        flat = tiles.reshape(*map(int.__mul__, source.shape, op.strides))
        low = [k - edge for k, edge in zip(skipped, op.low, strict=True)]
        high = [n - m - edge for n, m, edge in zip(operand.shape, flat.shape, low, strict=True)]
        init = init.apply(monoid, flat.pad(low, high, identity))
    return init


def _woven(evens: Sequence[int], odds: Sequence[int]) -> Dims:
    return tuple(size for pair in zip(evens, odds, strict=True) for size in pair)
