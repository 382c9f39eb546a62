"""Householder reflections, with LAPACK's signs and in its packed form."""

from dataclasses import dataclass

from xhlo.dialects.index import Expr
from xhlo.lowering.linalg.numbers import Number, dividing_by
from xhlo.lowering.linalg.workspace import Matrix, Workspace
from xhlo.lowering.math.algebraic import balancing_powers
from xhlo.lowering.math.floats import copysign, sqrt
from xhlo.lowering.scalar.builder import Bound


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
        squares = w.sum(
            top, m, Number((w.real(0),)), lambda i: Number(((a[i, k] * inverse).squared_norm,))
        )
        alpha, beta = head * inverse, -copysign(sqrt(squares.real), head.real)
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
