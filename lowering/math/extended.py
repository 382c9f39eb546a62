"""Arithmetic with twice the bits of a type."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

from xhlo.dialects.types.elements import Element, Kind, signed, unsigned
from xhlo.lowering.math.floats import fma, sqrt
from xhlo.lowering.scalar.values import Operand, Scalar, where


def multiply_high(a: Scalar, b: Scalar) -> Scalar:
    """The upper half of the product of two integers."""
    bits = a.element.bits
    if bits < 64:
        wide = (signed if a.element.kind is Kind.SIGNED else unsigned)(2 * bits)
        return (a.cast(wide) * b.cast(wide) >> bits).cast(a.element)
    mask = (1 << 32) - 1
    carry = (a & mask) * (b & mask) >> 32 & mask
    first = (a >> 32) * (b & mask) + carry
    second = (a & mask) * (b >> 32) + (first & mask)
    return (a >> 32) * (b >> 32) + (first >> 32) + (second >> 32)


def pieces(value: Fraction, element: Element, count: int) -> list[float]:
    """Floats of one type whose sum is nearest to `value`, the largest first."""
    if not count:
        return []
    first = float(element.dtype.type(float(value)))
    return [first, *pieces(value - Fraction(first), element, count - 1)]


@dataclass(frozen=True)
class Extended:
    """The unrounded sum of a float and a much smaller one."""

    high: Scalar
    low: Scalar

    @staticmethod
    def constant(value: Fraction, like: Scalar) -> Extended:
        return Extended(*map(like.like, pieces(value, like.element, 2)))

    @property
    def rounded(self) -> Scalar:
        return self.high + self.low

    def normalized(self) -> Extended:
        """The same sum, with as much as possible in its high part."""
        return ordered_sum(self.high, self.low)

    def __neg__(self) -> Extended:
        return Extended(-self.high, -self.low)

    def __add__(self, other: Extended | Operand) -> Extended:
        if isinstance(other, Extended):
            total = exact_sum(self.high, other.high)
            return Extended(total.high, total.low + (self.low + other.low))
        total = exact_sum(self.high, other)
        return Extended(total.high, total.low + self.low)

    def __sub__(self, other: Extended) -> Extended:
        return self + -other

    def __mul__(self, other: Extended | Operand) -> Extended:
        if isinstance(other, Extended):
            product = self * other.high
            return Extended(product.high, fma(self.high, other.low, product.low))
        product = exact_product(self.high, other)
        return Extended(product.high, fma(self.low, other, product.low))

    def __truediv__(self, other: Extended) -> Extended:
        inverse = 1 / other.high
        quotient = self.high * inverse
        rest = fma(-quotient, other.high, self.high) + fma(-quotient, other.low, self.low)
        return Extended(quotient, rest * inverse)

    def sqrt(self) -> Extended:
        root = sqrt(self.high)
        rest = fma(-root, root, self.high) + self.low
        return Extended(root, where(root.eq(0), 0, rest / (root + root)))


def exact_sum(a: Scalar, b: Operand) -> Extended:
    total = a + b
    from_b = total - a
    return Extended(total, (a - (total - from_b)) + (b - from_b))


def ordered_sum(large: Operand, small: Scalar) -> Extended:
    """`exact_sum` in half the steps, if the first is zero or has at least the other's exponent."""
    total = large + small
    return Extended(total, small - (total - large))


def exact_product(a: Scalar, b: Operand) -> Extended:
    product = a * b
    return Extended(product, fma(a, b, -product))


def exact_dot(a: Scalar, b: Scalar, c: Scalar, d: Scalar) -> Extended:
    """`a c + b d`"""
    return exact_product(a, c) + exact_product(b, d)
