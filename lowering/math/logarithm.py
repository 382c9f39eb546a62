"""The logarithm, and the inverse hyperbolic functions."""

from fractions import Fraction
from math import inf, nan

from xdsl.dialects import math

from xhlo.dialects.types.elements import S32
from xhlo.lowering.math.constants import LN2
from xhlo.lowering.math.extended import Extended, exact_product, exact_sum, ordered_sum, pieces
from xhlo.lowering.math.floats import bits_of, copysign, fma, is_outside, unless
from xhlo.lowering.math.formats import format_of
from xhlo.lowering.math.function import Pair, function, unless_pair
from xhlo.lowering.math.polynomials import polynomial
from xhlo.lowering.scalar.values import Scalar, where


def _doublings(x: Scalar) -> Pair:
    """How often a normal x must be doubled to lie within a factor of sqrt 2 from 1.

    The count is given as a float, and as the amount to add to the bits of x.
    """
    format = format_of(x.element)
    distance = format.code(2**0.5) - bits_of(x)
    count = (distance >> format.mantissa_bits).cast(S32).cast(x.element)
    return count, distance & ~format.mantissa_mask


def _shifted(x: Scalar, step: Scalar) -> Scalar:
    return (bits_of(x) + step).bitcast(x.element)


def _is_unusual(x: Scalar) -> Scalar:
    """Whether x is anything but a positive normal number."""
    return is_outside(x, format_of(x.element).least_normal)


def _edge_value(x: Scalar) -> Scalar:
    """The logarithm of a number that is not both positive and finite."""
    return where(x.eq(0), -inf, where(x < 0, nan, x))


def _split(x: Scalar) -> Pair:
    """n and f such that x = (1 + f) / 2**n. Where log x is not finite, n is its negative."""
    format = format_of(x.element)

    def of_normal(x: Scalar) -> Pair:
        count, step = _doublings(x)
        return count, _shifted(x, step) - 1

    def of_unusual() -> Pair:
        count, f = of_normal(x * (1 / format.epsilon))
        return where((x > 0) & (x < inf), count + format.mantissa_bits, -_edge_value(x)), f

    return unless_pair(_is_unusual(x), of_unusual, of_normal(x))


def _shortfall(f: Scalar) -> Pair:
    """Two factors of f - log(1 + f), from the series of log(1 + f) = 2 atanh(s)."""
    s = f / (2 + f)
    square = s * s
    return s, fma(-square, polynomial("log", square), f)


def _log(count: Scalar, f: Scalar) -> Scalar:
    s, factor = _shortfall(f)
    return fma(count, -float(LN2), fma(-s, factor, f))


@function(math.LogOp)
def log(x: Scalar) -> Scalar:
    return _log(*_split(x))


@function()
def log2(x: Scalar) -> Scalar:
    count, f = _split(x)
    (s, factor), (high, low) = _shortfall(f), pieces(1 / LN2, x.element, 2)
    return fma(f, high, fma(s * factor, -high, f * low)) - count


@function(math.Log1pOp)
def log1p(x: Scalar) -> Scalar:
    u = 1 + x
    count, step = _doublings(u)
    # 2**count may be subnormal, so it is made from a larger power.
    power = _shifted(x.like(4), step) * 0.25
    return unless(_is_unusual(u), lambda: _edge_value(u), _log(count, fma(x, power, -(1 - power))))


def log_of_extended(x: Extended, doublings: Scalar | None = None) -> Scalar:
    """log(x * 2**doublings), for an x well inside the normal range."""
    count, step = _doublings(x.high)
    f = ordered_sum(_shifted(x.high, step) - 1, x.low * _shifted(x.high.like(1), step))
    s, factor = _shortfall(f.high)
    count = count if doublings is None else count - doublings
    high, low = pieces(LN2, count.element, 2)
    rest = fma(-s, factor, fma(count, -low, fma(-f.low, f.high, f.low)))
    return fma(count, -high, f.high + rest)


def extended_log(x: Scalar) -> Extended:
    """The logarithm with about 10 more bits, from 2s + 2s³/3 + s⁵ P(s²)."""
    count, f = _split(x)
    denominator = ordered_sum(2, f)
    inverse = 1 / denominator.high
    high = f * inverse
    s = Extended(high, fma(-high, denominator.low, fma(-high, denominator.high, f)) * inverse)
    square = exact_product(high, high)
    square = Extended(square.high, fma(high + high, s.low, square.low))
    two_thirds = Extended.constant(Fraction(2, 3), x)
    series = ordered_sum(two_thirds.high, square.high * polynomial("extended_log", square.high))
    cubic = square * s * Extended(series.high, series.low + two_thirds.low)
    whole = Extended.constant(-LN2, x) * count
    first = ordered_sum(whole.high, high + high)
    second = ordered_sum(first.high, cubic.high)
    low = fma(s.low, 2, whole.low + cubic.low) + (first.low + second.low)
    return Extended(where(abs(count) < inf, second.high, -count), low)


def _log_of_root_sum(a: Scalar, sign: int) -> Scalar:
    """log(a + sqrt(a² + sign))."""
    # Beyond this the root is a, and a² might overflow.
    is_large = a > 1 / format_of(a.element).epsilon
    total = (exact_product(a, a) + sign).normalized().sqrt() + a
    total = Extended(where(is_large, a * 0.125, total.high), where(is_large, 0, total.low))
    return where(a < inf, log_of_extended(total, where(is_large, a.like(4), 0)), a)


def _odd(x: Scalar, of_size: Scalar) -> Scalar:
    """An odd function that starts as x + O(x³), from its value at |x|."""
    return where(abs(x) < format_of(x.element).epsilon ** 0.5 / 2, x, copysign(of_size, x))


@function(math.AsinhOp)
def asinh(x: Scalar) -> Scalar:
    return _odd(x, _log_of_root_sum(abs(x), 1))


@function(math.AcoshOp)
def acosh(x: Scalar) -> Scalar:
    return where(x < 1, nan, _log_of_root_sum(x, -1))


@function(math.AtanhOp)
def atanh(x: Scalar) -> Scalar:
    a = abs(x)
    inside = 0.5 * log_of_extended(exact_sum(a, 1) / ordered_sum(1, -a))
    return _odd(x, where(a < 1, inside, where(a.eq(1), a.like(inf), nan)))
