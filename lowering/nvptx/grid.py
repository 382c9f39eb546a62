"""Kernels for a GPU: the grid, and what its threads do together."""

import math
from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager, contextmanager

from xdsl.ir import Block, Region, SSAValue

from xhlo.dialects import loop
from xhlo.dialects.index import Expr, Guard, Index, delinearize
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import Dims, buffer
from xhlo.dialects.types.counts import ceil_div, round_up
from xhlo.dialects.types.elements import S32, Element
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.scalar.values import Scalar, Scalars, where
from xhlo.runtime.cuda.abi import WARP_SIZE

BLOCK = 256
"""Threads in a block, unless a skeleton needs another number."""

LONGEST_INLINED = 16
"""Ops in a nested computation."""

REGISTERS = 1 << 16
"""Of a processor."""


class GpuKernel(Kernel):
    _threads = _taken = _most_taken = 0

    @contextmanager
    def grid(self, blocks: int, threads: int) -> Generator[tuple[Expr, Expr]]:
        """`with kernel.grid(8, 256) as (block, thread):`"""
        self._threads = threads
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

    def dynamic(self, count: int, element: Element) -> SSAValue:
        """A buffer in the shared memory that the launch provides, which is larger than the rest."""
        offset, room = self._taken, self.target.gpu_dynamic_bytes
        self._taken += count * element.size
        self._most_taken = most = max(self._most_taken, self._taken)
        require(most <= room, f"its shared buffers take {most} bytes or more, and there are {room}")
        op = loop.AllocOp.make((), [buffer([count], element)], space="shared", offset=offset)
        return self.insert(op).result

    @contextmanager
    def borrowing(self) -> Generator[None]:
        """Later `dynamic` buffers take the place of those made inside, so they need a barrier."""
        taken = self._taken
        yield
        self._taken = taken

    def fit_blocks(self, registers: int) -> None:
        """Asks for as many blocks on a processor as leave each thread so many registers."""
        by_registers = REGISTERS // (self._threads * registers)
        by_memory = self.target.gpu_dynamic_bytes // max(self._most_taken, 1)
        self.op.set(resident=max(min(by_registers, by_memory), 1))

    def barrier(self, for_groups: bool = False) -> None:
        self.insert(loop.BarrierOp.make(for_groups=for_groups))

    def warp_barrier(self) -> None:
        self.insert(loop.WarpBarrierOp.make())

    def ballot(self, vote: Scalar) -> Scalar:
        return Scalar(self, self.insert(loop.BallotOp.make([vote.value], [S32.type])).result, S32)

    def shuffle(self, value: Scalar, mode: str, distance: Expr) -> Scalar:
        operands = [value.value, self.integer(distance).cast(S32).value]
        op = self.insert(loop.ShuffleOp.make(operands, [value.value.type], mode=mode))
        return Scalar(self, op.result, value.element)
