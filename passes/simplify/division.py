"""Patterns that replace a division of integers with something that vectors can do."""

from xhlo.dialects import hlo
from xhlo.dialects.types.arrays import count_of, element_of
from xhlo.dialects.types.elements import F32, S32, U16, Kind
from xhlo.machine.target import Target
from xhlo.passes.simplify.base import Pattern, Replacement, at, splat
from xhlo.passes.simplify.bounds import bounds_of
from xhlo.passes.simplify.folding import number_of
from xhlo.passes.simplify.laws import is_integral

FEWEST = 16
"""Elements. Fewer do not fill a vector, and a scalar division is quick enough."""

EXACT_IN_F32 = 1 << 23
"""Under this, a dividend's quotient in f32 is never rounded up to an integer."""


def _divides_integers(op: hlo.DivideOp | hlo.RemainderOp) -> bool:
    return element_of(op.result).kind in Kind.INTEGER and count_of(op.result) >= FEWEST


class SmallDividend(Pattern):
    """x % y -> x, and x / y -> 0, where the bounds of integers keep abs(x) under y."""

    def rewrite(self, op: hlo.DivideOp | hlo.RemainderOp) -> Replacement:
        if not is_integral(op.result) or (least := bounds_of(op.rhs)[0]) <= 0:
            return None
        if max(map(abs, bounds_of(op.lhs))) >= least:
            return None
        return op.lhs if isinstance(op, hlo.RemainderOp) else splat(op, 0)


class DivisionAsShift(Pattern, operand=1):
    """x / 8 -> x >> 3, and x % 8 -> x & 7, where x is an integer that cannot be negative."""

    def rewrite(self, op: hlo.DivideOp | hlo.RemainderOp, divisor: hlo.ConstantOp) -> Replacement:
        n = number_of(divisor.result) if is_integral(op.result) else None
        if not n or n < 0 or n.bit_count() > 1 or bounds_of(op.lhs)[0] < 0:
            return None
        x, log = at(op, op.lhs), n.bit_length() - 1
        return x & splat(op, n - 1) if isinstance(op, hlo.RemainderOp) else x >> splat(op, log)


class DivisionInHalfWords(Pattern, operand=1):
    """s32(x) % 251 -> s32(u16(x) % 251), where x fits. Vectors have a high product of 16 bits."""

    def rewrite(self, op: hlo.DivideOp | hlo.RemainderOp, divisor: hlo.ConstantOp) -> Replacement:
        element = element_of(op.result)
        if not (_divides_integers(op) and element.bits > 16 and (n := number_of(divisor.result))):
            return None
        bounds = *bounds_of(op.lhs), n
        if min(bounds) < 0 or max(bounds) > U16.limits[1]:
            return None
        x, y = (at(op, value).convert(U16) for value in op.operands)
        return x.apply(type(op), y).convert(element)


class DivisionInFloats(Pattern):
    """x / y -> s32(f32(x) / f32(y)), where x is small. A CPU has no vector division of integers."""

    def rewrite(self, op: hlo.DivideOp | hlo.RemainderOp) -> Replacement:
        element = element_of(op.result)
        if not _divides_integers(op) or number_of(op.rhs) is not None or element.bits > 32:
            return None
        target = Target.of(op)
        if target.is_gpu or target.fast_math or max(map(abs, bounds_of(op.lhs))) >= EXACT_IN_F32:
            return None
        x, y = (at(op, value) for value in op.operands)
        quotient = (x.convert(F32) / y.convert(F32)).convert(S32).convert(element)
        if isinstance(op, hlo.RemainderOp):
            return x - quotient * y
        return quotient.where(~y.equals(0), ~x.like(0))
