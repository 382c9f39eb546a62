"""Patterns for comparisons and selects."""

import math
import operator

from xhlo.dialects import hlo
from xhlo.dialects.types.arrays import element_of, shape_of
from xhlo.dialects.types.elements import PRED
from xhlo.passes.simplify.base import ANY, Pattern, Replacement, at
from xhlo.passes.simplify.bounds import bounds_of
from xhlo.passes.simplify.folding import number_of
from xhlo.passes.simplify.laws import IEEE, is_integral, is_ordinary

_OPPOSITES = {"EQ": "NE", "NE": "EQ", "LT": "GE", "GE": "LT", "GT": "LE", "LE": "GT"}


def _holds(op: hlo.CompareOp, lhs: float, rhs: float) -> bool:
    return getattr(operator, op.direction.lower())(lhs, rhs)


def _decided(op: hlo.CompareOp, outcomes: set[bool]) -> hlo.ConstantOp | None:
    """The result, if only one outcome is possible."""
    outcome, *others = outcomes
    return None if others else hlo.ConstantOp.holding(outcome, shape_of(op.result))


class KnownComparison(Pattern):
    """i < 0 -> false, where the bounds of integers decide, as those of a loop's counter do."""

    def rewrite(self, op: hlo.CompareOp) -> Replacement:
        if not is_integral(op.lhs):
            return None
        (a, b), (c, d) = map(bounds_of, op.operands)
        least, greatest = a - d, b - c
        differences = least, min(max(least, 0), greatest), greatest
        return _decided(op, {_holds(op, difference, 0) for difference in differences})


class ComparisonWithItself(Pattern):
    """x < x -> false. For integers and in total order, x == x -> true, and so on."""

    def rewrite(self, op: hlo.CompareOp) -> Replacement:
        if op.lhs is not op.rhs:
            return None
        values = (0,) if op.total_order or is_integral(op.lhs) else (0, math.nan)
        return _decided(op, {_holds(op, x, x) for x in values})


class ComparisonWithLimit(Pattern, operand=ANY):
    """x > inf -> false, and x != nan -> true, and so on."""

    def rewrite(self, op: hlo.CompareOp, constant: hlo.ConstantOp) -> Replacement:
        limit = number_of(constant.result)
        if element_of(op.lhs) not in IEEE or op.total_order or not limit or math.isfinite(limit):
            return None
        values = -math.inf, math.inf, math.nan
        pairs = ((x, limit) if op.rhs is constant.result else (limit, x) for x in values)
        return _decided(op, {_holds(op, *pair) for pair in pairs})


class ComparisonOfPredicate(Pattern, operand=1):
    """p == true -> p, and convert(p) == 0 -> ~p, and so on."""

    def rewrite(self, op: hlo.CompareOp, constant: hlo.ConstantOp) -> Replacement:
        p = cast.operand if isinstance(cast := op.lhs.owner, hlo.ConvertOp) else op.lhs
        if element_of(p) is not PRED or op.total_order or not is_ordinary(op.lhs):
            return None
        if (number := number_of(constant.result)) is None:
            return None
        if_false, if_true = _holds(op, 0, number), _holds(op, 1, number)
        return _decided(op, {if_false, if_true}) or (p if if_true else ~at(op, p))


class NotOfComparison(Pattern):
    """~(x == y) -> x != y. For integers and in total order, ~(x < y) -> x >= y, and so on."""

    def rewrite(self, op: hlo.NotOp, test: hlo.CompareOp) -> Replacement:
        has_opposite = test.direction in ("EQ", "NE") or test.total_order or is_integral(test.lhs)
        if not (has_opposite and test.result.has_one_use()):
            return None
        direction = _OPPOSITES[test.direction]
        return hlo.CompareOp.of(*test.operands, direction=direction, total_order=test.total_order)


class KnownSelect(Pattern):
    """select(true, a, b) -> a, and select(false, a, b) -> b."""

    def rewrite(self, op: hlo.SelectOp, pred: hlo.ConstantOp) -> Replacement:
        return {True: op.on_true, False: op.on_false}.get(number_of(pred.result))


class SelectOfEquals(Pattern):
    """select(p, x, x) -> x."""

    def rewrite(self, op: hlo.SelectOp) -> Replacement:
        return op.on_true if op.on_true is op.on_false else None


class SelectOfNot(Pattern):
    """select(~p, a, b) -> select(p, b, a)."""

    def rewrite(self, op: hlo.SelectOp, negation: hlo.NotOp) -> Replacement:
        return hlo.SelectOp.of(negation.operand, op.on_false, op.on_true)


class SelectOfTruths(Pattern, operand=1):
    """select(p, true, false) -> p, and select(p, false, true) -> ~p."""

    def rewrite(self, op: hlo.SelectOp, _: hlo.ConstantOp) -> Replacement:
        arms = number_of(op.on_true), number_of(op.on_false)
        if element_of(op.result) is not PRED or set(arms) != {True, False}:
            return None
        return op.pred if arms[0] else ~at(op, op.pred)


class RepeatedSelect(Pattern, operand=ANY):
    """select(p, select(p, a, b), c) -> select(p, a, c), and likewise on the other side."""

    def rewrite(self, op: hlo.SelectOp, inner: hlo.SelectOp) -> Replacement:
        if inner.pred is not op.pred:
            return None
        on_true = inner.on_true if op.on_true is inner.result else op.on_true
        on_false = inner.on_false if op.on_false is inner.result else op.on_false
        return hlo.SelectOp.of(op.pred, on_true, on_false)
