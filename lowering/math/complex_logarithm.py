"""The complex logarithm and the inverse functions. The sign of a zero picks the side of a cut."""

from math import inf

from xhlo.lowering.math.algebraic import balance
from xhlo.lowering.math.complex_arithmetic import (
    complex_divide,
    complex_sqrt,
    direction,
    is_infinity,
)
from xhlo.lowering.math.constants import LN2, PI
from xhlo.lowering.math.extended import Extended, exact_dot, exact_product, exact_sum
from xhlo.lowering.math.floats import copysign, fma, is_infinite, is_nan, round_even, scale, sqrt
from xhlo.lowering.math.formats import format_of
from xhlo.lowering.math.function import Pair, function, mirrored, pair_function, where_pair
from xhlo.lowering.math.inverse_trigonometric import atan2
from xhlo.lowering.math.logarithm import asinh, log, log1p, log2, log_of_extended
from xhlo.lowering.scalar.values import Scalar, where


@function(shared=True)
def log_of_size(x: Scalar, x_low: Scalar, y: Scalar) -> Scalar:
    """log|x + x_low + iy|"""
    a, b, exponent = balance(x, y)
    real = Extended(a, scale(x_low, -exponent))
    norm = (real * real + exact_product(b, b)).normalized()
    usual = 0.5 * log_of_extended(norm, (exponent + exponent).cast(x.element))
    edge = where(is_infinity(x, y), inf, where(norm.high.eq(0), -inf, x + y))
    return where(norm.high > 0, usual, edge)


@pair_function(in_double=True)
def complex_log(x: Scalar, y: Scalar) -> Pair:
    return log_of_size(x, x.like(0), y), atan2(y, x)


@pair_function(in_double=True)
def complex_log2(x: Scalar, y: Scalar) -> Pair:
    size, angle = (part * float(1 / LN2) for part in complex_log(x, y))
    # On the axes, powers of two give whole numbers.
    return where(x.eq(0) | y.eq(0), log2(abs(x + y)), size), angle


@pair_function(in_double=True)
def complex_log1p(x: Scalar, y: Scalar) -> Pair:
    shifted = exact_sum(x, 1)
    excess = (exact_product(y, y) + (x + x) + exact_product(x, x)).normalized()
    near, far = 0.5 * log_of_extended(excess + 1), log_of_size(shifted.high, shifted.low, y)
    near = where(x.eq(0) & y.eq(0), x, near)
    return where(abs(x) + abs(y) < 0.5, near, far), atan2(y, shifted.high)


def _is_far(x: Scalar, y: Scalar) -> Scalar:
    """Whether z is so large that 1 counts for nothing beside it."""
    limit = 1 / format_of(x.element).epsilon
    return (abs(x) > limit) | (abs(y) > limit)


def _is_at_branch_point(x: Scalar, y: Scalar) -> Scalar:
    """Whether z is so near to 1 that the square of the distance is of no use."""
    return x.eq(1) & (y < format_of(x.element).epsilon ** 2)


@pair_function(shared=True)
def elliptic_coordinates(x: Scalar, y: Scalar) -> Pair:
    """For x, y >= 0: the leg c in asin z = atan2(x, c) + iv, and v.

    With the mean distance A from z to 1 and -1, c = sqrt(A² - x²) and v = asinh sqrt(A² - 1).
    After Hull, Fairgrieve and Tang, A - max(x, 1) is found as y² w, where nothing cancels.
    """
    square, is_inside = exact_product(y, y), x < 1
    left = exact_sum(x, 1)
    right = exact_sum(where(is_inside, -x, x), where(is_inside, 1, x.like(-1)))
    half = Extended(x.like(0.5), x.like(0))
    left_share, right_share = (half / ((d * d + square).sqrt() + d) for d in (left, right))
    w = left_share + right_share
    excess = w * square
    mean = excess + where(is_inside, 1, x)

    def leg(total: Extended, is_short: Scalar) -> Scalar:
        short, long = (w * total).sqrt().rounded * y, ((excess + right) * total).sqrt().rounded
        return where(_is_at_branch_point(x, y), sqrt(y), where(is_short, short, long))

    near = leg(mean + x, ~is_inside), asinh(leg(mean + 1, is_inside))
    return where_pair(_is_far(x, y), (y, log_of_size(x, x.like(0), y) + float(LN2)), near)


@pair_function(in_double=True)
def complex_asin(x: Scalar, y: Scalar) -> Pair:
    leg, size = elliptic_coordinates(abs(x), abs(y))
    return where(x.eq(0), x, atan2(x, leg)), copysign(size, y)


@pair_function(in_double=True)
def complex_acos(x: Scalar, y: Scalar) -> Pair:
    leg, size = elliptic_coordinates(abs(x), abs(y))
    return where(x.eq(0), float(PI / 2), atan2(leg, x)), copysign(size, -y)


complex_asinh = mirrored(complex_asin)


def complex_acosh(x: Scalar, y: Scalar) -> Pair:
    angle, size = complex_acos(x, y)
    return abs(size), copysign(angle, y)


@pair_function(shared=True, in_double=True)
def complex_atanh(x: Scalar, y: Scalar) -> Pair:
    """log1p(4x / |1 - z|²) / 4 + i atan2(2y, 1 - |z|²) / 2"""
    a, b = abs(x), abs(y)
    gap, square = exact_sum(-a, 1), exact_product(b, b)
    ratio = (Extended(4 * a, a.like(0)) / (gap * gap + square)).normalized()
    real = 0.25 * log_of_extended(ratio + 1)
    real = where(_is_at_branch_point(a, b), 0.5 * (float(LN2) - log(b)), real)
    imag = 0.5 * atan2(b + b, (gap * exact_sum(a, 1) - square).rounded)
    inverse, _ = complex_divide(a.like(1), a.like(0), a, b)
    far = inverse, where(is_nan(b), b, float(PI / 2))
    real, imag = where_pair(_is_far(a, b) & ~is_nan(a) | is_infinite(b), far, (real, imag))
    return copysign(where(a.eq(0), a, real), x), copysign(imag, y)


complex_atan = mirrored(complex_atanh)


@pair_function(shared=True, in_double=True)
def complex_atan2(a: Scalar, b: Scalar, c: Scalar, d: Scalar) -> Pair:
    """-i log((x + iy) / sqrt(x² + y²)), for y = a + ib and x = c + id.

    But for a multiple of pi, that is -i log((x + iy) / (x - iy)) / 2, which cancels less.
    """
    # At infinity only the direction counts, but finite parts still pick the side of the root's cut.
    is_far, side = is_infinity(a, b) | is_infinity(c, d), a * b + c * d
    a, b, c, d = (where(is_far & ~is_nan(part), direction(part), part) for part in (a, b, c, d))
    is_real, of_reals = b.eq(0) & d.eq(0), (atan2(a, c), b)
    _, _, exponent = balance(abs(a).maximum(abs(b)), abs(c).maximum(abs(d)))
    a, b, c, d = (scale(part, -exponent) for part in (a, b, c, d))
    p, q, r, s = c - b, d + a, c + b, d - a
    height = 2 * exact_dot(c, a, d, b).rounded
    height = where(height.eq(0), where(side < 0, -0.0, a.like(0)), height)
    size, rough = complex_log(*complex_divide(p, q, *complex_sqrt(fma(p, r, -q * s), height)))
    rise = 2 * exact_dot(a, b, c, d).rounded
    half = 0.5 * atan2(rise, (exact_dot(c, d, c, d) - exact_dot(a, b, a, b)).rounded)
    excess = 4 * exact_dot(a, -b, d, c).rounded / fma(p, p, q * q).minimum(fma(r, r, s * s))
    real = fma(round_even((rough - half) / float(PI)), float(PI), half)
    imag = -where(abs(size) < 1, 0.25 * copysign(log1p(abs(excess)), excess), size)
    real, imag = where_pair(p.eq(0) & q.eq(0), (copysign(0, a), a.like(inf)), (real, imag))
    real, imag = where_pair(r.eq(0) & s.eq(0), (copysign(0, a), a.like(-inf)), (real, imag))
    return where_pair(is_real, of_reals, (real, imag))
