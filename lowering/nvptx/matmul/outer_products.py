"""A block's tile of sums without tensor cores: each thread adds outer products to its part."""

from collections.abc import Generator
from contextlib import contextmanager

from xdsl.ir import SSAValue

from xhlo.dialects.index import Expr, Index, delinearize
from xhlo.dialects.types.elements import F32, F64
from xhlo.lowering.elemental.arithmetic import add, multiply
from xhlo.lowering.nvptx.matmul.panels import Panel
from xhlo.lowering.nvptx.matmul.product import FlatProduct
from xhlo.lowering.scalar.values import Scalar, multiply_add

SIDE = 16
"""A block is a square of so many threads by so many."""


class ScalarSums:
    """A thread's rows and columns come in strips, each of which is one wide load."""

    def __init__(self, left: Panel, right: Panel) -> None:
        self.kernel, self.left, self.right, self.thread = left.kernel, left, right, left.thread
        self.shape = left.layout.width // SIDE, right.layout.width // SIDE
        self.count, self.run = self.shape[0] * self.shape[1], self._strip(right)
        kernel, total = self.kernel, left.layout.element
        self.sums = kernel.alloc(self.count, total)
        with self._slots() as slot:
            kernel.store(kernel.constant(0, total), self.sums, slot)

    @contextmanager
    def _slots(self) -> Generator[Expr]:
        kernel = self.kernel
        with kernel.loop(self.count // self.run, "unrolled") as n, kernel.lanes(self.run) as lane:
            yield n * self.run + lane

    def _strip(self, panel: Panel) -> int:
        return min(panel.layout.width // SIDE, panel.layout.chunk)

    def _position(self, panel: Panel, number: Expr) -> Expr:
        """Where one of a thread's rows or columns lies. A warp is 4 by 8, to share most loads."""
        warp_row, warp_column, row, column = delinearize(self.thread, (4, 2, 4, 8))
        own = warp_row * 4 + row if panel is self.left else warp_column * 8 + column
        strip = self._strip(panel)
        return (number // strip * SIDE + own) * strip + number % strip

    def _load(self, panel: Panel, stage: Expr, k: Expr) -> SSAValue:
        kernel, count, strip = self.kernel, panel.layout.width // SIDE, self._strip(panel)
        held = kernel.alloc(count, panel.layout.element)
        with kernel.loop(count // strip, "unrolled") as number, kernel.lanes(strip) as lane:
            place = panel.place(stage, self._position(panel, number * strip + lane), k)
            kernel.store(kernel.load(panel.shared, place), held, number * strip + lane)
        return held

    def multiply(self, stage: Expr) -> None:
        """Adds the product of the panels to the sums."""
        kernel, columns = self.kernel, self.shape[1]
        with kernel.loop(self.left.layout.depth, "unrolled") as k:
            left, right = self._load(self.left, stage, k), self._load(self.right, stage, k)
            with self._slots() as slot:
                a, b = kernel.load(left, slot // columns), kernel.load(right, slot % columns)
                c = kernel.load(self.sums, slot)
                c = multiply_add(a, b, c) if c.element in (F32, F64) else add(c, multiply(a, b))
                kernel.store(c, self.sums, slot)

    @contextmanager
    def results(self, product: FlatProduct, corner: Index) -> Generator[tuple[Expr, Expr, Scalar]]:
        """Runs over a thread's sums inside the result, and gives each with its row and column."""
        kernel, lanes = self.kernel, product.result_lanes(self.run)
        with kernel.loop(self.count // lanes, "unrolled") as vector:
            i, j = delinearize(vector * lanes, self.shape)
            i, j = (
                corner[0] + self._position(self.left, i),
                corner[1] + self._position(self.right, j),
            )
            with (
                kernel.below(i, product.left.extent) as i,
                kernel.below(j // lanes, product.right.extent // lanes) as j,
                kernel.lanes(lanes) as lane,
            ):
                yield i, j * lanes + lane, kernel.load(self.sums, vector * lanes + lane)
