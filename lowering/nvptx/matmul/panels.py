"""A block's part of an operand in shared memory, and how it gets there.

What lies in memory as the panel wants it is copied by `cp.async`. Anything else is computed through
its producers into registers, and stored a little later.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from xdsl.ir import SSAValue

from xhlo.dialects import loop
from xhlo.dialects.index import ZERO, Expr, delinearize
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.counts import ceil_div
from xhlo.dialects.types.elements import Element
from xhlo.lowering.elemental.arithmetic import convert
from xhlo.lowering.kernel.kernel import Location
from xhlo.lowering.nvptx.grid import GpuKernel
from xhlo.lowering.nvptx.matmul.product import FlatOperand
from xhlo.lowering.nvptx.serial import before, either
from xhlo.runtime.cuda.abi import BUFFER_ALIGNMENT


@dataclass(frozen=True)
class Layout(ABC):
    """Of `width` by `depth` elements. Their lines run along k, or else across it."""

    element: Element
    width: int
    depth: int
    is_along_k: bool

    @property
    def lines(self) -> int:
        return self.width if self.is_along_k else self.depth

    @property
    def length(self) -> int:
        return self.depth if self.is_along_k else self.width

    @property
    def chunk(self) -> int:
        """The elements of the widest access."""
        return BUFFER_ALIGNMENT // self.element.size

    @property
    @abstractmethod
    def area(self) -> int: ...

    @abstractmethod
    def place(self, kernel: GpuKernel, i: Expr, k: Expr) -> Expr: ...


class Padded(Layout):
    """A line is one chunk longer than its elements, so that a column lies in many banks."""

    @property
    def area(self) -> int:
        return self.lines * (self.length + self.chunk)

    def place(self, kernel: GpuKernel, i: Expr, k: Expr) -> Expr:
        line, along = (i, k) if self.is_along_k else (k, i)
        return line * (self.length + self.chunk) + along


class Swizzled(Layout):
    """Lines are cut into pieces of 128 bytes, and all first pieces come before all second ones.

    Chunk c of line l lies at c ^ l % 8 in its piece. So eight chunks are in different banks,
    whether they follow a line or stand side by side. `wgmma` reads this layout by itself.
    """

    @property
    def piece(self) -> int:
        return loop.SWIZZLED_BYTES // self.element.size

    @property
    def area(self) -> int:
        return self.width * self.depth

    def corner(self, i: Expr, k: Expr) -> Expr:
        """Where an element would lie if no chunk were moved, as none is in every eighth line."""
        line, along = (i, k) if self.is_along_k else (k, i)
        return (along // self.piece * self.lines + line) * self.piece + along % self.piece

    def place(self, kernel: GpuKernel, i: Expr, k: Expr) -> Expr:
        line, along = (i, k) if self.is_along_k else (k, i)
        chunk = along % self.piece // self.chunk
        moved = kernel.bound(kernel.integer(chunk) ^ kernel.integer(line % 8), 0, 7)
        return self.corner(i, k) + (moved - chunk) * self.chunk


def swizzled(operand: FlatOperand, width: int, depth: int) -> Swizzled:
    """Only 16-bit elements can be transposed on their way to the tensor cores."""
    element = element_of(operand.value)
    return Swizzled(element, width, depth, operand.access[0] or element.size != 2)


class Source(NamedTuple):
    """An operand from element `[batch, first, level]` on."""

    operand: FlatOperand
    batch: Expr
    first: Expr
    level: Expr

    def moved(self, i: Expr, k: Expr) -> "Source":
        return self._replace(first=self.first + i, level=self.level + k)


class Panel:
    """`shared` holds a copy of the layout for each stage of a pipeline."""

    def __init__(
        self,
        kernel: GpuKernel,
        thread: Expr,
        operand: FlatOperand,
        layout: Layout,
        shared: SSAValue,
    ) -> None:
        self.kernel, self.thread, self.layout, self.shared = kernel, thread, layout, shared
        self.reads_along_k, self.lanes = operand.access
        self.runs_along_k = self.reads_along_k
        """The direction of a thread's vectors. Neighbouring threads follow the operand's memory."""
        if isinstance(layout, Swizzled) and layout.is_along_k != self.reads_along_k:
            self.runs_along_k = layout.is_along_k
            self.lanes = math.gcd(operand.shape[2 if layout.is_along_k else 1], layout.chunk)
        self.lanes = min(self.lanes, layout.chunk)
        self.vectors = layout.width * layout.depth // self.lanes
        self.turns = ceil_div(self.vectors, thread.high + 1)
        self.held = kernel.alloc(self.turns * self.lanes, element_of(operand.value))
        self.is_copied = False

    def fetch(self, source: Source, stage: Expr) -> None:
        """Starts the loads. Beyond the edges of the operand, they give 0."""
        with self._vectors() as (slot, i, k):
            here = source.moved(i, k)
            location = self._aligned(here)
            self.is_copied = location is not None
            if location:
                self._copy(here, location, self.place(stage, i, k))
            else:
                self._load(here, slot)

    def stash(self, stage: Expr) -> None:
        """Stores what the latest fetch has left in registers, unless the panel `is_copied`."""
        kernel = self.kernel
        with self._vectors() as (slot, i, k), kernel.lanes(self.lanes) as lane:
            element = convert(kernel.load(self.held, slot + lane), self.layout.element)
            kernel.store(element, self.shared, self.place(stage, *self._along(i, k, lane)))

    def place(self, stage: Expr, i: Expr, k: Expr) -> Expr:
        return stage * self.layout.area + self.layout.place(self.kernel, i, k)

    def _aligned(self, source: Source) -> Location | None:
        """Where a vector lies, if `cp.async` can take it as it is."""
        (operand, *at), layout, lanes = source, self.layout, self.lanes
        is_in_order = self.reads_along_k == layout.is_along_k and lanes * layout.element.size >= 4
        location = self.kernel.locate(*operand.read(*at)[:2]) if is_in_order else None
        if location and element_of(location.array) is layout.element:
            return None if (rest := location.offset % lanes).terms or rest.constant else location
        return None

    def _copy(self, source: Source, location: Location, place: Expr) -> None:
        (operand, batch, i, k), kernel = source, self.kernel
        guards = [*before(i, operand.extent), *before(k, operand.shape[2])]
        exists = kernel.holds([*guards, *operand.read(batch, i, k).guards])
        operands = [exists.value, kernel.reach(location.array), self.shared]
        kernel.insert(loop.CopyAsyncOp.at([location.offset, place], operands, count=self.lanes))

    def _load(self, source: Source, slot: Expr) -> None:
        (operand, batch, i, k), kernel = source, self.kernel
        (_, extent, length), zero = operand.shape, kernel.constant(0, element_of(self.held))
        group, run = (1, self.lanes) if self.runs_along_k else (self.lanes, 1)
        is_inside = before(i // group, extent // group) + before(k // run, length // run)
        i = kernel.clamped(i // group, extent // group) * group
        k = kernel.clamped(k // run, length // run) * run
        with kernel.lanes(self.lanes) as lane:
            read = operand.read(batch, *self._along(i, k, lane))
            element = kernel.choose(read.guards, lambda: [kernel[read[:2]]], lambda: [zero])
            kernel.store(either(is_inside, element, [zero])[0], self.held, slot + lane)

    def _along(self, i: Expr, k: Expr, lane: Expr) -> tuple[Expr, Expr]:
        return (i, k + lane) if self.runs_along_k else (i + lane, k)

    @contextmanager
    def _vectors(self) -> Generator[tuple[Expr, Expr, Expr]]:
        """This thread's share: where each vector is held, and where it starts in the panel."""
        kernel, lanes = self.kernel, self.lanes
        group, run = (1, lanes) if self.runs_along_k else (lanes, 1)
        across, down = self.layout.width // group, self.layout.depth // run
        with (
            kernel.loop(self.turns, "unrolled") as turn,
            kernel.below(turn * (self.thread.high + 1) + self.thread, self.vectors) as number,
        ):
            if self.reads_along_k:
                i, k = delinearize(number, (across, down))
            else:
                k, i = delinearize(number, (down, across))
            yield turn * lanes, i * group, k * run


class Matrix(NamedTuple):
    """One stage of a swizzled panel, as a product reads it."""

    shared: SSAValue
    layout: Swizzled
    stage: Expr = ZERO

    @staticmethod
    def of(panel: Panel) -> "Matrix":
        assert isinstance(panel.layout, Swizzled)
        return Matrix(panel.shared, panel.layout)

    @property
    def transposed(self) -> "Matrix":
        """The same memory, with k along its other side."""
        old = self.layout
        new = replace(old, width=old.depth, depth=old.width, is_along_k=not old.is_along_k)
        return self._replace(layout=new)

    @property
    def stride(self) -> int:
        """As `loop.group_mma` takes it."""
        return 0 if self.layout.is_along_k else self.layout.lines * self.layout.piece

    def corner(self, i: Expr, k: Expr) -> Expr:
        return self.stage * self.layout.area + self.layout.corner(i, k)

    def place(self, kernel: GpuKernel, i: Expr, k: Expr) -> Expr:
        return self.stage * self.layout.area + self.layout.place(kernel, i, k)
