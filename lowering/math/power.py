"""Real powers."""

from collections.abc import Callable
from math import inf, nan

from xdsl.dialects import math

from xhlo.lowering.math.exponential import exp, exp_of_extended
from xhlo.lowering.math.floats import floor, has_sign, is_infinite, known_value, sqrt, unless
from xhlo.lowering.math.function import function
from xhlo.lowering.math.logarithm import extended_log, log
from xhlo.lowering.scalar.values import Scalar, where


def _root(x: Scalar) -> Scalar:
    """Unlike sqrt, a power of one half is positive at -0 and at -inf."""
    return where(x.eq(-inf), inf, abs(sqrt(x)))


_SHORTCUTS: dict[float | None, Callable[[Scalar], Scalar]] = {
    -1: lambda x: 1 / x,
    -0.5: lambda x: 1 / _root(x),
    0.5: _root,
    1: lambda x: x,
    1.5: lambda x: abs(x) * _root(x),
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: lambda x: (square := x * x) * square,
}
"""For exponents that are constants. Each has too few roundings to leave the bound of `power`."""


def is_odd(y: Scalar) -> Scalar:
    return floor(y).eq(y) & floor(y * 0.5).ne(y * 0.5)


def _with_edge_cases(x: Scalar, y: Scalar, of_size: Scalar) -> Scalar:
    """x**y as IEEE 754 has it, from exp(y log|x|)."""

    def fix() -> Scalar:
        result = where(has_sign(x) & is_odd(y), -of_size, of_size)
        result = where((x < 0) & (x > -inf) & floor(y).ne(y), nan, result)
        return where(y.eq(0) | x.eq(1) | (x.eq(-1) & is_infinite(y)), 1, result)

    return unless(has_sign(x) | of_size.ne(of_size), fix, of_size)


def _power(x: Scalar, y: Scalar, of_size: Callable[[Scalar], Scalar]) -> Scalar:
    shortcut = _SHORTCUTS.get(known_value(y))
    return shortcut(x) if shortcut else _with_edge_cases(x, y, of_size(abs(x)))


@function(math.PowFOp)
def power(x: Scalar, y: Scalar) -> Scalar:
    return _power(x, y, lambda size: exp_of_extended(extended_log(size) * y))


@power.fast
def short_power(x: Scalar, y: Scalar) -> Scalar:
    return _power(x, y, lambda size: exp(log(size) * y))
