"""Gaussian elimination in its forms: LU, Cholesky, and triangular and tridiagonal solves."""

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
    for k in w.steps(0, n) if is_lower else w.backwards(0, n):
        if not is_unit:
            divide = dividing_by(a[k, k])
            for j in w.across(0, columns):
                x[k, j] = divide(x[k, j])
        for i in w.steps(k + 1, n) if is_lower else w.steps(0, k):
            multiplier = a[i, k]
            for j in w.across(0, columns):
                x[i, j] -= multiplier * x[k, j]


def solve_tridiagonal(
    w: Workspace, below: Matrix, diagonal: Matrix, above: Matrix, b: Matrix
) -> list[Matrix]:
    """Elimination with row swaps. Gives the three diagonals of U and the solution, as gtsv does."""
    n, columns = b.shape
    zero = w.number(0)
    d, e, f, x = w.numbers(n), w.numbers(n), w.numbers(n + 1), w.numbers(n + 2, columns)
    w.assign(x, b)
    # Row k is (d[k], e[k], f[k + 1]) from the diagonal on.
    d[0], e[0], f[0] = diagonal[0], above[0] if n > 1 else zero, below[0]
    for k in w.steps(0, n - 1):
        last = above[k + 1].where(w.integer(k) < n - 2, zero)
        upper, lower = (d[k], e[k], zero), (below[k + 1], diagonal[k + 1], last)
        swaps = upper[0].size < lower[0].size
        pivot = [y.where(swaps, z) for y, z in zip(lower, upper, strict=True)]
        other = [y.where(swaps, z) for y, z in zip(upper, lower, strict=True)]
        multiplier = dividing_by(pivot[0])(other[0])
        d[k], e[k], f[k + 1] = pivot
        d[k + 1], e[k + 1] = other[1] - multiplier * pivot[1], other[2] - multiplier * pivot[2]
        for j in w.across(0, columns):
            y, z = x[k + 1, j].where(swaps, x[k, j]), x[k, j].where(swaps, x[k + 1, j])
            x[k, j], x[k + 1, j] = y, z - multiplier * y
    f[n] = zero
    for j in w.across(0, columns):
        x[n, j] = x[n + 1, j] = zero
    for k in w.backwards(0, n):
        divide = dividing_by(d[k])
        for j in w.across(0, columns):
            x[k, j] = divide(x[k, j] - f[k + 1] * x[k + 2, j] - e[k] * x[k + 1, j])
    return [f.corner(n), d, e, x.corner(n, columns)]
