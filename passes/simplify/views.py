"""The patterns of `hlo-simplify` that make one view of two, or move one past an op."""

import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from xhlo.analysis.demand import generic_index
from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder
from xhlo.dialects.index import ZERO, linearize
from xhlo.dialects.ir.forms import form_of
from xhlo.dialects.types.arrays import Dims, count_of, element_of, rank_of, shape_of, tensor
from xhlo.passes.simplify.base import ANY, Pattern, Replacement, at, splat
from xhlo.passes.simplify.folding import splat_of

MOST_REMEMBERED = 4096


class _Effect(NamedTuple):
    """What one or two views do to a value."""

    keeps_order: bool = False
    spreads: Dims | None = None
    """If they broadcast it: the result's dimension for each of its own."""


_effects: dict[Hashable, _Effect] = {}
"""Programs repeat a few pairs of views, and the index algebra takes long over each."""


def _shown(op: hlo.ViewOp) -> SSAValue:
    """The operand of a view or, if a view makes that too, its operand."""
    inner = op.operand.owner
    return inner.operand if isinstance(inner, hlo.ViewOp) else op.operand


def _effect_of(op: hlo.ViewOp, x: SSAValue) -> _Effect:
    inner = op.operand.owner
    views = [op, inner] if isinstance(inner, hlo.ViewOp) else [op]
    if (effect := _effects.get(key := (shape_of(x), *map(form_of, views)))) is None:
        if len(_effects) >= MOST_REMEMBERED:
            _effects.clear()
        effect = _effects[key] = _compose(views, x)
    return effect


def _compose(views: list[hlo.ViewOp], x: SSAValue) -> _Effect:
    is_as_large = count_of(x) == count_of(views[0].result)
    if is_as_large and all(isinstance(view, hlo.ReshapeOp) for view in views):
        return _Effect(keeps_order=True)
    index = counters = generic_index(shape := shape_of(views[0].result))
    for view in views:
        index = view.source(index)
    if is_as_large and linearize(index, shape_of(x)) == linearize(counters, shape):
        return _Effect(keeps_order=True)
    if all(isinstance(view, hlo.BroadcastOp | hlo.TransposeOp) for view in views):
        return _Effect(spreads=_places(views, rank_of(x)))
    sizes = zip(index, shape_of(x), strict=True)
    are_whole = all(i in counters and i != ZERO and i.high == size - 1 for i, size in sizes)
    return _Effect(spreads=tuple(map(counters.index, index)) if are_whole else None)


def _places(views: list[hlo.ViewOp], rank: int) -> Dims:
    """Where broadcasts and transposes put each dimension. Indices lose track of those of size 1."""
    places = tuple(range(rank))
    for view in reversed(views):
        assert isinstance(view, hlo.BroadcastOp | hlo.TransposeOp)
        dims = view.dimensions
        places = tuple(
            dims[d] if isinstance(view, hlo.BroadcastOp) else dims.index(d) for d in places
        )
    return places


class ViewsThatKeepOrder(Pattern):
    """view(view(x)) -> reshape(x) or x, where all elements stay in their row-major order.

    A lone view counts too: a transpose of f32[1, 8] is a reshape.
    """

    def rewrite(self, op: hlo.ViewOp) -> Replacement:
        x = _shown(op)
        if count_of(x) != count_of(op.result) or not _effect_of(op, x).keeps_order:
            return None
        if shape_of(x) == shape_of(op.result):
            return x
        is_new = x is not op.operand or not isinstance(op, hlo.ReshapeOp)
        return hlo.ReshapeOp.of(x, types=op.result_types) if is_new else None


class ViewsThatTranspose(Pattern):
    """view(view(x)) -> transpose(x), where they only put the dimensions in another order."""

    def rewrite(self, op: hlo.ViewOp, inner: hlo.ViewOp) -> Replacement:
        x = inner.operand
        if rank_of(x) != rank_of(op.result) or count_of(x) != count_of(op.result):
            return None
        places = _effect_of(op, x).spreads
        return at(op, x).transpose(np.argsort(places).tolist()) if places else None


class ViewsThatBroadcast(Pattern):
    """view(view(x)) -> broadcast(x), where each dimension of x is a whole one of the result."""

    def rewrite(self, op: hlo.ViewOp, inner: hlo.ViewOp) -> Replacement:
        if (places := _effect_of(op, inner.operand).spreads) is None:
            return None
        return hlo.BroadcastOp.of(inner.operand, types=op.result_types, dimensions=places)


class ReverseOfReverse(Pattern):
    """reverse(reverse(x, [0]), [1]) -> reverse(x, [0, 1])."""

    def rewrite(self, op: hlo.ReverseOp, inner: hlo.ReverseOp) -> Replacement:
        return at(op, inner.operand).reverse(sorted(set(op.dimensions) ^ set(inner.dimensions)))


class IotaOfOne(Pattern):
    """iota -> 0, along a dimension of size 1."""

    def rewrite(self, op: hlo.IotaOp) -> Replacement:
        is_zero = shape_of(op.result)[op.iota_dimension] == 1
        return splat(op, 0) if is_zero else None


class ElementwiseOfBroadcasts(Pattern, operand=ANY):
    """f(broadcast(x), splat) -> broadcast(f(x, splat)), which computes each element once."""

    def rewrite(self, op: hlo.ElementwiseOp, wide: hlo.BroadcastOp) -> Replacement:
        dims, shape = wide.dimensions, shape_of(wide.operand)
        for x in op.operands:
            if isinstance(other := x.owner, hlo.BroadcastOp):
                if (other.dimensions, shape_of(other.operand)) != (dims, shape):
                    return None
            elif splat_of(x) is None:
                return None
        if op.regions or math.prod(shape) == count_of(op.result):
            return None
        builder = Builder.before(op)
        operands = [
            at(op, x.owner.operand)
            if isinstance(x.owner, hlo.BroadcastOp)
            else builder.constant(np.asarray(splat_of(x)), element_of(x), shape)
            for x in op.operands
        ]
        types = [tensor(shape, element_of(op.result))]
        (small,) = builder.emit(type(op), *operands, types=types, **op.settings)
        return hlo.BroadcastOp.of(small.value, types=op.result_types, dimensions=dims)
