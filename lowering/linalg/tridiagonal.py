"""Tridiagonal solves: elimination with row swaps, which gives U a third diagonal."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import TypeAlias

from xhlo.dialects.index import Expr
from xhlo.lowering.linalg.numbers import Number, dividing_by
from xhlo.lowering.linalg.workspace import Matrix, Workspace
from xhlo.lowering.math.floats import at_most, copysign
from xhlo.lowering.math.formats import format_of
from xhlo.lowering.scalar.values import Scalar, Scalars, where

Row: TypeAlias = Sequence[Number]
"""Three entries, from the first column that is not yet eliminated."""


class System:
    """Row k of U is `(d[k], e[k], f[k + 1])` from the diagonal on, as gtsv gives it."""

    def __init__(
        self, w: Workspace, below: Matrix, diagonal: Matrix, above: Matrix, b: Matrix
    ) -> None:
        self.w, self.given, (n, columns) = w, (below, diagonal, above), b.shape
        self.d, self.e, self.f = w.numbers(n), w.numbers(n), w.numbers(n + 1)
        self.x = w.assign(w.numbers(n + 2, columns), b).corner(n, columns)
        # Outside the band lies -0, which keeps the sign of a zero pivot, and so that of its nudge.
        self.outside = w.number(-0.0)
        self.d[0], self.e[0] = diagonal[0], above[0] if n > 1 else w.number(0)
        self.f[0], self.f[n] = below[0], self.outside
        for j in w.across(0, columns):
            self.x[n, j] = self.x[n + 1, j] = w.number(0)

    def row(self, k: Expr | int) -> Row:
        return self.d[k], self.e[k], self.f[k + 1]

    def eliminate(self, prefers_lower: Callable[[Row, Row], Scalar]) -> None:
        w, d, e, f, x, (below, diagonal, above) = self.w, self.d, self.e, self.f, self.x, self.given
        n, columns = x.shape
        for k in w.steps(0, n - 1):
            last = above[k + 1].where(w.integer(k) < n - 2, w.number(0))
            upper, lower = (d[k], e[k], self.outside), (below[k + 1], diagonal[k + 1], last)
            swaps = prefers_lower(upper, lower)
            pivot = [y.where(swaps, z) for y, z in zip(lower, upper, strict=True)]
            other = [y.where(swaps, z) for y, z in zip(upper, lower, strict=True)]
            multiplier = dividing_by(pivot[0])(other[0]).where(lower[0].size.ne(0), w.number(0))
            d[k], e[k], f[k + 1] = pivot
            d[k + 1], e[k + 1] = other[1] - multiplier * pivot[1], other[2] - multiplier * pivot[2]
            for j in w.across(0, columns):
                y, z = x[k + 1, j].where(swaps, x[k, j]), x[k, j].where(swaps, x[k + 1, j])
                x[k, j], x[k + 1, j] = y, z - multiplier * y

    def substitute(self, pivot: Callable[[Expr], Number]) -> None:
        w, x, (n, columns) = self.w, self.x, self.x.shape
        for k in w.backwards(0, n):
            for j in w.across(0, columns):
                x[k, j] = x[k, j] - self.f[k + 1] * x[k + 2, j] - self.e[k] * x[k + 1, j]
            divide = dividing_by(pivot(k))
            for j in w.across(0, columns):
                x[k, j] = divide(x[k, j])

    def solve(self) -> None:
        self.eliminate(lambda upper, lower: upper[0].size < lower[0].size)
        self.substitute(lambda k: self.d[k])

    def solve_perturbed(self) -> None:
        """For inverse iteration, in the manner of LAPACK's `lagtf` and `lagts`.

        Pivots are compared beside their rows, and moved from zero if a quotient would overflow.
        """
        w, (n, columns), format = self.w, self.x.shape, format_of(self.w.element.part)
        first_row, tiny = _largest(self.row(0)[:2]), format.least_normal
        # The size of the upper row, or -1 if that has to be measured afresh.
        known = w.variable(w.real(-1))

        def prefers_lower(upper: Row, lower: Row) -> Scalar:
            entry, rival = abs(upper[0]), abs(lower[0])
            size = where(known.value < 0, _total(upper), known.value)
            holds = entry.ne(0) & (rival / _total(lower) <= entry / size)
            known.set(where(swaps := rival.ne(0) & ~holds, -1, _total(lower)))
            return swaps

        self.eliminate(prefers_lower)
        # A singular system's result is proportional to the nudge, so it is jaxlib's to the letter.
        rest = w.maximum(0, n - 2, lambda k: _largest(self.row(k))).maximum(abs(self.d[n - 1]))
        nudge = (first_row.maximum(rest) * format.epsilon).maximum(tiny)

        def safe_pivot(k: Expr) -> Number:
            least = at_most(w.maximum(0, columns, lambda j: abs(self.x[k, j])) * tiny, 1)

            def is_too_small(state: Scalars) -> Scalar:
                size = abs(Number((*state[1:],)))
                return size.eq(0) | (size < least)

            def move(state: Scalars) -> Scalars:
                return 2 * state[0], state[1] + state[0], *state[2:]

            first = copysign(nudge, self.d[k].real), *self.d[k].parts
            return Number((*w.kernel.repeat(first, is_too_small, move)[1:],))

        self.substitute(safe_pivot)


def _total(row: Row) -> Scalar:
    return reduce(Scalar.__add__, map(abs, row))


def _largest(row: Row) -> Scalar:
    return reduce(Scalar.maximum, map(abs, row))
