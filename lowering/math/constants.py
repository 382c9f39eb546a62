"""Mathematical constants, as fractions with more bits than any formula needs."""

from fractions import Fraction

_BITS = 1400


def _series(n: int, sign: int) -> Fraction:
    """atanh(1 / n) for a sign of 1, and atan(1 / n) for -1."""
    total, power, k = 0, (1 << _BITS) // n, 0
    while power:
        total += sign**k * (power // (2 * k + 1))
        power, k = power // (n * n), k + 1
    return Fraction(total, 1 << _BITS)


LN2 = 2 * _series(3, 1)
PI = 16 * _series(5, -1) - 4 * _series(239, -1)
