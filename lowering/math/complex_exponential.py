"""The complex exponential and its relatives. Each part of a result is accurate by itself."""

from collections.abc import Sequence
from math import inf, nan

from xhlo.dialects.types.elements import S32
from xhlo.lowering.math.complex_arithmetic import complex_divide
from xhlo.lowering.math.complex_logarithm import complex_log
from xhlo.lowering.math.constants import LN2
from xhlo.lowering.math.exponential import (
    Reduced,
    cosh,
    expm1,
    saturation,
    sinh,
    split_power_of_two,
)
from xhlo.lowering.math.extended import exact_product
from xhlo.lowering.math.floats import (
    clamp,
    copysign,
    fma,
    is_finite,
    is_infinite,
    is_nan,
    power_of_two,
    scale,
)
from xhlo.lowering.math.formats import format_of
from xhlo.lowering.math.function import Pair, mirrored, pair_function, where_pair
from xhlo.lowering.math.polynomials import polynomial
from xhlo.lowering.math.reduction import quarter_turns_of_ln2_times
from xhlo.lowering.math.trigonometric import sin_and_cos, sin_and_cos_of_reduced
from xhlo.lowering.scalar.values import Scalar, where


def _times_exp(x: Scalar, *factors: Scalar, doublings: int = 0) -> list[Scalar]:
    """Each factor, at most 1, times `exp(x) * 2**doublings`, which alone might overflow."""
    format = format_of(x.element)
    reduced = Reduced.of(clamp(x, 2.5 * format.bias * float(LN2)))
    return _grown(factors, reduced.growth(x.like(0)), reduced.k + doublings)


def _grown(factors: Sequence[Scalar], growth: Scalar, doublings: Scalar) -> list[Scalar]:
    """Each factor times `(1 + growth) * 2**doublings`."""
    format, k = format_of(growth.element), where(is_nan(doublings), 0, doublings).cast(S32)
    # Scaling first keeps the bits of a subnormal factor.
    first = k.minimum(format.bias).maximum(format.min_exponent)
    scaled = [factor * power_of_two(first, growth.element) for factor in factors]
    return [copysign(scale(fma(f, growth, f), k - first), f) for f in scaled]


def _keep_zero(y: Scalar, multiple: Scalar) -> Scalar:
    """A multiple of y is zero where y is, even if the other factor is not finite."""
    return where(y.eq(0), y, multiple)


def _with_limits(x: Scalar, y: Scalar, real: Scalar, imag: Scalar) -> Pair:
    """Corrects `exp(x) (cos y + i sin y)` where y is zero or gives no direction, as C does."""
    is_lost = is_infinite(x) & ~is_finite(y)
    limit = where(x < 0, 0, x), where(x < 0, copysign(0, y), nan)
    return where_pair(is_lost, limit, (real, _keep_zero(y, imag)))


def _exp(x: Scalar, y: Scalar) -> Pair:
    imag, real = _times_exp(x, *sin_and_cos(y))
    return _with_limits(x, y, real, imag)


@pair_function()
def complex_exp(x: Scalar, y: Scalar) -> Pair:
    # StableHLO's tests ask for NaN where both parts are infinite.
    return _exp(where(is_infinite(y), nan, x), y)


@pair_function(shared=True, in_double=True)
def complex_exp2(x: Scalar, y: Scalar) -> Pair:
    k, _, rest = split_power_of_two(clamp(x, 2.5 * format_of(x.element).bias))
    direction = sin_and_cos_of_reduced(*quarter_turns_of_ln2_times(y))
    imag, real = _grown(direction, rest * polynomial("exp2", rest), k)
    return _with_limits(x, y, real, imag)


@pair_function(shared=True, in_double=True)
def complex_expm1(x: Scalar, y: Scalar) -> Pair:
    sine, cosine = sin_and_cos(y)
    real, imag = _with_limits(x, y, *_times_exp(x, cosine, sine))
    near = fma(expm1(x), cosine, -sine * (sine / (1 + cosine)))
    return where((abs(x) < 1) & (cosine > 0.5), near, real - 1), imag


@pair_function(shared=True, in_double=True)
def complex_logistic(x: Scalar, y: Scalar) -> Pair:
    """e / (1 + e) for x < 0 and 1 / (1 + e) elsewhere, with e = exp(±z) inside the unit circle."""
    angle = where(x < 0, y, -y)
    sine, cosine = sin_and_cos(angle)
    real, imag = _with_limits(-abs(x), angle, *_times_exp(-abs(x), cosine, sine))
    # Near the poles 1 + e cancels, but the terms of (1 + cos) + expm1 cos do not.
    near_pole = fma(expm1(-abs(x)), cosine, sine * (sine / (1 - cosine)))
    numerator = where_pair(x < 0, (real, imag), (x.like(1), x.like(0)))
    u, v = complex_divide(*numerator, where(real < -0.5, near_pole, 1 + real), imag)
    # The quotient loses the signs of zeros. On the imaginary axis, u is a half at any angle.
    u = where(x.eq(0), 0.5, where(u.eq(0), copysign(0, real), u))
    return u, _keep_zero(y, copysign(v, where(x < 0, imag, -imag)))


@pair_function(shared=True)
def hyperbolic_products(x: Scalar, a: Scalar, b: Scalar) -> Pair:
    """`a sinh x` and `b cosh x`, for factors of at most 1."""
    far_a, far_b = _times_exp(abs(x), a, b, doublings=-1)
    far = far_a * copysign(1, x), far_b
    return where_pair(abs(x) > saturation(x), far, (a * sinh(x), b * cosh(x)))


@pair_function(in_double=True)
def complex_sinh(x: Scalar, y: Scalar) -> Pair:
    sine, cosine = sin_and_cos(y)
    real, imag = hyperbolic_products(x, cosine, sine)
    return where((x.eq(0) | is_infinite(x)) & is_nan(real), x, real), _keep_zero(y, imag)


@pair_function(in_double=True)
def complex_cosh(x: Scalar, y: Scalar) -> Pair:
    imag, real = hyperbolic_products(x, *sin_and_cos(y))
    real = where(is_infinite(x) & is_nan(real), abs(x), real)
    return real, where((x.eq(0) | y.eq(0)) & is_nan(imag), 0, imag)


@pair_function(shared=True, in_double=True)
def complex_tanh(x: Scalar, y: Scalar) -> Pair:
    """(sinh x cosh x + i sin y cos y) / (sinh² x + cos² y)"""
    (sine, cosine), s = sin_and_cos(y), sinh(x)
    square = exact_product(s, s)
    norm = square + exact_product(cosine, cosine)
    near = ((square + 1).sqrt() * s / norm).rounded, (exact_product(sine, cosine) / norm).rounded
    [vanishing] = _times_exp(-2 * abs(x), sine * cosine, doublings=2)
    real, imag = where_pair(abs(x) > saturation(x), (x.like(1), vanishing), near)
    # An angle that is not finite matters least at these two ends.
    real = where(x.eq(0), x, where(is_nan(sine) & ~is_infinite(x), sine, real))
    imag = where(is_nan(sine) & is_infinite(x), 0, imag)
    return copysign(real, x), _keep_zero(y, imag)


complex_sin, complex_tan = mirrored(complex_sinh), mirrored(complex_tanh)


def complex_cos(x: Scalar, y: Scalar) -> Pair:
    return complex_cosh(-y, x)


def _product(a: Scalar, b: Scalar) -> Scalar:
    """Zero if either factor is, whatever the other."""
    return where(a.eq(0) | b.eq(0), copysign(0, a) * copysign(0, b), a * b)


@pair_function(shared=True, in_double=True)
def complex_power(x: Scalar, y: Scalar, u: Scalar, v: Scalar) -> Pair:
    """exp(w log z)"""
    size, angle = complex_log(x, y)
    real = _product(u, size) - _product(v, angle)
    # Where both products overflow, smaller ones tell which wins. No finite logarithm reaches 1024.
    real = where(is_nan(real), 1024 * (u * (size / 1024) - v * (angle / 1024)), real)
    imag = _product(v, size) + _product(u, angle)
    # A magnitude that is out of range needs no angle.
    real = where((abs(real) > 1000) & ~is_finite(imag), real * inf, real)
    return where_pair(x.eq(0) & y.eq(0) & (u > 0), (x.like(0), x.like(0)), _exp(real, imag))
