"""What the QR iterations for eigenvalues and for singular values share.

Both work on a real matrix of two diagonals `d` and `e`, and chase a bulge down it with plane
rotations until `e` is zero. They rotate the rows of their bases alike. The choices are LAPACK's, of
the shift, the direction and the sign of each rotation, so that the vectors get its signs.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from xhlo.dialects.index import Expr
from xhlo.lowering.linalg.workspace import Array, Matrix, Reals, Workspace
from xhlo.lowering.math.algebraic import balancing_powers
from xhlo.lowering.math.floats import copysign, is_finite, sqrt
from xhlo.lowering.scalar.values import Scalar, Scalars, multiply_add, where

MOST_SWEEPS = 30
"""For each value. Two or three are usual."""


class Rotation(NamedTuple):
    cosine: Scalar
    sine: Scalar

    def __call__(self, x: Scalar, y: Scalar) -> tuple[Scalar, Scalar]:
        c, s = self
        return multiply_add(c, x, s * y), multiply_add(c, y, -s * x)

    def where(self, condition: Scalar, otherwise: Rotation) -> Rotation:
        return Rotation(*(where(condition, x, y) for x, y in zip(self, otherwise, strict=True)))


def givens(x: Scalar, y: Scalar) -> tuple[Rotation, Scalar]:
    """The rotation that takes (x, y) to (r, 0) and has no negative cosine, and that r."""
    scale, inverse = balancing_powers(x, y)
    x, y = x * inverse + 0.0, y * inverse
    length = copysign(sqrt(multiply_add(x, x, y * y)), x)
    is_zero = length.eq(0)
    return Rotation(where(is_zero, 1, x / length), where(is_zero, 0, y / length)), length * scale


def normalized(w: Workspace, a: Matrix) -> tuple[Scalar, Scalar]:
    """Divides `a` by a power of two near its largest entry. Gives that, and if it is finite."""
    m, n = a.shape
    largest = w.maximum(0, m, lambda i: w.maximum(0, n, lambda j: a[i, j].largest_part))
    scale, inverse = balancing_powers(largest, largest)
    for at in w.everywhere(a.shape):
        a[at] *= inverse
    return scale, is_finite(largest)


def diagonal_of(a: Matrix, shift: int = 0) -> Reals:
    """The real parts of the diagonal, or of the one so far below it."""
    return Array((min(a.shape) - shift,), lambda at: a[at[0] + shift, at[0]].real)


@dataclass(frozen=True)
class Band:
    """Two diagonals, and the bases that follow their rotations, with a vector in each row."""

    w: Workspace
    d: Reals
    e: Reals
    bases: Sequence[Reals]
    """None, if no vectors are wanted."""

    @staticmethod
    def of(w: Workspace, d: Reals, e: Reals, bases: int) -> Band:
        n = len(d)
        identities = [w.assign(w.scalars(n, n), w.identity(n, n)) for _ in range(bases)]
        # A sweep touches one element beyond each end of `e`.
        roomy = w.scalars(n + 1).view((n - 1,), lambda at: [at[0] + 1])
        roomy[n - 1] = w.real(0)
        return Band(w, w.assign(w.scalars(n), d), w.assign(roomy, e), identities)

    def rotate(self, basis: int, i: Expr, rotation: Rotation) -> None:
        """Rotates the vectors `i` and `i + 1` of a basis, if there is one."""
        for z in self.bases[basis : basis + 1]:
            for j in self.w.across(0, len(z)):
                z[i, j], z[i + 1, j] = rotation(z[i, j], z[i + 1, j])

    def block(self, first: Scalar, last: Expr) -> Iterator[tuple[Expr, Scalar]]:
        """Loops from `first`, which varies by lane, up to `last`. Tells if a step is the first."""
        w = self.w
        for i in w.steps(0, last):
            with w.when(first <= w.integer(i)):
                yield i, first.eq(w.integer(i))

    def at(self, first: Scalar, last: Expr) -> Scalar:
        """`d[first]`"""
        w = self.w

        def pick(i: Expr, found: Scalars) -> Scalars:
            return [where(first.eq(w.integer(i)), self.d[i], found[0])]

        return w.fold(0, last, [w.real(0)], pick)[0]

    def iterate(
        self,
        is_rising: Scalar,
        split: Callable[[Expr], Scalar],
        sweep: Callable[[Scalar, Expr], None],
    ) -> Scalar:
        """Sweeps until only blocks of one or two rows are left, and tells whether that succeeded.

        `split(last)` clears what is negligible in `e`, and gives the first row of the block that
        ends at `last`. A sweep should start at the larger end, so a band that rises is turned over.
        """
        w, n = self.w, len(self.d)
        left = w.variable(w.integer(MOST_SWEEPS * n))

        def isolate(last: Expr) -> None:
            first = w.variable(w.integer(0))

            def goes_on(_: Scalars) -> Scalar:
                first.set(split(last))
                return (first.value + 1 < w.integer(last)) & (left.value > 0)

            def step(_: Scalars) -> Scalars:
                sweep(first.value, last)
                left.set(left.value - 1)
                return []

            w.kernel.repeat([], goes_on, step)

        if n > 2:
            with self._turned(is_rising):
                for last in w.backwards(2, n):
                    isolate(last)
        return left.value > 0

    @contextmanager
    def _turned(self, condition: Scalar) -> Generator[None]:
        """Around code that sees the band reversed, and so with its two bases exchanged."""
        w, n, bases = self.w, len(self.d), self.bases
        pairs = [(self.d, self.d, n), (self.e, self.e, n - 1)]
        pairs += [(bases[0], bases[-1], n)] if bases else []
        for turn in w.steps(0, 2):  # There and back, by one copy of the code.
            with w.when(condition):
                for a, b, count in pairs:
                    for i in w.steps(0, count // 2 if a is b else count):
                        w.exchange(a, i, b, count - 1 - i)
            with w.when(w.integer(turn).eq(0)):
                yield

    def pairs(self) -> Iterator[Expr]:
        """Loops over the blocks of two rows that `iterate` has left."""
        for i in self.w.steps(0, len(self.d) - 1):
            with self.w.when(self.e[i].ne(0)):
                yield i

    def sort(self, is_descending: bool) -> None:
        w, d = self.w, self.d
        for k in w.steps(0, len(d) - 1):
            chosen = w.argmax(k, len(d), lambda i: d[i] if is_descending else -d[i])
            w.bring_up([d, *self.bases], k, chosen)
