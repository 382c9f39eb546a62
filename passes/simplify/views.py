"""The patterns of `hlo-simplify` that make one view of two."""

from collections.abc import Hashable
from typing import NamedTuple

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from xhlo.analysis.demand import generic_index
from xhlo.dialects import hlo
from xhlo.dialects.index import ZERO, linearize
from xhlo.dialects.ir.forms import form_of
from xhlo.dialects.types.arrays import Dims, count_of, shape_of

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
    index = at = generic_index(shape := shape_of(views[0].result))
    for view in views:
        index = view.source(index)
    if is_as_large:
        return _Effect(keeps_order=linearize(index, shape_of(x)) == linearize(at, shape))
    sizes = zip(index, shape_of(x), strict=True)
    are_whole = all(i in at and i != ZERO and i.high == size - 1 for i, size in sizes)
    return _Effect(spreads=tuple(map(at.index, index)) if are_whole else None)


class ViewsThatKeepOrder(RewritePattern):
    """view(view(x)) -> reshape(x) or x, where all elements stay in their row-major order.

    A lone view counts too: a transpose of f32[1, 8] is a reshape.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: hlo.ViewOp, rewriter: PatternRewriter) -> None:
        x = _shown(op)
        if count_of(x) != count_of(op.result) or not _effect_of(op, x).keeps_order:
            return
        if shape_of(x) == shape_of(op.result):
            rewriter.replace(op, [], [x])
        elif x is not op.operand or not isinstance(op, hlo.ReshapeOp):
            rewriter.replace(op, hlo.ReshapeOp.of(x, types=op.result_types))


class ViewsThatBroadcast(RewritePattern):
    """view(view(x)) -> broadcast(x), where each dimension of x is a whole one of the result."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: hlo.ViewOp, rewriter: PatternRewriter) -> None:
        x = _shown(op)
        if x is not op.operand and (dims := _effect_of(op, x).spreads) is not None:
            rewriter.replace(op, hlo.BroadcastOp.of(x, types=op.result_types, dimensions=dims))
