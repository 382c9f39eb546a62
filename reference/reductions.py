"""Reductions. Short ones fold from the left; long ones are regrouped, but never reordered."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from xhlo.dialects import hlo
from xhlo.dialects.types.arrays import Dims, shape_of
from xhlo.reference.accumulators import Accumulators
from xhlo.reference.indexed import combine_in_order
from xhlo.reference.meaning import Array, Computation, meaning
from xhlo.reference.movement import padded

_SHORT = 16
"""The longest fold that takes one step of Python for each element."""


def _take(arrays: Sequence[Array], *where: Any) -> list[Array]:
    return [x[*where, ...] for x in arrays]


def _choose(condition: Array, these: Sequence[Array], those: Sequence[Array]) -> list[Array]:
    return [np.where(condition, x, y) for x, y in zip(these, those, strict=True)]


@meaning(hlo.ReduceOp)
def reduce(op: hlo.ReduceOp, combiner: Computation, *operands: Array) -> list[Array]:
    kept = Accumulators(op, combiner)
    combiner, (inputs, totals) = kept.combiner, kept.holding_each(operands)
    reduced = sorted(op.dimensions)
    shape = (math.prod(inputs[0].shape[d] for d in reduced), *shape_of(op.results[0]))
    inputs = [np.moveaxis(x, reduced, range(len(reduced))).reshape(shape) for x in inputs]
    while shape[0] > _SHORT and (count := len(inputs[0])) > 1:
        pairs = combiner.apply(_take(inputs, np.s_[:-1:2]) + _take(inputs, np.s_[1::2]))
        odd = _take(inputs, np.s_[count - count % 2 :])
        inputs = [np.concatenate(both) for both in zip(pairs, odd, strict=True)]
    for k in range(len(inputs[0])):
        totals = combiner.apply(totals + _take(inputs, k))
    return kept.results(totals)


def taps(offset: Dims, counts: Dims, strides: Dims, dilations: Dims) -> tuple[slice, ...]:
    """Where element `offset` of each of `counts` windows lies in the padded operand."""
    return tuple(
        slice(k * dilation, k * dilation + count * stride, stride)
        for k, count, stride, dilation in zip(offset, counts, strides, dilations, strict=True)
    )


def _join(combiner: Computation, left: list[Array], right: list[Array]) -> list[Array]:
    """Combines two partial results. The first array of each tells where it holds anything."""
    both = combiner.apply(left[1:] + right[1:])
    return [left[0] | right[0], *_choose(left[0], _choose(right[0], both, left[1:]), right[1:])]


def _fold_runs(combiner: Computation, parts: list[Array], length: int, gap: int) -> list[Array]:
    """Folds each run of `length` elements, `gap` apart along the first dimension, by doubling."""
    if length == 1:
        return parts
    halves, reach = _fold_runs(combiner, parts, length // 2, gap), length // 2 * gap
    runs = _join(combiner, _take(halves, np.s_[:-reach]), _take(halves, np.s_[reach:]))
    if length % 2:
        runs = _join(combiner, _take(runs, np.s_[:-gap]), _take(parts, np.s_[2 * reach :]))
    return runs


@meaning(hlo.ReduceWindowOp)
def reduce_window(op: hlo.ReduceWindowOp, combiner: Computation, *operands: Array) -> list[Array]:
    kept = Accumulators(op, combiner)
    combiner, (inputs, inits) = kept.combiner, kept.holding_each(operands)
    counts, window = shape_of(op.results[0]), op.window
    if 0 in counts:
        return kept.results(inits)
    parts = [
        padded(x, np.zeros((), x.dtype), op.low, op.high, op.base_dilations)
        for x in (np.ones(inputs[0].shape, bool), *inputs)
    ]
    if math.prod(window) > _SHORT:
        for d in reversed(range(len(window))):
            parts = [x.swapaxes(0, d) for x in parts]
            parts = _fold_runs(combiner, parts, window[d], op.window_dilations[d])
            parts = [x.swapaxes(0, d) for x in parts]
        window = (1,) * len(window)
    totals = inits
    for offset in np.ndindex(window):
        is_present, *values = _take(parts, *taps(offset, counts, op.strides, op.window_dilations))
        totals = _choose(is_present, combiner.apply(totals + values), totals)
    return kept.results(totals)


@meaning(hlo.SelectAndScatterOp)
def select_and_scatter(
    op: hlo.SelectAndScatterOp,
    select: Computation,
    combiner: Computation,
    x: Array,
    source: Array,
    init: Array,
) -> list[Array]:
    nowhere, zero = np.array(-1), np.zeros((), x.dtype)
    candidates = [
        padded(each, fill, op.low, op.high, op.base_dilations)
        for each, fill in ((np.arange(x.size).reshape(x.shape), nowhere), (x, zero))
    ]
    chosen, best = np.full(source.shape, nowhere), zero
    for offset in np.ndindex(op.window) if source.size else ():
        place, value = _take(
            candidates, *taps(offset, source.shape, op.strides, op.window_dilations)
        )
        stays = (place < 0) | ((chosen >= 0) & select.apply([best, value])[0])
        chosen, best = _choose(stays, [chosen, best], [place, value])
    start, has_chosen = np.broadcast_to(init, x.shape), chosen >= 0
    return combine_in_order(combiner, [start], chosen[has_chosen], [source[has_chosen]])
