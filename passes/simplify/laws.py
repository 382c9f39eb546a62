"""Which laws of algebra hold for which element types."""

import math
from functools import cache

from xdsl.ir import Operation, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.monoids import identity_of
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.elements import BF16, BY_NAME, F16, F32, F64, Element, Kind
from xhlo.passes.simplify.base import is_fast
from xhlo.passes.simplify.folding import number_of

IEEE = frozenset([BF16, F16, F32, F64])
"""Narrower floats may lack infinities, NaNs, signs or zeros, so that not even -(-x) is x."""

INTEGRAL = frozenset(each for each in BY_NAME.values() if each.kind not in Kind.INEXACT)
ORDINARY = IEEE | INTEGRAL

Associative = (
    hlo.AddOp | hlo.MultiplyOp | hlo.MaximumOp | hlo.MinimumOp | hlo.AndOp | hlo.OrOp | hlo.XorOp
)
"""They commute too."""

Idempotent = hlo.MaximumOp | hlo.MinimumOp | hlo.AndOp | hlo.OrOp
"""Of two equal operands, they give that value."""

Shift = hlo.ShiftLeftOp | hlo.ShiftRightLogicalOp | hlo.ShiftRightArithmeticOp


def is_integral(value: SSAValue) -> bool:
    """Whether it holds integers or preds."""
    return element_of(value) in INTEGRAL


def is_ordinary(value: SSAValue) -> bool:
    """Whether it holds integers, preds or IEEE floats. Even 1 + 0i times an infinity is NaN."""
    return element_of(value) in ORDINARY


def obeys_algebra(op: Operation) -> bool:
    """Whether an op is as on real numbers: integers are, and floats count as such in fast math."""
    return is_fast(op) if element_of(op.results[0]) in IEEE else is_integral(op.results[0])


def is_normal(number: float, element: Element) -> bool:
    """Whether a type of float holds a number of this size with all its digits."""
    least, greatest = _normal_range(element)
    return least <= abs(number) <= greatest


@cache
def _normal_range(element: Element) -> tuple[float, float]:
    return float(element.floats.tiny), float(element.floats.max)


def all_ones(element: Element) -> int:
    return -1 if element.kind is Kind.SIGNED else element.limits[1]


def is_neutral(kind: type[hlo.BinaryOp], value: SSAValue, op: Operation) -> bool:
    """Whether `x` is what `kind` gives for any `x` and `value`, in the place of `op`."""
    if (number := number_of(value)) is None or not is_ordinary(value):
        return False
    neutral = _neutral(kind, element_of(value))
    # -0 + 0 is +0, and so is -0 - -0.
    return number == neutral and (_sign(number) == _sign(neutral) or obeys_algebra(op))


@cache
def _neutral(kind: type[hlo.BinaryOp], element: Element) -> float:
    if kind is hlo.AndOp:
        return all_ones(element)
    if issubclass(kind, Associative):
        return identity_of(kind, element).real
    return 1 if kind is hlo.DivideOp else 0


def _sign(number: float) -> float:
    return math.copysign(1, number)


def beside(op: hlo.BinaryOp, right: Operation) -> SSAValue | None:
    """The other operand, if `right` makes the right one or the op commutes."""
    if op.rhs.owner is right:
        return op.lhs
    return op.rhs if isinstance(op, Associative) else None
