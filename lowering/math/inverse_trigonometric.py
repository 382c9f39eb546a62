"""The angles whose sine, cosine or tangent is given."""

from fractions import Fraction

from xdsl.dialects import math

from xhlo.lowering.math.constants import PI
from xhlo.lowering.math.floats import bits_of, copysign, flip_sign, fma, has_sign, sqrt
from xhlo.lowering.math.function import Pair, function
from xhlo.lowering.math.polynomials import polynomial
from xhlo.lowering.scalar.values import Scalar, where


def _angle(quarter_turns: Scalar, head: Scalar, tail: Scalar) -> Scalar:
    """`quarter_turns * pi / 2 + head + tail`, summed so that little is lost where they cancel."""
    # A short first piece of pi / 2 leaves its sum with the head exact.
    high, low = 1.5, float(PI / 2 - Fraction(1.5))
    return fma(quarter_turns, high, head) + fma(quarter_turns, low, tail)


def _atan(quarter_turns: Scalar, t: Scalar) -> Scalar:
    """`quarter_turns * pi / 2 + atan(t)`, for |t| <= 1."""
    square = t * t
    return _angle(quarter_turns, t, t * square * polynomial("atan", square))


@function(math.AtanOp)
def atan(x: Scalar) -> Scalar:
    is_steep = abs(x) > 1
    t = where(is_steep, -1 / abs(x), abs(x))
    return copysign(_atan(where(is_steep, x.like(1), 0), t), x)


@function(math.Atan2Op)
def atan2(y: Scalar, x: Scalar) -> Scalar:
    rise, run = abs(y), abs(x)
    is_steep = rise > run
    t = where(is_steep, -run, rise) / where(is_steep, rise, run)
    # Two zeros or two infinities have no quotient.
    t = where(rise.eq(run), where(run.eq(0), 0, x.like(1)), t)
    quarter_turns = where(is_steep, 1, where(has_sign(x), x.like(2), 0))
    return copysign(_atan(quarter_turns, flip_sign(t, bits_of(x))), y)


def _asin_parts(x: Scalar) -> Pair:
    """Two terms that add up to asin|x| for |x| <= 1/2, and to -acos|x| beyond."""
    is_small = abs(x) <= 0.5
    square = where(is_small, x * x, fma(abs(x), -0.5, 0.5))
    head = where(is_small, abs(x), -2 * sqrt(square))
    return head, head * square * polynomial("asin", square)


@function(math.AsinOp)
def asin(x: Scalar) -> Scalar:
    return copysign(_angle(where(abs(x) <= 0.5, 0, x.like(1)), *_asin_parts(x)), x)


@function(math.AcosOp)
def acos(x: Scalar) -> Scalar:
    quarter_turns = where(abs(x) <= 0.5, 1, where(x < 0, x.like(2), 0))
    return _angle(quarter_turns, *(flip_sign(part, ~bits_of(x)) for part in _asin_parts(x)))
