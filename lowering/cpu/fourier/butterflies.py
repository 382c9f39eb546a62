"""Fourier transforms of a few points, as formulas."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xhlo.analysis.fourier import roots
from xhlo.lowering.scalar.values import Operand, Scalar, multiply_add


@dataclass(frozen=True)
class Point:
    """A complex number in two parts, which vectors need not interleave."""

    real: Scalar
    imag: Scalar

    def __add__(self, other: Point) -> Point:
        return Point(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Point) -> Point:
        return Point(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Point) -> Point:
        real = multiply_add(self.real, other.real, -(self.imag * other.imag))
        return Point(real, multiply_add(self.real, other.imag, self.imag * other.real))

    def scaled(self, factor: float) -> Point:
        return Point(self.real * factor, self.imag * factor)

    def conjugate(self) -> Point:
        return Point(self.real, -self.imag)

    def plus_scaled(self, other: Point, factor: Operand) -> Point:
        real = multiply_add(other.real, factor, self.real)
        return Point(real, multiply_add(other.imag, factor, self.imag))

    def exchanged(self) -> Point:
        """Exchanging the parts before and after a transform inverts it, but for the scale."""
        return Point(self.imag, self.real)


def butterfly(x: Sequence[Point]) -> list[Point]:
    """The transform of two, four or an odd number of points."""
    if (radix := len(x)) == 2:
        return [x[0] + x[1], x[0] - x[1]]
    if radix == 4:
        even, odd = butterfly(x[::2]), butterfly(x[1::2])
        first, third = turned(even[1], odd[1])
        return [even[0] + odd[0], first, even[0] - odd[0], third]
    # Opposite points meet equal cosines and opposite sines, and so do opposite results.
    steps = range(1, radix // 2 + 1)
    sums, differences = [x[k] + x[-k] for k in steps], [x[k] - x[-k] for k in steps]
    y = [functools.reduce(Point.__add__, sums, x[0])] * radix
    for q in steps:
        turns: list[complex] = roots(-q * np.array(steps), radix).tolist()
        cosines, sines = [turn.real for turn in turns], [turn.imag for turn in turns]
        odd = _weighted(differences[0].scaled(sines[0]), differences[1:], sines[1:])
        y[q], y[-q] = turned(_weighted(x[0], sums, cosines), odd)
    return y


def turned(a: Point, b: Point) -> tuple[Point, Point]:
    """`a - i * b` and `a + i * b`."""
    return Point(a.real + b.imag, a.imag - b.real), Point(a.real - b.imag, a.imag + b.real)


def _weighted(total: Point, terms: Sequence[Point], weights: Sequence[float]) -> Point:
    for z, w in zip(terms, weights, strict=True):
        total = total.plus_scaled(z, w)
    return total
