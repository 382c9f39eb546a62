"""The two ways in which a block multiplies its panels, and which sums each thread then has."""

from abc import ABC, abstractmethod
from typing import ClassVar

from xdsl.ir import SSAValue

from xhlo.dialects import loop
from xhlo.dialects.index import Expr, delinearize
from xhlo.dialects.types.elements import F32, F64, Element
from xhlo.lowering.elemental.arithmetic import add, multiply
from xhlo.lowering.nvptx.matmul.panels import Panel
from xhlo.lowering.scalar.values import multiply_add
from xhlo.runtime.cuda.abi import BUFFER_ALIGNMENT, WARP_SIZE


class Unit(ABC):
    """A thread's sums lie in `sums`, as runs of `run` neighbours in a row of the tile."""

    THREADS: ClassVar[int]
    run: int

    def __init__(self, left: Panel, right: Panel, total: Element) -> None:
        self.kernel, self.left, self.right, self.thread = left.kernel, left, right, left.thread
        self.count = left.width * right.width // self.THREADS
        self.sums = self.kernel.alloc(self.count, total)

    @abstractmethod
    def multiply(self, stage: Expr) -> None:
        """Adds the product of the panels to the sums."""

    @abstractmethod
    def corner(self, number: Expr) -> tuple[Expr, Expr]:
        """Where a run of the sums starts in the tile."""


class ScalarUnit(Unit):
    """16 by 16 threads, each of which adds an outer product for each step of k.

    A thread's rows and columns come in strips, each of which is one wide load.
    """

    THREADS, SIDE = 256, 16

    def __init__(self, left: Panel, right: Panel, total: Element) -> None:
        super().__init__(left, right, total)
        self.run = self._strip(right)

    def _strip(self, panel: Panel) -> int:
        return min(panel.width // self.SIDE, BUFFER_ALIGNMENT // panel.element.size)

    def _position(self, panel: Panel, number: Expr) -> Expr:
        """Where one of a thread's rows or columns lies. A warp is 4 by 8, to share most loads."""
        warp_row, warp_column, row, column = delinearize(self.thread, (4, 2, 4, 8))
        own = warp_row * 4 + row if panel is self.left else warp_column * 8 + column
        strip = self._strip(panel)
        return (number // strip * self.SIDE + own) * strip + number % strip

    def _load(self, panel: Panel, stage: Expr, k: Expr) -> SSAValue:
        kernel, count, strip = self.kernel, panel.width // self.SIDE, self._strip(panel)
        held = kernel.alloc(count, panel.element)
        with kernel.loop(count // strip, "unrolled") as number, kernel.lanes(strip) as lane:
            place = panel.place(stage, self._position(panel, number * strip + lane), k)
            kernel.store(kernel.load(panel.shared, place), held, number * strip + lane)
        return held

    def multiply(self, stage: Expr) -> None:
        kernel, columns = self.kernel, self.right.width // self.SIDE
        with kernel.loop(self.left.steps, "unrolled") as k:
            left, right = self._load(self.left, stage, k), self._load(self.right, stage, k)
            with kernel.loop(self.count // self.run, "unrolled") as n, kernel.lanes(self.run) as j:
                slot = n * self.run + j
                a, b = kernel.load(left, slot // columns), kernel.load(right, slot % columns)
                c = kernel.load(self.sums, slot)
                c = multiply_add(a, b, c) if c.element in (F32, F64) else add(c, multiply(a, b))
                kernel.store(c, self.sums, slot)

    def corner(self, number: Expr) -> tuple[Expr, Expr]:
        shape = [panel.width // self.SIDE for panel in (self.left, self.right)]
        i, j = delinearize(number * self.run, shape)
        return self._position(self.left, i), self._position(self.right, j)


class MatrixUnit(Unit):
    """Four warps, each of which covers a quarter of the tile with `mma.m16n8k16`."""

    THREADS, run = 128, 2

    def _origin(self, panel: Panel) -> Expr:
        row, column = delinearize(self.thread // WARP_SIZE, (2, 2))
        return (row if panel is self.left else column) * (panel.width // 2)

    def _load(self, panel: Panel, stage: Expr, level: Expr) -> SSAValue:
        """Squares of 16 by 16. One is a left fragment, or two right ones."""
        kernel, squares = self.kernel, panel.width // 32
        fragments = kernel.alloc(squares * 8, panel.element)
        slow, fast, row = delinearize(self.thread % WARP_SIZE, (2, 2, 8))
        across, down = (fast, slow) if panel is self.left else (slow, fast)
        with kernel.loop(squares, "unrolled") as square:
            i, k = self._origin(panel) + square * 16 + across * 8, level + down * 8
            place = panel.place(stage, *((i + row, k) if panel.is_along_k else (i, k + row)))
            index, buffers = [place, square * 8], [panel.shared, fragments]
            kernel.insert(loop.LoadMatricesOp.at(index, buffers, transposed=not panel.is_along_k))
        return fragments

    @property
    def _grid(self) -> tuple[int, int]:
        return self.left.width // 32, self.right.width // 16

    def multiply(self, stage: Expr) -> None:
        kernel = self.kernel
        with kernel.loop(self.left.steps // 16, "unrolled") as k:
            left, right = (self._load(panel, stage, k * 16) for panel in (self.left, self.right))
            with kernel.loop(self.count // 4, "unrolled") as number:
                i, j = delinearize(number, self._grid)
                kernel.insert(loop.MmaOp.at([i * 8, j * 4, number * 4], [left, right, self.sums]))

    def corner(self, number: Expr) -> tuple[Expr, Expr]:
        i, j, half = delinearize(number, (*self._grid, 2))
        row, pair = delinearize(self.thread % WARP_SIZE, (8, 4))
        return (
            self._origin(self.left) + i * 16 + half * 8 + row,
            self._origin(self.right) + j * 8 + pair * 2,
        )
