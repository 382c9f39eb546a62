"""Complex quotients, roots and signs. A number is given, and returned, as its two parts."""

from math import inf, nan

from xhlo.dialects.types.elements import F32, F64
from xhlo.lowering.math.algebraic import balance, cbrt, hypot
from xhlo.lowering.math.extended import Extended, exact_dot
from xhlo.lowering.math.floats import copysign, fma, is_finite, is_infinite, is_nan, scale, sqrt
from xhlo.lowering.math.formats import format_of
from xhlo.lowering.math.function import Pair, pair_function, unless_pair, where_pair
from xhlo.lowering.math.inverse_trigonometric import atan2
from xhlo.lowering.math.trigonometric import sin_and_cos
from xhlo.lowering.scalar.values import Scalar, where


def _single_quotient(*parts: Scalar) -> Pair:
    """In f64, products of f32 values are exact, and cannot overflow."""
    a, b, c, d = (part.cast(F64) for part in parts)
    inverse = 1 / fma(c, c, d * d)
    return (fma(a, c, b * d) * inverse).cast(F32), (fma(b, c, -a * d) * inverse).cast(F32)


def _double_quotient(a: Scalar, b: Scalar, c: Scalar, d: Scalar) -> Pair:
    (a, b, up), (c, d, down) = balance(a, b), balance(c, d)
    norm = exact_dot(c, d, c, d)

    def part(dividend: Extended) -> Scalar:
        quotient = dividend / norm
        # Adding the low part would spoil a -0.
        return scale(where(quotient.low.eq(0), quotient.high, quotient.rounded), up - down)

    return part(exact_dot(a, b, c, d)), part(exact_dot(b, -a, c, d))


def is_infinity(x: Scalar, y: Scalar) -> Scalar:
    """As in C, one infinite part makes a complex infinity, even beside a NaN."""
    return is_infinite(x) | is_infinite(y)


def direction(part: Scalar) -> Scalar:
    """A part of an infinity, shrunk: ±1 if it is infinite, and else ±0."""
    return copysign(where(is_infinite(part), part.like(1), 0), part)


def _edge_quotient(a: Scalar, b: Scalar, c: Scalar, d: Scalar) -> Pair:
    """C's rules: x / 0 and inf / x are infinities, x / inf is a zero, and all else here is NaN."""
    overflows = is_infinity(a, b) & is_finite(c) & is_finite(d)
    vanishes = is_infinity(c, d) & is_finite(a) & is_finite(b)
    pole = a * copysign(inf, c), b * copysign(inf, c)
    a, b = where_pair(overflows, (direction(a), direction(b)), (a, b))
    c, d = where_pair(vanishes, (direction(c), direction(d)), (c, d))
    real, imag = (
        where(vanishes, copysign(0, part), part * where(overflows, a.like(inf), nan))
        for part in (a * c + b * d, b * c - a * d)
    )
    return where_pair(c.eq(0) & d.eq(0), pole, (real, imag))


@pair_function()
def complex_divide(a: Scalar, b: Scalar, c: Scalar, d: Scalar) -> Pair:
    usual = (_single_quotient if a.element is F32 else _double_quotient)(a, b, c, d)
    failed = is_nan(usual[0]) | is_nan(usual[1])
    return unless_pair(failed, lambda: _edge_quotient(a, b, c, d), usual)


@pair_function(in_double=True)
def complex_sign(x: Scalar, y: Scalar) -> Pair:
    a, b, _ = balance(x, y)
    # One infinite part sets the direction. Two leave it open, and give NaN.
    is_on_axis = is_infinite(x) & is_finite(y) | is_finite(x) & is_infinite(y)
    a, b = where_pair(is_on_axis, (direction(x), direction(y)), (a, b))
    size = hypot(a, b)
    return where(size.eq(0), 0, a / size), where(size.eq(0), 0, b / size)


def _moderated(x: Scalar, y: Scalar, degree: int) -> Pair:
    """A power of two that keeps |z| from overflow and underflow, and that root of its inverse."""
    is_small, step = abs(x) + abs(y) < 1, 2.0 ** (format_of(x.element).mantissa_bits // 2 + 1)
    return where(is_small, step**degree, x.like(2.0**-degree)), where(is_small, 1 / step, x.like(2))


@pair_function(in_double=True)
def complex_sqrt(x: Scalar, y: Scalar) -> Pair:
    factor, inverse_root = _moderated(x, y, 2)
    larger = sqrt((abs(x * factor) + hypot(x * factor, y * factor)) * 0.5) * inverse_root
    smaller = where(larger.eq(0), 0, abs(y) / (larger + larger))
    larger, smaller = where(is_infinite(y), inf, larger), where(is_infinite(y), inf, smaller)
    real, imag = where_pair(x < 0, (smaller, larger), (larger, smaller))
    return real, copysign(imag, y)


@pair_function(in_double=True)
def complex_rsqrt(x: Scalar, y: Scalar) -> Pair:
    zero = x.like(0)
    real, imag = complex_divide(x.like(1), zero, *complex_sqrt(x, y))
    real, imag = where_pair(x.eq(0) & y.eq(0), (x.like(inf), zero), (real, imag))
    return abs(real), copysign(imag, -y)


@pair_function(shared=True, in_double=True)
def complex_cbrt(x: Scalar, y: Scalar) -> Pair:
    factor, inverse_root = _moderated(x, y, 3)
    radius = cbrt(hypot(x * factor, y * factor)) * inverse_root
    sine, cosine = sin_and_cos(atan2(y, x) / 3)
    # The cosine is at least a half, whatever the angle.
    return where(is_infinite(radius), inf, radius * cosine), where(sine.eq(0), sine, radius * sine)
