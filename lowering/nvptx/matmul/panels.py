"""A block's part of a factor, on its way through registers into shared memory."""

from collections.abc import Generator
from contextlib import contextmanager

from xhlo.dialects.index import Expr, delinearize
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.counts import ceil_div
from xhlo.dialects.types.elements import Element
from xhlo.lowering.elemental.arithmetic import convert
from xhlo.lowering.nvptx.grid import GpuKernel
from xhlo.lowering.nvptx.matmul.matrices import Factor
from xhlo.lowering.nvptx.serial import before
from xhlo.runtime.cuda.abi import BUFFER_ALIGNMENT

STAGES = 2
"""One copy is multiplied while the other is filled, so that a step needs one barrier."""


def pitch_of(length: int, element: Element) -> int:
    """A row is one wide access longer than its elements, so that a column lies in many banks."""
    return length + BUFFER_ALIGNMENT // element.size


class Panel:
    """`width` by `depth` elements. If it `is_deep`, shared memory runs along the depth."""

    def __init__(
        self,
        kernel: GpuKernel,
        factor: Factor,
        element: Element,
        width: int,
        depth: int,
        is_deep: bool,
        thread: Expr,
    ) -> None:
        self.kernel, self.factor, self.element, self.thread = kernel, factor, element, thread
        self.width, self.depth, self.is_deep = width, depth, is_deep
        rows, length = (width, depth) if is_deep else (depth, width)
        self.pitch = pitch_of(length, element)
        self.area = rows * self.pitch
        self.shared = kernel.alloc(STAGES * self.area, element, "shared")
        self.reads_deep, self.lanes = factor.access
        self.vectors = width * depth // self.lanes
        self.turns = ceil_div(self.vectors, thread.high + 1)
        self.held = kernel.alloc(self.turns * self.lanes, element_of(factor.operand))

    def place(self, stage: Expr, i: Expr, k: Expr) -> Expr:
        return stage * self.area + (i * self.pitch + k if self.is_deep else k * self.pitch + i)

    def fetch(self, batch: Expr, first: Expr, level: Expr) -> None:
        """Starts the loads. They repeat the factor's edge, and give 0 beyond its depth."""
        kernel, (_, extent, depth) = self.kernel, self.factor.shape
        zero = kernel.constant(0, element_of(self.held))
        group, run = (1, self.lanes) if self.reads_deep else (self.lanes, 1)
        with self._vectors() as (slot, i, k):
            i, k = kernel.clamped((first + i) // group, extent // group) * group, level + k
            is_inside, k = (
                before(k // run, depth // run),
                kernel.clamped(k // run, depth // run) * run,
            )
            with kernel.lanes(self.lanes) as lane:
                read = self.factor.read(batch, *self._along(i, k, lane))
                guards = [*is_inside, *read.guards]
                (element,) = kernel.choose(guards, lambda: [kernel[read[:2]]], lambda: [zero])
                kernel.store(element, self.held, slot + lane)

    def stash(self, stage: Expr) -> None:
        kernel = self.kernel
        with self._vectors() as (slot, i, k), kernel.lanes(self.lanes) as lane:
            element = convert(kernel.load(self.held, slot + lane), self.element)
            kernel.store(element, self.shared, self.place(stage, *self._along(i, k, lane)))

    def _along(self, i: Expr, k: Expr, lane: Expr) -> tuple[Expr, Expr]:
        return (i, k + lane) if self.reads_deep else (i + lane, k)

    @contextmanager
    def _vectors(self) -> Generator[tuple[Expr, Expr, Expr]]:
        """This thread's share: where each vector is held, and where it starts in the panel."""
        kernel, lanes = self.kernel, self.lanes
        with (
            kernel.loop(self.turns, "unrolled") as turn,
            kernel.below(turn * (self.thread.high + 1) + self.thread, self.vectors) as number,
        ):
            if self.reads_deep:
                i, k = delinearize(number * lanes, (self.width, self.depth))
            else:
                k, i = delinearize(number * lanes, (self.depth, self.width))
            yield turn * lanes, i, k
