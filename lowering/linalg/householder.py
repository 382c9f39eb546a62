"""Householder reflections, with LAPACK's signs and in its packed form."""

from dataclasses import dataclass
from math import inf

from xhlo.dialects.index import Expr
from xhlo.dialects.types.elements import S32
from xhlo.lowering.linalg.numbers import Number, dividing_by
from xhlo.lowering.linalg.workspace import Matrix, Reals, Workspace
from xhlo.lowering.math.algebraic import balancing_powers
from xhlo.lowering.math.floats import copysign, sqrt
from xhlo.lowering.scalar.builder import Bound
from xhlo.lowering.scalar.values import Scalar, Scalars, where


@dataclass(frozen=True)
class Reflections:
    """Q = H₀H₁⋯, where H_k = I - taus[k] v vᴴ.

    `v` is 0 before the row `k + shift` and 1 in it. The rest of it lies in column k of `a`.
    """

    w: Workspace
    a: Matrix
    taus: Matrix
    shift: int = 0

    def eliminate(self, k: Expr) -> None:
        """Finds the H_k that clears the rest of column k, and applies H_kᴴ to the later columns."""
        w, a, top, m = self.w, self.a, k + self.shift, len(self.a)
        head, rest = a[top, k], w.maximum(top + 1, m, lambda i: a[i, k].largest_part)
        # The column is scaled to about 1, so that no square overflows or vanishes.
        scale, inverse = balancing_powers(head.largest_part, rest)
        alpha, beta = head * inverse, -copysign(_norm(w, a, top, k, inverse), head.real)
        is_needed = Number((rest, *head.parts[1:])).size.ne(0)
        gap = w.number(beta) - alpha
        self.taus[k] = (gap / beta).where(is_needed, w.number(0))
        a[top, k] = w.number(beta * scale).where(is_needed, head)
        factor = dividing_by(gap.where(is_needed, w.number(-1)))(w.number(-1))
        for i in w.steps(top + 1, m):
            a[i, k] = a[i, k] * inverse * factor
        self.reflect(k, a, k + 1, is_adjoint=True)

    def reflect(self, k: Expr, c: Matrix, first: Bound, is_adjoint: bool = False) -> None:
        """Applies H_k to the columns of `c` from the `first` on."""
        w, a, top, m = self.w, self.a, k + self.shift, len(self.a)
        tau = self.taus[k].conjugate() if is_adjoint else self.taus[k]
        is_needed = tau.size.ne(0)
        for j in w.across(first, c.shape[1]):
            along = w.sum(top + 1, m, c[top, j], lambda i: a[i, k].conjugate() * c[i, j])
            along = (tau * along).where(is_needed, w.number(0))
            c[top, j] -= along
            for i in w.steps(top + 1, m):
                c[i, j] -= a[i, k] * along

    def multiply(self, c: Matrix, is_adjoint: bool = False) -> None:
        """Overwrites `c` with Qc, or with Qᴴc."""
        for k in (self.w.steps if is_adjoint else self.w.backwards)(0, len(self.taus)):
            self.reflect(k, c, 0, is_adjoint)

    def columns(self, count: int) -> Matrix:
        """The first columns of Q."""
        q = self.w.copy(self.w.as_numbers(self.w.identity(len(self.a), count)))
        for k in self.w.backwards(0, len(self.taus)):
            self.reflect(k, q, k + self.shift)
        return q


def qr(w: Workspace, a: Matrix) -> Reflections:
    """Overwrites the upper triangle with R, and gives Q."""
    q = Reflections(w, a, w.numbers(min(a.shape)))
    for k in w.steps(0, min(a.shape)):
        q.eliminate(k)
    return q


def pivoted_qr(w: Workspace, a: Matrix, leads: Reals) -> tuple[Reflections, Reals]:
    """As `qr`, but each step takes the longest column. Also gives their order, counted from 1.

    The columns for which `leads` is not 0 go first.
    """
    m, n = a.shape
    q, order = Reflections(w, a, w.numbers(min(m, n))), w.scalars(n, element=S32)
    for j in w.steps(0, n):
        order[j] = w.integer(j + 1)
    leads = w.assign(w.scalars(n, element=S32), leads)
    for k in w.steps(0, min(m, n)):

        def length(j: Expr) -> Scalar:
            largest = w.maximum(k, m, lambda i: a[i, j].largest_part)
            scale, inverse = balancing_powers(largest, largest)
            return where(leads[j].ne(0), inf, _norm(w, a, k, j, inverse) * scale)

        w.bring_up([a.transposed(), order, leads], k, w.argmax(k, n, length))
        q.eliminate(k)
    return q, order


def _norm(w: Workspace, a: Matrix, top: Expr, j: Expr, factor: Scalar) -> Scalar:
    """Of column j from the row `top` on, times a factor."""

    def add(i: Expr, total: Scalars) -> Scalars:
        return [total[0] + (a[i, j] * factor).squared_norm]

    return sqrt(w.fold(top, len(a), [w.real(0)], add)[0])
