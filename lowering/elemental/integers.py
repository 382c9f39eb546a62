"""Operations on integers, with XLA's conventions where a machine would trap or leave them open."""

from xdsl.dialects import math

from xhlo.dialects.types.elements import Kind, signed
from xhlo.lowering.math.floats import as_unsigned
from xhlo.lowering.scalar.values import Scalar, Scalars, where


def absolute(n: Scalar) -> Scalar:
    return where(n < 0, -n, n)


def sign(n: Scalar) -> Scalar:
    return where(n < 0, -1, n.minimum(1))


def count_ones(n: Scalar) -> Scalar:
    return n.apply(math.CtPopOp)


def count_leading_zeros(n: Scalar) -> Scalar:
    return n.apply(math.CountLeadingZerosOp)


def _safe_divisor(a: Scalar, b: Scalar) -> Scalar:
    """1 in place of a divisor that would trap. `INT_MIN / -1` thereby wraps as it should."""
    traps = b.eq(0)
    if a.element.kind is Kind.SIGNED:
        traps |= a.eq(a.element.limits[0]) & b.eq(-1)
    return where(traps, 1, b)


def divide(a: Scalar, b: Scalar) -> Scalar:
    return where(b.eq(0), -1, a / _safe_divisor(a, b))


def remainder(a: Scalar, b: Scalar) -> Scalar:
    return where(b.eq(0), a, a % _safe_divisor(a, b))


def power(base: Scalar, exponent: Scalar) -> Scalar:
    """By repeated squaring. A negative exponent gives 0, unless the base is 1 or -1."""

    def step(state: Scalars) -> Scalars:
        product, square, rest = state
        return where((rest & 1).eq(1), product * square, product), square * square, rest >> 1

    rest = where(exponent < 0, exponent & 1, exponent)
    product = base.builder.repeat([base.like(1), base, rest], lambda s: s[2].ne(0), step)[0]
    return where((exponent < 0) & abs(base).ne(1), 0, product)


def shift_left(a: Scalar, count: Scalar) -> Scalar:
    return where(as_unsigned(count) < a.element.bits, a << count, 0)


def shift_right_logical(a: Scalar, count: Scalar) -> Scalar:
    shifted = (as_unsigned(a) >> count).bitcast(a.element)
    return where(as_unsigned(count) < a.element.bits, shifted, 0)


def shift_right_arithmetic(a: Scalar, count: Scalar) -> Scalar:
    bits = a.element.bits
    return (a.bitcast(signed(bits)) >> as_unsigned(count).minimum(bits - 1)).bitcast(a.element)
