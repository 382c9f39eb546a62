"""Recognises the combiners that commute and have an identity, so that folds can be split."""

from typing import TypeAlias

from xdsl.ir import Region

from xhlo.dialects.arrays import element_of
from xhlo.dialects.elements import Element, Kind
from xhlo.dialects.graph import yielded
from xhlo.dialects.hlo.elementwise import (
    AddOp,
    AndOp,
    BinaryOp,
    MaximumOp,
    MinimumOp,
    MultiplyOp,
    OrOp,
    XorOp,
)

Monoid: TypeAlias = type[BinaryOp]

_MONOIDS = AddOp, MultiplyOp, MaximumOp, MinimumOp, AndOp, OrOp, XorOp


def monoids_of(combiner: Region) -> list[Monoid]:
    """For each result, the op that combines its two arguments; nothing unless all have one."""
    results, arguments = yielded(combiner), combiner.block.args
    found: list[Monoid] = []
    for k, result in enumerate(results):
        op, element = result.owner, element_of(result)
        pair = {arguments[k], arguments[k + len(results)]}
        if not isinstance(op, _MONOIDS) or set(op.operands) != pair:
            return []
        # The narrowest floats may lack infinities and -0, and 1 + 0i times an infinity is NaN.
        is_odd = element.kind is Kind.COMPLEX or (element.kind is Kind.FLOAT and element.bits < 16)
        if is_odd and not (isinstance(op, AddOp) and (len(results) == 1 or element.bits > 16)):
            return []
        found.append(type(op))
    return found


def identity_of(monoid: Monoid, element: Element) -> complex:
    if element.kind in Kind.INEXACT:
        lowest, highest = float("-inf"), float("inf")
        zero = complex(-0.0, -0.0) if element.kind is Kind.COMPLEX else -0.0
    else:
        (lowest, highest), zero = element.limits, 0
    others: dict[Monoid, float] = {MultiplyOp: 1, MaximumOp: lowest, MinimumOp: highest, AndOp: -1}
    return others.get(monoid, zero)
