"""Evaluates the polynomials that `scripts/fit_polynomials.py` has fitted."""

import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from xhlo.lowering.math.floats import fma
from xhlo.lowering.scalar.values import Scalar

_LONGEST_CHAIN = 7
"""A longer polynomial is split into its even and odd terms, which run side by side."""


class _Fit(TypedDict):
    domain: list[float]
    coefficients: list[float]


@functools.cache
def _fits() -> dict[str, _Fit]:
    return json.loads(Path(__file__).with_name("coefficients.json").read_text())


def domain(name: str, like: Scalar) -> Sequence[float]:
    """The least and the greatest argument for which a polynomial holds."""
    return _fits()[f"{name}.{like.element}"]["domain"]


def horner(coefficients: Sequence[float], x: Scalar) -> Scalar:
    """The polynomial with these coefficients, the constant term first."""
    *lower, leading = coefficients
    return functools.reduce(lambda total, c: fma(total, x, c), reversed(lower), x.like(leading))


def polynomial(name: str, x: Scalar) -> Scalar:
    coefficients = _fits()[f"{name}.{x.element}"]["coefficients"]
    if len(coefficients) <= _LONGEST_CHAIN:
        return horner(coefficients, x)
    # The first terms carry the weight, and so keep Horner's order, which rounds best.
    first, second, *rest = coefficients
    square = x * x
    tail = fma(horner(rest[1::2], square), x, horner(rest[::2], square))
    return fma(fma(tail, x, second), x, first)
