"""Fused multiply-adds for the types and the processors that have no instruction for them."""

from xdsl.dialects import math

from xhlo.dialects.types.elements import F32, F64, S64
from xhlo.lowering.math.extended import Extended, exact_sum
from xhlo.lowering.math.floats import bits_of, exponent_of, is_finite, power_of_two, scale
from xhlo.lowering.math.formats import format_of
from xhlo.lowering.math.function import Pair, function
from xhlo.lowering.scalar.values import Scalar, where

_LOW_BITS = 27


def _halves(x: Scalar, rounding: int) -> Pair:
    """Two short floats that add up to x. Rounding the first saves a bit in the second."""
    high = (bits_of(x) + rounding & -1 << _LOW_BITS).bitcast(F64)
    return high, x - high


def _product(a: Scalar, b: Scalar) -> Extended:
    """Dekker's product: the halves multiply exactly."""
    (a_high, a_low), (b_high, b_low) = _halves(a, 1 << _LOW_BITS - 1), _halves(b, 0)
    product = a * b
    lost = a_high * b_high - product + a_low * b_high + a_high * b_low + a_low * b_low
    return Extended(product, lost)


@function(shared=True)
def double_fma(a: Scalar, b: Scalar, c: Scalar) -> Scalar:
    total = _product(a, b) + c
    # A correction of zero would spoil -0, and one that is NaN an infinity.
    return where(abs(total.low) > 0, total.rounded, total.high)


@function(math.FmaOp)
def emulated_fma(a: Scalar, b: Scalar, c: Scalar) -> Scalar:
    """Good enough for formulas: it rounds twice, but the first error is far below the last bit."""
    if a.element is F32:
        return (a.cast(F64) * b.cast(F64) + c.cast(F64)).cast(F32)
    return double_fma(a, b, c)


def _sum_to_odd(a: Scalar, b: Scalar) -> Scalar:
    """An f64 sum whose last bit is set if it is inexact, so that a later rounding is harmless."""
    total = exact_sum(a, b)
    toward_zero = bits_of(total.high) - ((total.low < 0) ^ (total.high < 0)).cast(S64)
    return where(abs(total.low) > 0, (toward_zero | 1).bitcast(F64), total.high)


@function(in_double=True)
def fma_to_odd(a: Scalar, b: Scalar, c: Scalar) -> Scalar:
    """For f64 values that came from a narrower type, and so multiply exactly."""
    return _sum_to_odd(a * b, c)


def _exact_double_fma(a: Scalar, b: Scalar, c: Scalar) -> Scalar:
    """Boldo and Melquiond's method, scaled so that the product is near 1."""
    exponents = [exponent_of(abs(x)) for x in (a, b, c)]
    x, y, z = (scale(value, -e) for value, e in zip((a, b, c), exponents, strict=True))
    exponent = exponents[0] + exponents[1]
    # An addend far below the product only breaks ties. One far above it is the result.
    gap, far = where(c.eq(0), 0, exponents[2] - exponent), 128
    product = _product(x, y)
    head = exact_sum(product.high, z * power_of_two(gap.maximum(-far).minimum(far), F64))
    total = exact_sum(head.high, _sum_to_odd(head.low, product.low))
    result = _scaled_once(total, exponent.maximum(-1400).minimum(1400))
    is_regular = is_finite(a) & is_finite(b) & a.ne(0) & b.ne(0)
    return where(is_regular, where((gap < far) & is_finite(c), result, c), a * b + c)


def _scaled_once(x: Extended, exponent: Scalar) -> Scalar:
    """`x * 2**exponent`. Where the high part ties between two subnormals, the low part decides."""
    format, nearest = format_of(F64), scale(x.high, exponent)
    dropped = x.high - scale(nearest, -exponent)
    step = scale(nearest.like(format.least_normal * format.epsilon), -exponent)
    is_past_tie = abs(dropped + dropped).eq(step) & x.low.ne(0) & (x.low < 0).eq(dropped < 0)
    return where(is_past_tie, scale(x.high + dropped, exponent), nearest)


@function(shared=True)
def exact_fma(a: Scalar, b: Scalar, c: Scalar) -> Scalar:
    """Rounds once. Where the processor has an FMA, that instruction takes this formula's place."""
    return narrow_fma(a, b, c) if a.element is F32 else _exact_double_fma(a, b, c)


def narrow_fma(a: Scalar, b: Scalar, c: Scalar) -> Scalar:
    """Rounds once, for floats of at most 32 bits."""
    return fma_to_odd(a.cast(F64), b.cast(F64), c.cast(F64)).cast(a.element)
