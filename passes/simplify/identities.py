"""Patterns for the identities of arithmetic. Each holds for some types, which `laws.py` tells."""

from xhlo.dialects import hlo
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.elements import F32, F64, Kind
from xhlo.passes.simplify.base import ANY, Pattern, Replacement, at, splat
from xhlo.passes.simplify.bounds import bounds_of
from xhlo.passes.simplify.folding import number_of
from xhlo.passes.simplify.laws import (
    IEEE,
    Associative,
    Idempotent,
    Shift,
    all_ones,
    beside,
    is_integral,
    is_neutral,
    is_normal,
    is_ordinary,
    obeys_algebra,
)

Rounding = hlo.FloorOp | hlo.CeilOp | hlo.RoundNearestAfzOp | hlo.RoundNearestEvenOp


class NeutralOperand(Pattern, operand=ANY):
    """x * 1, x - 0, x + -0, x / 1, x & ~0, x << 0, max(x, -inf) -> x. For integers, x + 0 too."""

    def rewrite(
        self, op: Associative | Shift | hlo.SubtractOp | hlo.DivideOp, constant: hlo.ConstantOp
    ) -> Replacement:
        return beside(op, constant) if is_neutral(type(op), constant.result, op) else None


class AbsorbingOperand(Pattern, operand=ANY):
    """x * 0, x & 0, 0 << x, x % 1 -> 0, and x | ~0 -> ~0, for integers."""

    def rewrite(
        self,
        op: hlo.MultiplyOp | hlo.AndOp | hlo.OrOp | hlo.RemainderOp | Shift,
        constant: hlo.ConstantOp,
    ) -> Replacement:
        number = number_of(c := constant.result)
        match op:
            case hlo.MultiplyOp() | hlo.AndOp():
                return c if number == 0 and obeys_algebra(op) else None
            case hlo.OrOp():
                return c if number == all_ones(element_of(c)) else None
            case hlo.RemainderOp():
                is_zero = number == 1 and c is op.rhs and is_integral(c)
                return splat(op, 0) if is_zero else None
            case _:
                return c if number == 0 and c is op.lhs else None


class EqualOperands(Pattern):
    """x & x, x | x, max(x, x), min(x, x) -> x. For integers, x - x, x ^ x -> 0."""

    def rewrite(self, op: Idempotent | hlo.SubtractOp | hlo.XorOp) -> Replacement:
        if op.lhs is not op.rhs or not is_ordinary(op.lhs):
            return None
        if isinstance(op, Idempotent):
            return op.lhs
        # Not even in fast math, since programs tell an infinity by x - x.
        return splat(op, 0) if is_integral(op.lhs) else None


class OppositeOperands(Pattern, operand=ANY):
    """x & ~x -> 0, and x | ~x, x ^ ~x -> ~0."""

    def rewrite(self, op: hlo.AndOp | hlo.OrOp | hlo.XorOp, opposite: hlo.NotOp) -> Replacement:
        if beside(op, opposite) is not opposite.operand:
            return None
        return splat(op, 0 if isinstance(op, hlo.AndOp) else all_ones(element_of(op.result)))


class SpelledNegation(Pattern, operand=ANY):
    """x * -1, x / -1, -0 - x -> -x, and x ^ ~0 -> ~x."""

    def rewrite(
        self,
        op: hlo.MultiplyOp | hlo.DivideOp | hlo.SubtractOp | hlo.XorOp,
        constant: hlo.ConstantOp,
    ) -> Replacement:
        if isinstance(op, hlo.SubtractOp):
            return -at(op, op.rhs) if is_neutral(hlo.AddOp, op.lhs, op) else None
        flips = isinstance(op, hlo.XorOp)
        if number_of(constant.result) != (all_ones(element_of(op.result)) if flips else -1):
            return None
        x = beside(op, constant)
        return (hlo.NotOp if flips else hlo.NegateOp).of(x) if x and is_ordinary(x) else None


class DoubleNegation(Pattern):
    """-(-x), ~(~x) -> x."""

    def rewrite(self, op: hlo.NegateOp | hlo.NotOp, inner: hlo.NegateOp | hlo.NotOp) -> Replacement:
        return inner.operand if type(op) is type(inner) and _has_signs(op) else None


class NegatedTerm(Pattern, operand=ANY):
    """x + -y -> x - y, and x - -y -> x + y."""

    def rewrite(self, op: hlo.AddOp | hlo.SubtractOp, negate: hlo.NegateOp) -> Replacement:
        if not ((x := beside(op, negate)) and _has_signs(op)):
            return None
        return (hlo.SubtractOp if isinstance(op, hlo.AddOp) else hlo.AddOp).of(x, negate.operand)


def _has_signs(op: hlo.ElementwiseOp) -> bool:
    return is_ordinary(op.result) or element_of(op.result).kind is Kind.COMPLEX


class CancelledTerm(Pattern, operand=ANY):
    """(x + y) - y, (x - y) + y, (x ^ y) ^ y -> x, for integers."""

    def rewrite(
        self,
        op: hlo.AddOp | hlo.SubtractOp | hlo.XorOp,
        inner: hlo.AddOp | hlo.SubtractOp | hlo.XorOp,
    ) -> Replacement:
        y = op.rhs if op.lhs is inner.result else op.lhs
        if y not in inner.operands:
            return None
        match op, inner:
            case hlo.SubtractOp(), hlo.AddOp():
                cancels = y is op.rhs
            case hlo.AddOp(), hlo.SubtractOp():
                cancels = y is inner.rhs
            case _:
                cancels = type(op) is type(inner) is hlo.XorOp
        x = inner.lhs if y is inner.rhs else inner.rhs
        return x if cancels and obeys_algebra(op) else None


class ConstantsGathered(Pattern, operand=ANY):
    """(x + 1) + 2 -> x + 3, for integers. So too *, &, |, ^, max and min."""

    def rewrite(self, op: Associative, constant: hlo.ConstantOp) -> Replacement:
        inner = (op.lhs if op.rhs is constant.result else op.rhs).owner
        if not (isinstance(inner, Associative) and type(inner) is type(op) and obeys_algebra(op)):
            return None
        x, first = inner.operands if number_of(inner.lhs) is None else inner.operands[::-1]
        a, b = number_of(first), number_of(constant.result)
        if a is None or b is None or isinstance(x.owner, hlo.ConstantOp):
            return None
        if not (is_integral(x) or _stays_in_range(op, a, b)):
            return None
        return at(op, x).apply(type(op), at(op, first).apply(type(op), at(op, constant.result)))


def _stays_in_range(op: hlo.BinaryOp, a: float, b: float) -> bool:
    """Whether the sum or the product of two floats is folded, and keeps its digits."""
    if (element := element_of(op.result)) not in (F32, F64):
        return False
    if isinstance(op, hlo.AddOp):
        return a + b == 0 or is_normal(a + b, element)
    return isinstance(op, hlo.MultiplyOp) and is_normal(a * b, element)


class KnownExtreme(Pattern):
    """max(x, y) -> x, where the bounds of integers decide. So too min and clamp."""

    def rewrite(self, op: hlo.MaximumOp | hlo.MinimumOp | hlo.ClampOp) -> Replacement:
        if not is_integral(op.result):
            return None
        if isinstance(op, hlo.ClampOp):
            (_, floor), (low, high), (ceiling, _) = map(bounds_of, op.operands)
            return op.operand if floor <= low and high <= ceiling else None
        (a, b), (c, d) = map(bounds_of, op.operands)
        less, greater = op.operands if b <= c else op.operands[::-1] if d <= a else (None, None)
        return greater if isinstance(op, hlo.MaximumOp) else less


class NeedlessAbs(Pattern):
    """abs(x) -> x, where x is an abs, or an integer that cannot be negative."""

    def rewrite(self, op: hlo.AbsOp) -> Replacement:
        x = op.operand
        is_abs = isinstance(x.owner, hlo.AbsOp) and is_ordinary(x)
        return x if is_abs or (is_integral(x) and bounds_of(x)[0] >= 0) else None


class NeedlessRounding(Pattern):
    """floor(x) -> x, where x was rounded or was an integer. So too ceil and round."""

    def rewrite(self, op: Rounding, inner: Rounding | hlo.ConvertOp) -> Replacement:
        is_whole = isinstance(inner, Rounding) or is_integral(inner.operand)
        return op.operand if is_whole and element_of(op.result) in IEEE else None


class SmallPower(Pattern, operand=1):
    """x ** 2 -> x * x, for integers and the exponents from 0 to 4."""

    def rewrite(self, op: hlo.PowerOp, exponent: hlo.ConstantOp) -> Replacement:
        if (n := number_of(exponent.result)) not in range(5) or not obeys_algebra(op):
            return None
        x = at(op, op.lhs)
        if n < 2:
            return x if n else splat(op, 1)
        square = x * x
        return square if n == 2 else square * (x if n == 3 else square)


class KnownPart(Pattern):
    """real(complex(a, b)) -> a, and imag(complex(a, b)) -> b. A real number is its real part."""

    def rewrite(self, op: hlo.RealOp | hlo.ImagOp) -> Replacement:
        is_real = isinstance(op, hlo.RealOp)
        if isinstance(whole := op.operand.owner, hlo.ComplexOp):
            return whole.lhs if is_real else whole.rhs
        if not is_ordinary(op.operand):
            return None
        return op.operand if is_real else splat(op, 0)


class ComplexOfParts(Pattern):
    """complex(real(z), imag(z)) -> z."""

    def rewrite(self, op: hlo.ComplexOp, real: hlo.RealOp) -> Replacement:
        imag, z = op.rhs.owner, real.operand
        is_whole = isinstance(imag, hlo.ImagOp) and imag.operand is z and z.type == op.result.type
        return z if is_whole else None
