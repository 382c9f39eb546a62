"""Special functions from their series, in the precision of their argument.

Each series is cut where its terms fall below the 64 bits of a `long double`.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from typing import TypeAlias

import numpy as np

from xhlo.reference.meaning import Array

_SHIFT = 12
"""Recurrences add this to an argument, so that an asymptotic series converges far enough."""

_Power: TypeAlias = Callable[[Array, Array], Array]


def _pi(like: Array) -> Array:
    return np.arccos(-np.ones((), like.dtype))


def _either(
    condition: Array, x: Array, then: Callable[[Array], Array], otherwise: Callable[[Array], Array]
) -> Array:
    """`np.where`, but each function sees only its own elements."""
    result = np.empty_like(x)
    for chosen, function in (condition, then), (~condition, otherwise):
        if chosen.any():
            result[chosen] = function(x[chosen])
    return result


@cache
def _bernoulli(n: int) -> Fraction:
    earlier = sum(math.comb(n + 1, k) * _bernoulli(k) for k in range(n))
    return Fraction(-earlier, n + 1) if n else Fraction(1)


def _even_bernoulli(like: Array) -> list[tuple[int, Array]]:
    """Pairs of n and B(n) for the terms of an asymptotic series."""
    numbers = [(n, _bernoulli(n)) for n in range(2, 26, 2)]
    return [(n, np.asarray(b.numerator, like.dtype) / b.denominator) for n, b in numbers]


def _erf_series(x: Array) -> Array:
    total, ratio = np.ones_like(x), 2 * x * x
    for n in range(30, 0, -1):
        total = 1 + total * ratio / (2 * n + 1)
    return total * x * np.exp(-x * x) * (2 / np.sqrt(_pi(x)))


def _erfc_fraction(x: Array) -> Array:
    """Laplace's continued fraction, for x >= 1.5."""
    tail = x
    for n in range(130, 0, -1):
        tail = x + n / 2 / tail
    return np.exp(-x * x) / tail / np.sqrt(_pi(x))


def erf(x: Array) -> Array:
    return _either(abs(x) < 1.5, x, _erf_series, lambda x: np.sign(x) * (1 - erfc(abs(x))))


def erfc(x: Array) -> Array:
    return _either(x < 1.5, x, lambda x: 1 - erf(x), _erfc_fraction)


def erf_inv(y: Array) -> Array:
    """Halley's method, from Winitzki's approximation."""
    size, pi = abs(y), _pi(y)
    log, a = np.log1p(-size) + np.log1p(size), 0.147
    middle = 2 / (pi * a) + log / 2
    x = np.where(size < 0.01, size, np.sqrt(np.sqrt(middle * middle - log / a) - middle))
    for _ in range(3):
        excess = np.where(x < 1.5, -size, 1 - size)
        excess += _either(x < 1.5, x, _erf_series, lambda x: -_erfc_fraction(x))
        step = excess * np.exp(x * x) * np.sqrt(pi) / 2
        x = x - step / (1 + x * step)
    return np.copysign(np.where(size == 1, np.inf, x), y)


def _stirling(x: Array) -> Array:
    is_small = x < _SHIFT
    rising = np.where(is_small, math.prod(x + k for k in range(_SHIFT)), 1)
    x = np.where(is_small, x + _SHIFT, x)
    series = sum(b / (n * (n - 1)) * x ** (1 - n) for n, b in _even_bernoulli(x))
    return (x - 0.5) * (np.log(x) - 1) + (np.log(2 * _pi(x)) - 1) / 2 + series - np.log(rising)


def _lgamma_near_zeros(x: Array) -> Array:
    """The Taylor series at 1 or at 2, where Stirling's would cancel."""
    z, two = x - np.rint(x), np.full(1, 2, x.dtype)
    powers = np.arange(26, 1, -1).astype(x.dtype)
    series = np.polyval(_hurwitz(powers, two) / powers, -z)
    value = z * (digamma(two) + z * series) - np.where(x < 1.5, np.log1p(z), 0)
    return value + 0  # Never -0.


def lgamma(x: Array) -> Array:
    pi, mirrored = _pi(x), np.where(x < 0, 1 - x, x)
    near_zeros = np.minimum(abs(mirrored - 1), abs(mirrored - 2)) < 0.25
    value = _either(near_zeros, mirrored, _lgamma_near_zeros, _stirling)
    reflected = np.log(pi) - np.log(abs(np.sin(pi * (x - np.rint(x))))) - value
    return np.where(np.isinf(x), np.inf, np.where(x < 0, reflected, value))


def digamma(x: Array) -> Array:
    pi, mirrored = _pi(x), np.where(x < 0, 1 - x, x)
    far = mirrored + _SHIFT
    value = np.log(far) - 0.5 / far - sum(b / n * far**-n for n, b in _even_bernoulli(x))
    value = value - sum(1 / (mirrored + k) for k in range(_SHIFT))
    offset = x - np.rint(x)
    pole = np.where(x == 0, -1 / x, np.nan)
    reflected = np.where(offset == 0, pole, value - pi / np.tan(pi * offset))
    return np.where(x <= 0, reflected, value)


def _hurwitz(s: Array, q: Array, power: _Power = np.power) -> Array:
    """The Euler-Maclaurin formula, for q > 0."""
    count = 3 * _SHIFT
    far = q + count
    correction, factor = 0.5, s / far / 2
    for n, b in _even_bernoulli(q):
        correction = correction + b * factor
        factor = factor * (s + n - 1) * (s + n) / ((n + 1) * (n + 2) * far * far)
    # The series diverges only where the first terms leave it no say.
    rest = power(far, 1 - s) / (s - 1) + np.fmax(correction * power(far, -s), 0)
    return rest + sum(power(q + k, -s) for k in reversed(range(count)))


def _zeta(s: Array, q: Array, is_odd: Array, power: _Power = np.power) -> Array:
    """The sum of `power(q + k, -s)` over all k >= 0. As in SciPy, every pole is +inf."""
    value = _hurwitz(s, q, power)
    if not (q <= 0).any():
        return value
    above, below = q - np.floor(q), np.ceil(q) - q
    positive, negative, excess = (_hurwitz(s, start, power) for start in (above, below, 1 - q))
    # Of two sums that overflow, the one that starts nearer to zero wins.
    odd = np.where(positive == negative, positive * (below - above), positive - negative)
    odd = np.where(above == below, excess, np.where(np.isinf(odd), odd, odd + excess))
    even = np.where(np.isinf(negative), negative, positive + (negative - excess))
    mirrored = np.where(s == np.floor(s), np.where(is_odd, odd, even), np.nan)
    return np.where(q <= 0, np.where((q == np.floor(q)) & (s > 1), np.inf, mirrored), value)


def zeta(s: Array, q: Array) -> Array:
    return np.where(s == 1, np.inf, np.where(s < 1, np.nan, _zeta(s, q, s % 2 == 1)))


def polygamma(n: Array, x: Array) -> Array:
    is_even, log_factorial = n % 2 == 0, lgamma(n + 1)
    # In logarithms, since n! may overflow where the powers underflow.
    size = _zeta(n + 1, x, is_even, lambda x, y: np.exp(log_factorial + y * np.log(x)))
    value = np.where(n == 0, digamma(x), np.where(is_even, -size, size))
    return np.where((n >= 0) & (n % 1 == 0), value, np.nan)


def _i1e_series(x: Array) -> Array:
    total, ratio = np.ones_like(x), x * x / 4
    for k in range(50, 0, -1):
        total = 1 + total * ratio / (k * (k + 1))
    return total * np.exp(-x) * x / 2


def _i1e_asymptotic(x: Array) -> Array:
    total = np.ones_like(x)
    for k in range(30, 0, -1):
        total = 1 + total * ((2 * k - 1) ** 2 - 4) / (8 * k) / x
    return total / np.sqrt(2 * _pi(x)) / np.sqrt(x)


def bessel_i1e(x: Array) -> Array:
    size = np.asarray(abs(x))
    return np.copysign(_either(size < 25, size, _i1e_series, _i1e_asymptotic), x)
