"""Tells whether a mismatch may be nothing but rounding errors that the module has magnified.

A recurrent network with random weights does that: two right answers drift apart step by step. So
does the reference by itself, once its inputs are off by an ulp. With smaller inputs it settles.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xhlo.dialects.types.elements import BY_DTYPE, Kind
from xhlo.tools.checking.trials import Trial

SHRINKINGS = 4, 16, 64
"""What the floats of a trial are divided by, in turn. Powers of two keep their ties and signs."""

_LEEWAY = 16
"""Rounding in each op may do so many times the harm of an ulp in each input."""


def nudged(trial: Trial) -> Trial:
    """With each float about an ulp larger or smaller."""
    rng = np.random.default_rng(0)
    return _scaled(trial, lambda x: 1 + rng.choice([-1, 1], x.shape) * _epsilon(x))


def shrunk(trial: Trial, divisor: int) -> Trial:
    description = f"{trial.description}, divided by {divisor}"
    return replace(_scaled(trial, lambda _: 1 / divisor), description=description)


def is_like_noise(got: NDArray[Any], want: NDArray[Any], noisy: NDArray[Any]) -> bool:
    """Whether `got` is about as near to `want` as `noisy` is, which came from nudged inputs."""
    return noisy.shape == want.shape and _distance(got, want) <= _LEEWAY * _distance(noisy, want)


def _scaled(trial: Trial, factor: Callable[[NDArray[Any]], Any]) -> Trial:
    """A float of under 16 bits stays as it is, since an ulp is much of it."""

    def scale(x: NDArray[Any]) -> NDArray[Any]:
        is_fine = (element := BY_DTYPE[x.dtype]).kind in Kind.INEXACT and element.bits >= 16
        return np.where(np.isfinite(x), x * factor(x), x).astype(x.dtype) if is_fine else x

    with np.errstate(all="ignore"):
        return replace(trial, arrays=list(map(scale, trial.arrays)))


def _epsilon(x: NDArray[Any]) -> float:
    return float(BY_DTYPE[x.dtype].part.floats.eps)


def _distance(x: NDArray[Any], y: NDArray[Any]) -> float:
    """The largest of any element. A NaN is infinitely far from any number."""
    with np.errstate(all="ignore"):
        differs = (x != y) & ((x == x) | (y == y))
        gaps = np.abs(x[differs].astype(complex) - y[differs].astype(complex))
    return float(np.where(np.isnan(gaps), np.inf, gaps).max(initial=0))
