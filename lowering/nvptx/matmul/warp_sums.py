"""A block's tile of sums in the registers of its warps: who holds which, and how they leave."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import SSAValue

from xhlo.dialects.index import Expr, Index, delinearize
from xhlo.dialects.loop import SWIZZLED_BYTES
from xhlo.dialects.types.counts import ceil_div
from xhlo.dialects.types.elements import Element
from xhlo.lowering.elemental.arithmetic import convert
from xhlo.lowering.nvptx.grid import GpuKernel
from xhlo.lowering.nvptx.matmul.panels import Matrix
from xhlo.lowering.nvptx.matmul.product import FlatProduct
from xhlo.lowering.scalar.values import Scalar
from xhlo.runtime.cuda.abi import BUFFER_ALIGNMENT, WARP_SIZE

BAND = 16
"""The rows that a warp takes at a time."""

IN_FLIGHT = 4
"""The vectors of results that a thread takes at once, so that their consumers' loads overlap."""


class Arrangement(NamedTuple):
    """How a warp shares a band: `sharing` threads lie along a row, and each has `run` neighbours.

    With 4 and 2, these are the threads that hold the first elements of a band:

        0 0 1 1 2 2 3 3 | 0 0 1 1 ...
        4 4 5 5 6 6 7 7 | 4 4 5 5 ...
    """

    sharing: int
    run: int

    @property
    def strip(self) -> int:
        """The columns after which the pattern repeats."""
        return self.sharing * self.run

    @property
    def rows(self) -> int:
        """Those of a band in which a thread has elements."""
        return BAND * self.sharing // WARP_SIZE

    def gap(self, element: Element) -> int:
        """Elements between rows in shared memory that put the runs of a warp in different banks."""
        return self.strip % (SWIZZLED_BYTES // element.size)


FRAGMENTS = Arrangement(sharing=4, run=2)
"""That of the tensor cores."""


@dataclass
class WarpSums(ABC):
    """Warps take the tile's bands in turns, and its columns in equal parts."""

    kernel: GpuKernel
    thread: Expr
    warps: tuple[int, int]
    tile: tuple[int, int]
    total: Element
    arrangement: Arrangement = FRAGMENTS
    uses_groups = False
    """Whether four warps multiply together, and go on with other work meanwhile."""

    def __post_init__(self) -> None:
        self.warp = delinearize(self.thread // WARP_SIZE, self.warps)
        self.lane = self.thread % WARP_SIZE
        self.sharing, self.run = self.arrangement
        self.rows = self.arrangement.rows
        self.bands = self.tile[0] // self.warps[0] // BAND
        self.strips = self.tile[1] // self.warps[1] // self.arrangement.strip
        self.count = self.bands * self.strips * self.rows * self.run
        self.sums = self.kernel.alloc(self.count, self.total)

    @abstractmethod
    def multiply(self, left: Matrix | SSAValue, right: Matrix, length: int, adds: bool) -> None:
        """Starts to add a product over `length` of k to the sums, or else to replace them.

        `left` may be a private buffer, laid out as the sums of a tile with one band are.
        """

    def wait(self, pending: int = 0) -> None:  # noqa: B027
        """For all products but the latest `pending`. Only with none can the sums be read."""

    def row(self, band: Expr, number: Expr) -> Expr:
        """Where one of the thread's rows of a band lies in the tile."""
        return self._first_row(band) + number * (BAND // self.rows) + self.lane // self.sharing

    def column(self, strip: Expr) -> Expr:
        """Where the thread's run in a strip starts."""
        return self._first_column(strip) + self.lane % self.sharing * self.run

    def slot(self, band: Expr, row: Expr, strip: Expr) -> Expr:
        """Where the thread holds a run."""
        return ((band * self.strips + strip) * self.rows + row) * self.run

    def _first_row(self, band: Expr) -> Expr:
        return (band * self.warps[0] + self.warp[0]) * BAND

    def _first_column(self, strip: Expr) -> Expr:
        return (self.warp[1] * self.strips + strip) * self.arrangement.strip

    @contextmanager
    def _each(self) -> Generator[tuple[Expr, Expr, Expr]]:
        """Runs over the thread's sums, a run at a time. Gives a slot, its row and its column."""
        kernel, shape = self.kernel, (self.bands, self.strips, self.rows)
        with kernel.loop(self.count // self.run, "unrolled") as n, kernel.lanes(self.run) as lane:
            band, strip, row = delinearize(n, shape)
            yield n * self.run + lane, self.row(band, row), self.column(strip) + lane

    def clear(self) -> None:
        with self._each() as (slot, _, _):
            self.kernel.store(self.kernel.constant(0, self.total), self.sums, slot)

    @contextmanager
    def results(
        self, product: FlatProduct, corner: Index, element: Element
    ) -> Generator[tuple[Expr, Expr, Scalar]]:
        """Runs over the sums in wide vectors, after passing them through shared memory.

        Gives a row, a column and its sum as an `element`.
        Beyond an edge of the result, it repeats that edge.
        """
        kernel, (rows, columns) = self.kernel, self.tile
        pitch, threads = columns + self.arrangement.gap(element), self.thread.high + 1
        with kernel.borrowing():
            staging = kernel.dynamic(rows * pitch, element)
        kernel.barrier()
        with self._each() as (slot, i, j):
            kernel.store(convert(kernel.load(self.sums, slot), element), staging, i * pitch + j)
        kernel.barrier()
        lanes = product.result_lanes(min(BUFFER_ALIGNMENT // element.size, self.arrangement.strip))
        rows, vectors = min(rows, product.left.extent), min(columns, product.right.extent) // lanes
        turns = ceil_div(rows * vectors, threads)
        unrolled = min(turns, IN_FLIGHT)
        with kernel.loop(ceil_div(turns, unrolled)) as m, kernel.loop(unrolled, "unrolled") as n:
            number = kernel.clamped((m * unrolled + n) * threads + self.thread, rows * vectors)
            i = kernel.clamped(corner[0] + number // vectors, product.left.extent)
            j = kernel.clamped(corner[1] // lanes + number % vectors, product.right.extent // lanes)
            with kernel.lanes(lanes) as lane:
                j = j * lanes + lane
                yield i, j, kernel.load(staging, (i - corner[0]) * pitch + j - corner[1])
