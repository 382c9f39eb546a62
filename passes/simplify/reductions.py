"""Patterns for reductions and sorts."""

import math

import numpy as np

from xhlo.dialects import hlo
from xhlo.dialects.hlo.monoids import Monoid, operators_of
from xhlo.dialects.types.arrays import count_of, element_of, rank_of, shape_of
from xhlo.passes.simplify.base import Pattern, Replacement, at
from xhlo.passes.simplify.folding import splat_of
from xhlo.passes.simplify.laws import (
    Idempotent,
    is_integral,
    is_neutral,
    is_ordinary,
    obeys_algebra,
)


def _order_free(op: hlo.ReduceOp) -> Monoid | None:
    """The op with which a reduction of one array combines, if no grouping or order matters."""
    operators = operators_of(op.combiner) if len(op.results) == 1 and not op.has_effects else []
    if not (operators and is_ordinary(op.results[0])) or rank_of(op.inits[0]):
        return None
    return operators[0] if issubclass(operators[0], Idempotent) or obeys_algebra(op) else None


class ReduceOfNothing(Pattern):
    """reduce(x, init) -> broadcast(init), where x has no elements."""

    def rewrite(self, op: hlo.ReduceOp) -> Replacement:
        if count_of(op.operands[0]):
            return None
        return [at(op, init).broadcast(shape_of(op.results[0])) for init in op.inits]


class ReduceOfOneElement(Pattern):
    """sum(x, init) -> init + reshape(x), where each sum or window has one element. So too max."""

    def rewrite(self, op: hlo.ReduceOp | hlo.ReduceWindowOp) -> Replacement:
        shape = shape_of(op.results[0])
        if count_of(op.operands[0]) != math.prod(shape) or 0 in shape or op.has_effects:
            return None
        if isinstance(op, hlo.ReduceWindowOp) and op.sliding:
            return None
        terms = zip(operators_of(op.combiner), op.inits, op.inputs, strict=False)
        return [at(op, init).apply(f, at(op, x).reshape(shape)) for f, init, x in terms] or None


class ReduceOfReduce(Pattern):
    """max(max(x, [1]), [0]) -> max(x, [0, 1]). So too min, and any reduction of integers."""

    def rewrite(self, op: hlo.ReduceOp, inner: hlo.ReduceOp) -> Replacement:
        if not (op.inputs[0].has_one_use() and (combine := _order_free(op))):
            return None
        if combine is not _order_free(inner) or not is_neutral(combine, inner.inits[0], op):
            return None
        dimensions = sorted([*inner.dimensions, *(inner.kept[d] for d in op.dimensions)])
        # Dimensions that lie apart are reduced sooner in two steps.
        if dimensions and dimensions[-1] - dimensions[0] >= len(dimensions):
            return None
        regions = [op.combiner.clone()]
        return op.of(*inner.inputs, *op.inits, regions=regions, dimensions=dimensions)


class ReduceOfTranspose(Pattern):
    """reduce(transpose(x)) -> transpose(reduce(x)), where the order of the terms may stay."""

    def rewrite(self, op: hlo.ReduceOp, turn: hlo.TransposeOp) -> Replacement:
        if len(op.results) > 1 or rank_of(op.inits[0]) or not turn.result.has_one_use():
            return None
        reduced, kept = (
            [turn.dimensions[d] for d in sorted(ds)] for ds in (op.dimensions, op.kept)
        )
        if reduced != sorted(reduced) and not _order_free(op):
            return None
        x, init, regions = at(op, turn.operand), at(op, op.inits[0]), [op.combiner.clone()]
        (total,) = x.builder.emit(type(op), x, init, regions=regions, dimensions=sorted(reduced))
        return total.transpose([sorted(kept).index(d) for d in kept])


class ReduceOfBroadcast(Pattern):
    """max(n copies of x) -> max(init, x). For integers, sum(n copies of x) -> init + x * n."""

    def rewrite(self, op: hlo.ReduceOp, wide: hlo.BroadcastOp | hlo.ConstantOp) -> Replacement:
        if isinstance(wide, hlo.BroadcastOp):
            source, places = at(op, wide.operand), wide.dimensions
        else:
            source, places = splat_of(wide.result), ()
        if source is None or set(op.dimensions) & set(places) or not (combine := _order_free(op)):
            return None
        count, element = math.prod(op.reduction_shape), element_of(wide.result)
        with np.errstate(all="ignore"):
            copies = np.asarray(count).astype(element.dtype)
        is_sum = combine is hlo.AddOp and (is_integral(wide.result) or copies.item() == count)
        if not (count and (is_sum or issubclass(combine, Idempotent))):
            return None
        init = at(op, op.inits[0])
        x = init.like(source) * copies if is_sum else init.like(source)
        spread = x.broadcast(shape_of(op.results[0]), [op.kept.index(d) for d in places])
        return init.apply(combine, spread)


class SortOfOneElement(Pattern):
    """sort(x) -> x, where each row has at most one element."""

    def rewrite(self, op: hlo.SortOp) -> Replacement:
        return list(op.inputs) if shape_of(op.inputs[0])[op.dimension] <= 1 else None
