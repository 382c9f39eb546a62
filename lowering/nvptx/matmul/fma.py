"""Products in f32 for `sweeps.py`. Threads use fused multiply-adds, since TF32 would round."""

from collections.abc import Callable
from dataclasses import dataclass

from xdsl.ir import SSAValue

from xhlo.dialects.index import ZERO, Expr, Index, delinearize
from xhlo.dialects.types.counts import ceil_div
from xhlo.lowering.nvptx.matmul.panels import Matrix
from xhlo.lowering.nvptx.matmul.warp_sums import FRAGMENTS, Arrangement, WarpSums
from xhlo.lowering.scalar.values import Scalar, multiply_add

CHUNK = 4
"""The elements of one load from shared memory."""

INTERLEAVED = Arrangement(sharing=8, run=1)
"""A thread's part of 16 by 64 is 4 by 8, which takes fewer loads than the tensor cores' 2 by 16.
Neighbours read neighbouring lines of a panel, which the swizzle puts in different banks."""


@dataclass
class FmaSums(WarpSums):
    """A warp has one band."""

    held_left: Arrangement = FRAGMENTS
    """That of a left operand in registers."""

    def multiply(self, left: Matrix | SSAValue, right: Matrix, length: int, adds: bool) -> None:
        if not adds:
            self.clear()
        if isinstance(left, Matrix):
            self._multiply_panels(left, right, length)
        else:
            self._multiply_held(left, right)

    def _multiply_panels(self, left: Matrix, right: Matrix, length: int) -> None:
        """Both lie along k, so a thread loads four steps of each of its rows and columns."""
        kernel, run = self.kernel, self.run
        with kernel.loop(ceil_div(length, CHUNK)) as chunk:
            k = chunk * CHUNK
            lhs = self._load(left, self.rows, lambda n: (self.row(ZERO, n), k))
            rhs = self._load(
                right, self.strips * run, lambda n: (self.column(n // run) + n % run, k)
            )
            with kernel.loop(CHUNK, "unrolled") as step:
                self._add_outer_product(
                    lambda i: kernel.load(lhs, i * CHUNK + step),
                    lambda j: kernel.load(rhs, j * CHUNK + step),
                )

    def _multiply_held(self, left: SSAValue, right: Matrix) -> None:
        """The threads of a row take turns to hand their elements of `left` round.

        `right` lies across k, and a run of the sums is one of its chunks.
        """
        kernel, (sharing, run) = self.kernel, self.held_left
        lhs = kernel.alloc(self.rows, self.total)
        with (
            kernel.loop(sharing) as giver,
            kernel.loop(right.layout.depth // sharing, "unrolled") as number,
        ):
            strip, within = number // run, number % run
            with kernel.loop(self.rows, "unrolled") as i:
                own = kernel.load(left, (strip * self.rows + i) * run + within)
                given = kernel.shuffle(own, "idx", self.lane // sharing * sharing + giver)
                kernel.store(given, lhs, i)
            k = (strip * sharing + giver) * run + within
            rhs = self._load(right, self.strips, lambda n: (self.column(n), k))
            self._add_outer_product(lambda i: kernel.load(lhs, i), lambda j: kernel.load(rhs, j))

    def _load(self, matrix: Matrix, count: int, start: Callable[[Expr], Index]) -> SSAValue:
        """Takes `count` chunks into registers."""
        kernel, held = self.kernel, self.kernel.alloc(count * CHUNK, self.total)
        with kernel.loop(count, "unrolled") as n:
            place = matrix.place(kernel, *start(n))
            with kernel.lanes(CHUNK) as lane:
                kernel.store(kernel.load(matrix.shared, place + lane), held, n * CHUNK + lane)
        return held

    def _add_outer_product(
        self, left: Callable[[Expr], Scalar], right: Callable[[Expr], Scalar]
    ) -> None:
        """The factors go by the number of the thread's row, and of its column."""
        kernel, run = self.kernel, self.run
        with kernel.loop(self.count // run, "unrolled") as n, kernel.lanes(run) as lane:
            (strip, i), slot = delinearize(n, (self.strips, self.rows)), n * run + lane
            total = multiply_add(left(i), right(strip * run + lane), kernel.load(self.sums, slot))
            kernel.store(total, self.sums, slot)
