"""The sine, the cosine and the tangent."""

from collections.abc import Callable

from xdsl.dialects import math

from xhlo.lowering.math.floats import flip_sign, fma
from xhlo.lowering.math.function import Pair, function, pair_function
from xhlo.lowering.math.polynomials import polynomial
from xhlo.lowering.math.reduction import quarter_turns
from xhlo.lowering.scalar.values import Scalar, where

_NO_TURN = 0.78
"""Just under pi / 4. The reduction leaves a smaller angle as it is."""


def _small_sin(r: Scalar) -> Scalar:
    square = r * r
    return fma(r * square, polynomial("sin", square), r)


def _small_cos(r: Scalar) -> Scalar:
    square = r * r
    return fma(square, polynomial("cos", square), 1)


def _turned(turns: Scalar, sine: Scalar, cosine: Scalar) -> Scalar:
    """The sine of an angle that is some quarter turns further on."""
    return flip_sign(where((turns & 1).eq(0), sine, cosine), turns << turns.element.bits - 2)


def _with_shortcut(x: Scalar, small: Callable[[], Scalar], other: Callable[[], Scalar]) -> Scalar:
    """In scalar code a small angle skips the reduction, which is most of the latency."""
    is_small = (abs(x) < _NO_TURN) & x.ne(0)
    return x.builder.choose(is_small, lambda: [small()], lambda: [other()], hint="shortcut")[0]


def _sin(x: Scalar, quarter_turns_on: int = 0) -> Scalar:
    turns, r = quarter_turns(x)
    return _turned(turns + quarter_turns_on, _small_sin(r), _small_cos(r))


@function(math.SinOp)
def sin(x: Scalar) -> Scalar:
    return _with_shortcut(x, lambda: _small_sin(x), lambda: where(x.eq(0), x, _sin(x)))


@function(math.CosOp)
def cos(x: Scalar) -> Scalar:
    return _with_shortcut(x, lambda: _small_cos(x), lambda: _sin(x, 1))


def sin_and_cos_of_reduced(turns: Scalar, r: Scalar) -> Pair:
    near = _small_sin(r), _small_cos(r)
    return _turned(turns, *near), _turned(turns + 1, *near)


@pair_function()
def sin_and_cos(x: Scalar) -> Pair:
    sine, cosine = sin_and_cos_of_reduced(*quarter_turns(x))
    return where(x.eq(0), x, sine), cosine


@function(math.TanOp)
def tan(x: Scalar) -> Scalar:
    sine, cosine = sin_and_cos(x)
    return sine / cosine
