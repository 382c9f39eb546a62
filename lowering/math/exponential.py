"""The exponential, and the functions that are rational in it."""

from __future__ import annotations

from fractions import Fraction
from typing import NamedTuple

from xdsl.dialects import math

from xhlo.lowering.math.constants import LN2
from xhlo.lowering.math.extended import Extended, pieces
from xhlo.lowering.math.floats import as_unsigned, at_least, at_most, clamp, copysign, fma
from xhlo.lowering.math.formats import format_of
from xhlo.lowering.math.function import function
from xhlo.lowering.math.polynomials import polynomial
from xhlo.lowering.math.reduction import nearest_multiple
from xhlo.lowering.scalar.values import Scalar, where


class Reduced(NamedTuple):
    """x as `k ln 2 + r`, with a whole k and |r| <= ln 2 / 2."""

    k: Scalar
    code: Scalar
    """An integer whose low bits hold k plus twice the exponent's bias."""
    head: Scalar
    """x minus k times the float nearest to ln 2. This is exact."""

    @staticmethod
    def of(x: Scalar) -> Reduced:
        k, code = nearest_multiple(x, LN2, offset=2 * format_of(x.element).bias)
        return Reduced(k, code, fma(k, -float(LN2), x))

    def plus_tail(self, small: Scalar) -> Scalar:
        """Adds what r has beyond its head."""
        return fma(self.k, -pieces(LN2, small.element, 2)[1], small)

    def growth(self, small: Scalar) -> Scalar:
        """expm1(r + small)"""
        tail = self.plus_tail(small)
        r = self.head + tail
        return self.head + fma(r * r, polynomial("exp", r), tail)

    def power(self, extra: int = 0) -> Scalar:
        """2**(k + extra), if that is a normal number."""
        return self._from_exponent(self.code + (extra - format_of(self.k.element).bias))

    def scale(self, y: Scalar, extra: int = 0) -> Scalar:
        """y * 2**(k + extra), in two halves, so that it overflows and underflows as it should."""
        code = as_unsigned(self.code + extra if extra else self.code)
        half = code >> 1
        return y * self._from_exponent(half) * self._from_exponent(code - half)

    def _from_exponent(self, code: Scalar) -> Scalar:
        return (code << format_of(self.k.element).mantissa_bits).bitcast(self.k.element)


def far_out(x: Scalar) -> float:
    """A size at which exp has long overflowed or underflowed, but `Reduced.scale` still works."""
    return 1.25 * format_of(x.element).bias


def saturation(x: Scalar) -> float:
    """A size beyond which exp(-x) vanishes beside 1."""
    return (format_of(x.element).mantissa_bits + 4) * float(LN2)


def _exp_near_zero(r: Scalar) -> Scalar:
    return fma(fma(polynomial("exp", r), r, 1), r, 1)


def _exp(x: Scalar) -> Scalar:
    reduced = Reduced.of(x)
    return reduced.scale(_exp_near_zero(reduced.plus_tail(reduced.head)))


@function(math.ExpOp)
def exp(x: Scalar) -> Scalar:
    return _exp(clamp(x, far_out(x)))


@exp.fast
def short_exp(x: Scalar) -> Scalar:
    # The polynomial is for 2 exp(r), so that one power of two reaches the largest floats.
    bias = format_of(x.element).bias
    reduced = Reduced.of(at_least(at_most(x, (bias + 1.25) * float(LN2)), (1 - bias) * float(LN2)))
    return reduced.power(-1) * fma(polynomial("short_exp", reduced.head), reduced.head, 2)


def split_power_of_two(x: Scalar) -> Reduced:
    """x as `k + head`, for a power of two. Such a head has no tail."""
    k, code = nearest_multiple(x, Fraction(1), offset=2 * format_of(x.element).bias)
    return Reduced(k, code, x - k)


@function()
def exp2(x: Scalar) -> Scalar:
    reduced = split_power_of_two(clamp(x, far_out(x)))
    return reduced.scale(fma(polynomial("exp2", reduced.head), reduced.head, 1))


def exp_of_extended(x: Extended) -> Scalar:
    reduced = Reduced.of(clamp(x.high, far_out(x.high)))
    return reduced.scale(1 + reduced.growth(where(abs(x.high) < far_out(x.high), x.low, 0)))


@function(math.ExpM1Op)
def expm1(x: Scalar) -> Scalar:
    format = format_of(x.element)
    reduced = Reduced.of(at_least(at_most(x, (format.bias + 1.25) * float(LN2)), -saturation(x)))
    r = reduced.plus_tail(reduced.head)
    rest = reduced.plus_tail(r * r * polynomial("expm1", r))
    # Half of the result is computed, since 2**k may overflow where exp(x) does not.
    power = reduced.power(-1)
    half = fma(power, rest, fma(power, reduced.head, power - 0.5))
    return where(abs(x) < format.epsilon / 4, x, half + half)


@function()
def logistic(x: Scalar) -> Scalar:
    # The result is m / (1 + e). As a difference, the quotient's errors count for less.
    e = _exp(at_least(-abs(x), -far_out(x)))
    m = where(x < 0, e, 1)
    return fma(-m, e / (1 + e), m)


@logistic.fast
def short_logistic(x: Scalar) -> Scalar:
    return 1 / (1 + exp(-x))


def _half_expm1_of_double(x: Scalar, series: str) -> Scalar:
    """expm1(2x) / 2, for an x of moderate size. It is e in tanh x = e / (1 + e)."""
    format = format_of(x.element)
    k, code = nearest_multiple(x, LN2 / 2, offset=format.bias)
    power, r = (code << format.mantissa_bits).bitcast(x.element), fma(k, -float(LN2 / 2), x)
    return fma(power, fma(r * r, polynomial(series, r), r), fma(power, 0.5, -0.5))


@function(math.TanhOp)
def tanh(x: Scalar) -> Scalar:
    # e / (1 + e) is both e - e² / (1 + e) and 1 - 1 / (1 + e). In each of these, the quotient's
    # errors count for less while it is the smaller term.
    e = _half_expm1_of_double(at_most(abs(x), saturation(x) / 2), "tanh")
    m = at_most(e, 1)
    return copysign(fma(-m, m / (1 + e), m), x)


@tanh.fast
def short_tanh(x: Scalar) -> Scalar:
    e = _half_expm1_of_double(clamp(x, saturation(x) / 2), "short_tanh")
    return e / (1 + e)


def _hyperbolic(x: Scalar, sign: int) -> Scalar:
    """(exp(|x|) + sign * exp(-|x|)) / 2, from the even and the odd part of exp(r)."""
    format = format_of(x.element)
    reduced = Reduced.of(at_most(abs(x), far_out(x)))
    r = reduced.plus_tail(reduced.head)
    square = r * r
    even = square * polynomial("cosh", square)
    odd = reduced.plus_tail(r * square * polynomial("sinh", square))
    # 4**-k is the weight of the falling exponential beside the rising one.
    falling = where(reduced.k < format.mantissa_bits, 1 / reduced.power(), 0)
    weight = sign * falling * falling
    a, b = 1 + weight, 1 - weight
    rest = fma(a, even, fma(b, odd, weight - (a - 1)))
    return reduced.scale(a + fma(b, reduced.head, rest), -1)


@function(math.SinhOp)
def sinh(x: Scalar) -> Scalar:
    return copysign(_hyperbolic(x, -1), x)


@function(math.CoshOp)
def cosh(x: Scalar) -> Scalar:
    return _hyperbolic(x, 1)
