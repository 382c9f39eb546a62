"""jaxlib's perturbed tridiagonal solve, for the interpreter. LAPACK has no routine for it."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Matrix: TypeAlias = NDArray[Any]


def perturbed_solve(below: Matrix, diagonal: Matrix, above: Matrix, b: Matrix) -> Matrix:
    """The right-hand sides are column-major in memory, so they come and go transposed."""
    x = np.empty_like(b)
    for at in np.ndindex(b.shape[:-2] if b.size else (0,)):
        x[at] = _eliminate(below[at], diagonal[at], above[at], b[at].T.copy()).T
    return x


def _eliminate(below: Matrix, diagonal: Matrix, above: Matrix, x: Matrix) -> Matrix:
    """Elimination with scaled row swaps, in the manner of LAPACK's `lagtf` and `lagts`."""
    n = len(diagonal)
    # Each row holds its three entries from the first column that is not yet eliminated.
    # Outside the band lies -0, which keeps the sign of a zero pivot, and so that of its nudge.
    u: Matrix = np.stack([below, diagonal, above], axis=1)
    u[-1, 2] = 0
    u[0] = u[0, 1], u[0, 2], -0.0
    first, scales = u[0].copy(), np.abs(u).sum(axis=1)
    for i in range(n - 1):
        entry, rival = abs(u[i : i + 2, 0])
        if swaps := rival and not (entry and rival / scales[i + 1] <= entry / scales[i]):
            u[[i, i + 1]], x[[i, i + 1]] = u[[i + 1, i]], x[[i + 1, i]]
        if rival:
            factor = u[i + 1, 0] / u[i, 0]
            u[i + 1] -= factor * u[i]
            x[i + 1] -= factor * x[i]
        u[i + 1] = *u[i + 1, 1:], -0.0
        if swaps:
            scales[i + 1] = np.abs(u[i + 1]).sum()
    # A singular system's result is proportional to the nudge, so it is jaxlib's to the letter.
    nudge = np.finfo(u.dtype).eps * np.abs([first, *u[: max(n - 2, 0)], u[-1]]).max()
    for i in reversed(range(n)):
        solved = x[i + 1 : i + 3]
        x[i] -= u[i, 1 : 1 + len(solved)] @ solved
        x[i] /= _safe_pivot(u[i, 0], np.abs(x[i]).max(), nudge)
    return x


def _safe_pivot(pivot: Any, dividend: Any, nudge: Any) -> Any:
    """`pivot`, moved away from zero only if dividing by it would overflow."""
    tiny = np.finfo(pivot.dtype).tiny
    nudge = np.copysign(max(nudge, tiny), pivot.real)
    while pivot == 0 or abs(pivot) < min(dividend * tiny, 1):
        pivot, nudge = pivot + nudge, 2 * nudge
    return pivot
