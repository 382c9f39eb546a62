"""Gaussian elimination in its forms: LU, Cholesky, and triangular solves."""

from xhlo.dialects.types.elements import S32
from xhlo.lowering.linalg.numbers import dividing_by
from xhlo.lowering.linalg.workspace import Matrix, Reals, Workspace
from xhlo.lowering.math.floats import sqrt


def lu(w: Workspace, a: Matrix) -> Reals:
    """Overwrites `a` with L below its diagonal and U, and gives the pivots, counted from 1."""
    m, n = a.shape
    pivots = w.scalars(min(m, n), element=S32)
    for k in w.steps(0, min(m, n)):
        chosen = w.argmax(k, m, lambda i: a[i, k].size)
        pivots[k] = chosen + 1
        w.bring_up([a], k, chosen)
        # Under a pivot of zero there is nothing to eliminate.
        divide = dividing_by(a[k, k].where(a[k, k].size.ne(0), w.number(1)))
        for i in w.steps(k + 1, m):
            a[i, k] = multiplier = divide(a[i, k])
            for j in w.across(k + 1, n):
                a[i, j] -= multiplier * a[k, j]
    return pivots


def cholesky(w: Workspace, a: Matrix) -> None:
    """Overwrites the upper triangle with the U of A = UᴴU. A failure leaves a pivot of 0 or NaN."""
    n = len(a)
    for k in w.steps(0, n):
        root = sqrt(a[k, k].real)
        a[k, k], inverse = w.number(root), 1 / root
        for j in w.across(k + 1, n):
            a[k, j] *= inverse
        for i in w.steps(k + 1, n):
            multiplier = a[k, i].conjugate()
            for j in w.across(i, n):
                a[i, j] -= multiplier * a[k, j]


def substitute(w: Workspace, a: Matrix, x: Matrix, is_lower: bool, is_unit: bool) -> None:
    """Overwrites `x` with A⁻¹x, for a triangular A."""
    n, columns = x.shape
    for i in w.steps(0, n) if is_lower else w.backwards(0, n):
        known = (0, i) if is_lower else (i + 1, n)
        for j in w.across(0, columns):
            rest = w.sum(*known, x[i, j], lambda k: -a[i, k] * x[k, j])
            x[i, j] = rest if is_unit else dividing_by(a[i, i])(rest)
