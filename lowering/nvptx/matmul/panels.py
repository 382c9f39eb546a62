"""A block's part of an operand, on its way through registers into shared memory."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from xhlo.dialects.index import Expr, delinearize
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.counts import ceil_div
from xhlo.dialects.types.elements import Element
from xhlo.lowering.elemental.arithmetic import convert
from xhlo.lowering.nvptx.grid import GpuKernel
from xhlo.lowering.nvptx.matmul.product import FlatOperand
from xhlo.lowering.nvptx.serial import before
from xhlo.runtime.cuda.abi import BUFFER_ALIGNMENT

STAGES = 2
"""One copy is multiplied while the other is filled, so that a step needs one barrier."""


def pitch_of(length: int, element: Element) -> int:
    """A row is one wide access longer than its elements, so that a column lies in many banks."""
    return length + BUFFER_ALIGNMENT // element.size


def shared_bytes(sides: Sequence[int], steps: int, element: Element) -> int:
    """Enough shared memory for the panels of both operands, whichever way they lie."""
    areas = (max(n * pitch_of(steps, element), steps * pitch_of(n, element)) for n in sides)
    return STAGES * sum(areas) * element.size


@dataclass(eq=False)
class Panel:
    """`width` by `steps` elements. If it `is_along_k`, shared memory runs along k."""

    kernel: GpuKernel
    operand: FlatOperand
    element: Element
    width: int
    steps: int
    is_along_k: bool
    thread: Expr

    def __post_init__(self) -> None:
        rows, length = (self.width, self.steps) if self.is_along_k else (self.steps, self.width)
        self.pitch = pitch_of(length, self.element)
        self.area = rows * self.pitch
        self.shared = self.kernel.alloc(STAGES * self.area, self.element, "shared")
        self.reads_along_k, self.lanes = self.operand.access
        self.vectors = self.width * self.steps // self.lanes
        self.turns = ceil_div(self.vectors, self.thread.high + 1)
        self.held = self.kernel.alloc(self.turns * self.lanes, element_of(self.operand.value))

    def place(self, stage: Expr, i: Expr, k: Expr) -> Expr:
        return stage * self.area + (i * self.pitch + k if self.is_along_k else k * self.pitch + i)

    def fetch(self, batch: Expr, first: Expr, level: Expr) -> None:
        """Starts the loads. They repeat the operand's edge, and give 0 beyond its k."""
        kernel, (_, extent, length) = self.kernel, self.operand.shape
        zero = kernel.constant(0, element_of(self.held))
        group, run = (1, self.lanes) if self.reads_along_k else (self.lanes, 1)
        with self._vectors() as (slot, i, k):
            i, k = kernel.clamped((first + i) // group, extent // group) * group, level + k
            is_inside = before(k // run, length // run)
            k = kernel.clamped(k // run, length // run) * run
            with kernel.lanes(self.lanes) as lane:
                read = self.operand.read(batch, *self._along(i, k, lane))
                guards = [*is_inside, *read.guards]
                (element,) = kernel.choose(guards, lambda: [kernel[read[:2]]], lambda: [zero])
                kernel.store(element, self.held, slot + lane)

    def stash(self, stage: Expr) -> None:
        kernel = self.kernel
        with self._vectors() as (slot, i, k), kernel.lanes(self.lanes) as lane:
            element = convert(kernel.load(self.held, slot + lane), self.element)
            kernel.store(element, self.shared, self.place(stage, *self._along(i, k, lane)))

    def _along(self, i: Expr, k: Expr, lane: Expr) -> tuple[Expr, Expr]:
        return (i, k + lane) if self.reads_along_k else (i + lane, k)

    @contextmanager
    def _vectors(self) -> Generator[tuple[Expr, Expr, Expr]]:
        """This thread's share: where each vector is held, and where it starts in the panel."""
        kernel, lanes = self.kernel, self.lanes
        with (
            kernel.loop(self.turns, "unrolled") as turn,
            kernel.below(turn * (self.thread.high + 1) + self.thread, self.vectors) as number,
        ):
            if self.reads_along_k:
                i, k = delinearize(number * lanes, (self.width, self.steps))
            else:
                k, i = delinearize(number * lanes, (self.steps, self.width))
            yield turn * lanes, i, k
