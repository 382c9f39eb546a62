"""Kernels for a GPU: the grid, and what its threads do together."""

import math
from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager, contextmanager

from xdsl.ir import Block, Region, SSAValue

from xhlo.dialects import loop
from xhlo.dialects.index import Expr, Guard, Index, delinearize
from xhlo.dialects.types.arrays import Dims
from xhlo.dialects.types.counts import ceil_div, round_up
from xhlo.dialects.types.elements import S32
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.scalar.values import Scalar, Scalars, where
from xhlo.runtime.cuda.abi import WARP_SIZE

BLOCK = 256
"""Threads in a block, unless a skeleton needs another number."""

LONGEST_INLINED = 16
"""Ops in a nested computation."""


class GpuKernel(Kernel):
    @contextmanager
    def grid(self, blocks: int, threads: int) -> Generator[tuple[Expr, Expr]]:
        """`with kernel.grid(8, 256) as (block, thread):`"""
        with self.loop(blocks, "block") as block, self.loop(threads, "thread") as thread:
            yield block, thread

    @contextmanager
    def threads(self, count: int, most: int = BLOCK) -> Generator[Expr]:
        """A grid in which each of `count` threads works alone."""
        size = min(most, round_up(count, WARP_SIZE))
        with (
            self.grid(ceil_div(count, size), size) as (block, thread),
            self.below(block * size + thread, count) as number,
        ):
            yield number

    @contextmanager
    def points(self, shape: Dims, lanes: int, most: int = BLOCK) -> Generator[Index]:
        """A grid over a shape, in which each thread takes `lanes` neighbours."""
        count = math.prod(shape)
        with (
            self.threads(ceil_div(count, lanes), most) as number,
            self.loop((lanes, count - number * lanes), "vector", lanes=lanes) as lane,
        ):
            yield delinearize(number * lanes + lane, shape)

    def lanes(self, count: int) -> AbstractContextManager[Expr]:
        """Has a thread take `count` neighbours at once, so that its accesses can be wide."""
        return self.loop(count, "vector", lanes=count)

    @contextmanager
    def below(self, number: Expr, count: int) -> Generator[Expr]:
        """Runs only where `number < count`, and gives the number with that range."""
        with self.when([Guard(number, 0, count - 1)]):
            is_known = number.high < count
            yield number if is_known else self.bound(self.integer(number), 0, count - 1)

    def clamped(self, number: Expr, count: int) -> Expr:
        """`min(number, count - 1)`. Loads at such an index need no branch, and so can overlap."""
        if number.high < count:
            return number
        value = self.integer(number)
        return self.bound(where(value < count, value, count - 1), 0, count - 1)

    def within(self, position: Scalar, count: int) -> Expr:
        """A position that came from data, clamped so that it cannot cause a fault."""
        return self.bound(position.maximum(0).minimum(count - 1), 0, count - 1)

    def call(
        self, computation: Region, arguments: Scalars, wanted: Sequence[SSAValue] = ()
    ) -> list[Scalar]:
        """A skeleton applies a reducer or a comparator in many places, so a long one is shared."""
        if sum(1 for _ in computation.walk()) <= LONGEST_INLINED:
            return super().call(computation, arguments, wanted)
        body = Block(arg_types=[argument.value.type for argument in arguments])
        with self.inside(body):
            results = super().call(computation, self.wrap(body.args, arguments), wanted)
            self.insert(loop.YieldOp.make([result.value for result in results]))
        operands, types = [a.value for a in arguments], [r.value.type for r in results]
        op = self.insert(loop.RoutineOp.make(operands, types, [Region(body)]))
        return self.wrap(op.results, results)

    def barrier(self) -> None:
        self.insert(loop.BarrierOp.make())

    def warp_barrier(self) -> None:
        self.insert(loop.WarpBarrierOp.make())

    def ballot(self, vote: Scalar) -> Scalar:
        return Scalar(self, self.insert(loop.BallotOp.make([vote.value], [S32.type])).result, S32)

    def shuffle(self, value: Scalar, mode: str, distance: Expr) -> Scalar:
        operands = [value.value, self.integer(distance).cast(S32).value]
        op = self.insert(loop.ShuffleOp.make(operands, [value.value.type], mode=mode))
        return Scalar(self, op.result, value.element)
