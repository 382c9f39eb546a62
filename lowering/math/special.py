"""The gamma function's family, and a Bessel function. All are computed in f64."""

import functools
from fractions import Fraction
from math import comb, e, factorial, inf, nan

from xhlo.dialects.index import Expr
from xhlo.lowering.math.constants import PI
from xhlo.lowering.math.exponential import exp
from xhlo.lowering.math.floats import ceil, copysign, floor, fma, round_even, sqrt, unless
from xhlo.lowering.math.formats import format_of
from xhlo.lowering.math.function import Pair, function, where_pair
from xhlo.lowering.math.logarithm import log
from xhlo.lowering.math.polynomials import polynomial
from xhlo.lowering.math.power import is_odd, power
from xhlo.lowering.math.trigonometric import sin, tan
from xhlo.lowering.scalar.values import Scalar, Scalars, where

_LARGE = 8
"""From here on, asymptotic forms hold."""

_DIGAMMA_ROOT = Fraction("0.46163214496836234126265954232572132846819620400645")
"""Where digamma(1 + t) is zero."""

_ZETA_TERMS = 12
"""How many terms of zeta's series are added, and how many of the correction for the rest."""


def _lgamma_of_positive(x: Scalar) -> Scalar:
    # Gamma(n + t) is Gamma(2 + t) times or over the factors between them.
    n = round_even(x)
    t = x - n
    product = where(n < 2, where(n < 1, fma(x, x, x), x), 1)
    for k in range(2, _LARGE):
        product = where(n > k, product * (t + k), product)
    logarithm = log(where(x < _LARGE, product, x))
    small = fma(t, polynomial("lgamma", t), where(n < 2, -logarithm, logarithm))
    stirling = fma(x - 0.5, logarithm - 1, polynomial("stirling", 1 / x))
    return where(x < _LARGE, small, stirling)


@function(shared=True, in_double=True)
def lgamma(x: Scalar) -> Scalar:
    is_mirrored = x < -format_of(x.element).epsilon
    value = _lgamma_of_positive(where(is_mirrored, 1 - x, abs(x)))

    def mirrored() -> Scalar:
        offset = x - round_even(x)
        return where(offset.eq(0), inf, -log(abs(sin(float(PI) * offset)) / float(PI)) - value)

    return where(abs(x).eq(inf), inf, unless(is_mirrored, mirrored, value))


def _digamma_of_positive(x: Scalar) -> Scalar:
    n = floor(x)
    t, root = x - n, float(_DIGAMMA_ROOT)
    steps = where(n < 1, -1 / x, 0)
    for k in reversed(range(1, _LARGE - 1)):
        steps = where(n > k, steps + 1 / (t + k), steps)
    distance = t - root - float(_DIGAMMA_ROOT - Fraction(root))
    small = fma(distance, polynomial("digamma", t - 0.5), steps)
    return where(x < _LARGE, small, log(x) + polynomial("digamma_tail", 1 / x))


@function(shared=True, in_double=True)
def digamma(x: Scalar) -> Scalar:
    value = _digamma_of_positive(where(x <= 0, 1 - x, x))

    def mirrored() -> Scalar:
        offset = x - round_even(x)
        # Only at zero does a sign tell from which side a pole is reached.
        pole = where(x.eq(0), -1 / x, nan)
        return where(offset.eq(0), pole, value - float(PI) / tan(float(PI) * offset))

    return unless(x <= 0, mirrored, value)


@functools.cache
def _bernoulli(n: int) -> Fraction:
    earlier = sum(comb(n + 1, k) * _bernoulli(k) for k in range(n))
    return Fraction(-earlier, n + 1) if n else Fraction(1)


@function(shared=True)
def hurwitz_zeta(s: Scalar, q: Scalar, unit: Scalar, weight: Scalar) -> Scalar:
    """The sum of `weight * ((q + k) / unit)**-s`, for q > 0, after Euler and Maclaurin."""
    # A power may be out of range where its product with the weight is not. Its root never is.
    is_split = weight.ne(1)

    def term(x: Scalar, exponent: Scalar, weight: Scalar) -> Scalar:
        factor = power(x / unit, -where(is_split, 0.5 * exponent, exponent))
        return factor * weight * where(is_split, factor, 1)

    far = q + _ZETA_TERMS
    series, inverse = s.like(0), 1 / far
    for n in range(2 * _ZETA_TERMS, 0, -2):
        growth = (s + (n - 1)) * inverse * ((s + n) * inverse)
        series = fma(series, growth, float(_bernoulli(n) / factorial(n)))
    correction = term(far, s, weight) * fma(series, s * inverse, 0.5)
    # The series diverges only where the first terms leave it no say.
    rest = term(far, s - 1, weight * unit / (s - 1)) + where(correction > 0, correction, 0)

    def add_term(step: Expr, total: Scalars) -> Scalars:
        k = s.builder.integer(_ZETA_TERMS - 1 - step).cast(s.element)
        return [total[0] + term(q + k, s, weight)]

    return s.builder.fold(_ZETA_TERMS, [rest], add_term)[0]


def _zeta(s: Scalar, q: Scalar, unit: Scalar, weight: Scalar, is_odd_power: Scalar) -> Scalar:
    """The same sum for any q. As in SciPy, every pole is +inf."""

    def from_(start: Scalar) -> Scalar:
        return hurwitz_zeta(s, start, unit, weight)

    above, below = q - floor(q), ceil(q) - q
    positive = from_(where(q <= 0, above, q))

    def with_negative_terms() -> Scalar:
        # The negative terms are those from `below` on, less those from 1 - q on.
        negative, excess = from_(below), from_(1 - q)
        # Of two sums that overflow, the one that starts nearer to zero wins.
        odd = where(positive.eq(negative), positive * (below - above), positive - negative)
        odd = where(above.eq(below), excess, where(abs(odd) < inf, odd + excess, odd))
        even = where(negative < inf, positive + (negative - excess), negative)
        total = where(floor(s).eq(s), where(is_odd_power, odd, even), nan)
        return where(floor(q).eq(q) & (s > 1), inf, total)

    return unless(q <= 0, with_negative_terms, positive)


@function(in_double=True)
def zeta(s: Scalar, q: Scalar) -> Scalar:
    """The sum of (q + k)**-s over all k >= 0."""
    return where(s.eq(1), inf, where(s < 1, nan, _zeta(s, q, s.like(1), s.like(1), is_odd(s))))


def _factorial(n: Scalar) -> Pair:
    """n! as `weight * unit**(n + 1)`: a unit and a weight, neither of which overflows."""
    is_large, unit = n > 100, (n + 1) / e
    start = [where(is_large, 0, n), n.like(1)]
    _, product = n.builder.repeat(start, lambda s: s[0] > 1, lambda s: [s[0] - 1, s[0] * s[1]])
    stirling = exp(polynomial("stirling", 1 / (n + 1))) / sqrt(unit)
    return where_pair(is_large, (unit, stirling), (n.like(1), product))


@function(in_double=True)
def polygamma(n: Scalar, x: Scalar) -> Scalar:
    """(-1)**(n + 1) n! zeta(n + 1, x)"""
    size = _zeta(n + 1, x, *_factorial(n), ~is_odd(n))
    value = where(n.eq(0), digamma(x), where(is_odd(n), size, -size))
    return where((n >= 0) & (n < inf) & floor(n).eq(n), value, nan)


@function(in_double=True)
def bessel_i1e(x: Scalar) -> Scalar:
    a = abs(x)
    near = a * polynomial("bessel_i1", a * a) * exp(-a)
    far = polynomial("bessel_i1_tail", 1 / a - 0.5 / _LARGE) / sqrt(a)
    return copysign(where(a < _LARGE, near, far), x)
