"""Roots, the length of a vector, and the remainder."""

from math import inf, nan

from xdsl.dialects import math

from xhlo.dialects.types.elements import F32, S32
from xhlo.lowering.math.floats import (
    bits_of,
    copysign,
    exponent_of,
    floor,
    fma,
    is_infinite,
    is_outside,
    power_of_two,
    round_even,
    scale,
    sqrt,
    unless,
)
from xhlo.lowering.math.formats import format_of
from xhlo.lowering.math.function import Pair, function
from xhlo.lowering.math.fused import exact_fma
from xhlo.lowering.math.polynomials import polynomial
from xhlo.lowering.scalar.values import Scalar, Scalars, where


@function(math.RsqrtOp)
def rsqrt(x: Scalar) -> Scalar:
    return 1 / sqrt(x)


@function(math.CbrtOp)
def cbrt(x: Scalar) -> Scalar:
    size = abs(x)
    third = round_even(exponent_of(size).cast(F32) * (1 / 3)).cast(S32)
    reduced = scale(size, -3 * third)
    root = polynomial("cbrt", reduced)
    # Each of Newton's steps doubles the 15 bits of the first guess.
    for _ in range(x.element.bits // 32):
        square = root * root
        root = fma(fma(square, root, -reduced) / square, -1 / 3, root)
    return where((size > 0) & (size < inf), copysign(root * power_of_two(third, x.element), x), x)


def balancing_powers(x: Scalar, y: Scalar) -> Pair:
    """A power of two near the larger of |x| and |y|, and its inverse. Both are normal."""
    format = format_of(x.element)
    larger = bits_of(abs(x)).maximum(bits_of(abs(y))) & ~format.mantissa_mask
    least, most = format.code(format.least_normal), format.code(1 / format.least_normal)
    code = larger.maximum(least).minimum(most)
    return code.bitcast(x.element), (2 * format.code(1) - code).bitcast(x.element)


def balance(x: Scalar, y: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """x and y over a power of two that makes their squares safe, and its exponent."""
    format, (power, inverse) = format_of(x.element), balancing_powers(x, y)
    exponent = (bits_of(power) >> format.mantissa_bits).cast(S32) - format.bias
    return x * inverse, y * inverse, exponent


@function()
def hypot(x: Scalar, y: Scalar) -> Scalar:
    power, inverse = balancing_powers(x, y)
    a, b = x * inverse, y * inverse
    return where(is_infinite(x) | is_infinite(y), inf, sqrt(fma(a, a, b * b)) * power)


@function()
def magnitude(x: Scalar, y: Scalar) -> Scalar:
    """`hypot` in half the time, where a square seldom overflows or loses bits."""
    format, square = format_of(x.element), fma(x, x, y * y)
    is_rare = is_outside(square, format.least_normal * 2**format.mantissa_bits)
    return unless(is_rare, lambda: hypot(x, y), sqrt(square))


@hypot.fast
@magnitude.fast
def unscaled_hypot(x: Scalar, y: Scalar) -> Scalar:
    return sqrt(fma(x, x, y * y))


def _short_remainder(a: Scalar, b: Scalar) -> Scalar:
    """Exact for positive numbers whose quotient has fewer bits than a mantissa."""
    rest = exact_fma(-floor(a / b), b, a)
    return where(rest < 0, rest + b, rest)


@function(shared=True, rare=True)
def long_remainder(a: Scalar, b: Scalar) -> Scalar:
    """Long division of positive numbers, by nearly a mantissa's bits at each step."""
    format, exponent = format_of(a.element), exponent_of(b)

    def step(state: Scalars) -> Scalars:
        gap = (exponent_of(state[0]) - exponent - (format.mantissa_bits - 2)).maximum(0)
        return [_short_remainder(state[0], scale(scale(b, gap >> 1), gap - (gap >> 1)))]

    start = where((a < inf) & (b > 0), a, nan)
    return a.builder.repeat([start], lambda state: state[0] >= b, step)[0]


@function()
def remainder(x: Scalar, y: Scalar) -> Scalar:
    """The exact remainder with the sign of x, as C's fmod gives it."""
    a, b = abs(x), abs(y)
    usual = where(a < b, a, _short_remainder(a, b))
    is_long = a / b >= 1 / format_of(x.element).epsilon
    return copysign(unless(is_long, lambda: long_remainder(a, b), usual), x)
