"""Recognises the combiners that commute and have an identity, so that folds can be split."""

from typing import TypeAlias

from xdsl.ir import Region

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
from xhlo.dialects.ir.graph import yielded
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.elements import F32, Element, Kind

Monoid: TypeAlias = type[BinaryOp]

_MONOIDS = AddOp, MultiplyOp, MaximumOp, MinimumOp, AndOp, OrOp, XorOp


def operators_of(combiner: Region) -> list[Monoid]:
    """For each result, the op that combines its two arguments; nothing unless all have one."""
    results, arguments = yielded(combiner), combiner.block.args
    found: list[Monoid] = []
    for k, result in enumerate(results):
        op, pair = result.owner, {arguments[k], arguments[k + len(results)]}
        if not isinstance(op, _MONOIDS) or set(op.operands) != pair:
            return []
        found.append(type(op))
    return found


def monoids_of(combiner: Region) -> list[Monoid]:
    """As `operators_of`, but nothing unless each op has an identity too."""
    found = operators_of(combiner)
    return found if all(map(has_identity, found, map(element_of, yielded(combiner)))) else []


def has_identity(operator: Monoid, element: Element) -> bool:
    if element.kind is Kind.COMPLEX:
        return operator is AddOp  # 1 + 0i times an infinity is NaN.
    # The narrowest floats may lack infinities. Their sums and products are kept in f32.
    return element.kind is not Kind.FLOAT or element.bits >= 16 or operator in (AddOp, MultiplyOp)


def accumulator_of(element: Element) -> Element:
    """The type in which a sum or a product of `element` is kept."""
    return F32 if element.kind is Kind.FLOAT and element.bits < 32 else element


def multiplies_floats(combiner: Region) -> bool:
    """Whether a fold is a product that a new order could take out of range."""
    pairs = zip(operators_of(combiner), map(element_of, yielded(combiner)), strict=False)
    return any(op is MultiplyOp and element.kind in Kind.INEXACT for op, element in pairs)


def folds_in_steps(combiner: Region) -> bool:
    """Whether one fold may become several of the same op, with partial results stored between."""
    return len(monoids_of(combiner)) == 1 and not multiplies_floats(combiner)


def identity_of(monoid: Monoid, element: Element) -> complex:
    if element.kind in Kind.INEXACT:
        lowest, highest = float("-inf"), float("inf")
        zero = complex(-0.0, -0.0) if element.kind is Kind.COMPLEX else -0.0
    else:
        (lowest, highest), zero = element.limits, 0
    others: dict[Monoid, float] = {MultiplyOp: 1, MaximumOp: lowest, MinimumOp: highest, AndOp: -1}
    return others.get(monoid, zero)
