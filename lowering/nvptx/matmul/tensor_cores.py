"""A block's tile of sums in the registers of its warps, and how the tensor cores add to it."""

from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from xdsl.ir import Block, Region, SSAValue

from xhlo.dialects import loop
from xhlo.dialects.index import ZERO, Expr, Index, delinearize
from xhlo.dialects.types.counts import ceil_div
from xhlo.dialects.types.elements import Element
from xhlo.lowering.elemental.arithmetic import convert
from xhlo.lowering.nvptx.grid import GpuKernel
from xhlo.lowering.nvptx.matmul.panels import Panel, Swizzled
from xhlo.lowering.nvptx.matmul.product import FlatProduct
from xhlo.lowering.scalar.values import Scalar
from xhlo.runtime.cuda.abi import BUFFER_ALIGNMENT, WARP_SIZE

GROUP = 4
"""The warps of one `wgmma`."""

STAGING_GAP = 8
"""Elements between the rows of staged sums. It puts the pairs that a warp stores in all banks."""

IN_FLIGHT = 4
"""The vectors of results that a thread takes at once, so that their consumers' loads overlap."""


class Matrix(NamedTuple):
    """An operand in shared memory."""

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


@dataclass
class TensorSums:
    """Warps take the tile's rows in turns, 16 at a time, and its columns in equal parts.

    A warp's part consists of *bands* of 16 rows, and *strips* of 8 columns. Where a band meets a
    strip, a thread has two neighbours in a row of the band's upper *half*, and two in the lower.
    """

    kernel: GpuKernel
    thread: Expr
    warps: tuple[int, int]
    tile: tuple[int, int]
    total: Element

    def __post_init__(self) -> None:
        self.warp = delinearize(self.thread // WARP_SIZE, self.warps)
        self.lane = self.thread % WARP_SIZE
        self.bands = self.tile[0] // self.warps[0] // 16
        self.strips = self.tile[1] // self.warps[1] // 8
        self.count = self.bands * self.strips * 4
        self.sums = self.kernel.alloc(self.count, self.total)
        is_column = self.warps[0] % GROUP == 0 and self.warps[1] == 1
        self.uses_groups = self.kernel.target.has_warp_groups and is_column
        self.group = self.warp[0] // GROUP
        if self.uses_groups and self.group.terms:
            # After a shuffle, the assembler knows that the whole warp has the same number.
            number = self.kernel.shuffle(self.kernel.integer(self.group), "idx", ZERO)
            self.group = self.kernel.bound(number, 0, self.group.high)

    def row(self, band: Expr, half: Expr) -> Expr:
        return self._first_row(band) + half * 8 + self.lane // 4

    def column(self, strip: Expr) -> Expr:
        """The first of a thread's two."""
        return self._first_column(strip) + self.lane % 4 * 2

    def slot(self, band: Expr, half: Expr, strip: Expr) -> Expr:
        """Where the thread holds them. Two strips in this order are the fragment of an operand."""
        return (band * self.strips + strip) * 4 + half * 2

    def _first_row(self, band: Expr) -> Expr:
        return (band * self.warps[0] + self.warp[0]) * 16

    def _first_column(self, strip: Expr) -> Expr:
        return (self.warp[1] * self.strips + strip) * 8

    def clear(self) -> None:
        kernel = self.kernel
        with kernel.loop(self.count // 2, "unrolled") as pair, kernel.lanes(2) as lane:
            kernel.store(kernel.constant(0, self.total), self.sums, pair * 2 + lane)

    def multiply(self, left: Matrix | SSAValue, right: Matrix, length: int, adds: bool) -> None:
        """Starts to add a product over `length` of k to the sums, or else to replace them.

        `left` may be a private buffer, laid out as the sums of a tile with one band are.
        """
        depth = loop.STEP_BYTES // right.layout.element.size
        steps = ceil_div(min(length, right.layout.depth), depth)
        if self.uses_groups:
            body = Block()
            with self.kernel.inside(body):
                for step in range(steps):
                    self._multiply_in_groups(left, right, step * depth, adds or step > 0)
                self.kernel.insert(loop.YieldOp.make())
            self.kernel.insert(loop.ProductsOp.make((), (), [Region(body)]))
            return
        if not adds:
            self.clear()
        with self.kernel.loop(steps, "unrolled") as step:
            self._multiply_in_warps(left, right, step * depth)

    def wait(self, pending: int = 0) -> None:
        """For all products but the latest `pending`. Only with none can the sums be read."""
        if self.uses_groups:
            sums = [] if pending else [self.sums]
            self.kernel.insert(loop.AwaitProductsOp.make(sums, pending=pending))

    def _multiply_in_groups(
        self, left: Matrix | SSAValue, right: Matrix, k: int, adds: bool
    ) -> None:
        with self.kernel.loop(self.bands, "unrolled") as band:
            if isinstance(left, Matrix):
                first = (band * self.warps[0] + self.group * GROUP) * 16
                lhs, start, stride = left.shared, left.corner(first, Expr(k)), left.stride
            else:
                lhs, start, stride = left, Expr(k // 2), 0
            op = loop.GroupMmaOp.at(
                [start, right.corner(ZERO, Expr(k)), self.slot(band, ZERO, ZERO)],
                [lhs, right.shared, self.sums],
                columns=self.tile[1],
                lhs_is_fragment=lhs is left,
                lhs_stride=stride,
                rhs_stride=right.stride,
                adds=adds,
            )
            self.kernel.insert(op)

    def _multiply_in_warps(self, left: Matrix | SSAValue, right: Matrix, k: Expr) -> None:
        kernel, chunk = self.kernel, right.layout.chunk
        if isinstance(left, Matrix):
            lhs, start = kernel.alloc(self.bands * chunk, left.layout.element), ZERO
            with kernel.loop(self.bands, "unrolled") as band:
                self._load(left, self._first_row(band), k, lhs, band * chunk, is_left=True)
        else:
            lhs, start = left, k // 2
        rhs = kernel.alloc(chunk, right.layout.element)
        with kernel.loop(self.strips // 2, "unrolled") as pair:
            self._load(right, self._first_column(pair * 2), k, rhs, ZERO, is_left=False)
            with kernel.loop(self.bands * 2, "unrolled") as number:
                band, which = delinearize(number, (self.bands, 2))
                slot = self.slot(band, ZERO, pair * 2 + which)
                index = [start + band * chunk, which * (chunk // 2), slot]
                kernel.insert(loop.MmaOp.at(index, [lhs, rhs, self.sums]))

    def _load(
        self, matrix: Matrix, i: Expr, k: Expr, into: SSAValue, slot: Expr, is_left: bool
    ) -> None:
        """16 rows by one step of k: a left fragment, or two right ones."""
        layout, (slow, fast, line) = matrix.layout, delinearize(self.lane, (2, 2, 8))
        across, down = (fast, slow) if is_left else (slow, fast)
        i, k = i + across * 8, k + down * layout.chunk
        place = layout.place(self.kernel, *((i + line, k) if layout.is_along_k else (i, k + line)))
        index, buffers = [matrix.stage * layout.area + place, slot], [matrix.shared, into]
        self.kernel.insert(loop.LoadMatricesOp.at(index, buffers, transposed=not layout.is_along_k))

    @contextmanager
    def results(
        self, product: FlatProduct, corner: Index, element: Element
    ) -> Generator[tuple[Expr, Expr, Scalar]]:
        """Runs over the sums in wide vectors, after passing them through shared memory.

        Gives a row, a column and its sum as an `element`.
        Beyond an edge of the result, it repeats that edge.
        """
        kernel, (rows, columns) = self.kernel, self.tile
        pitch, threads = columns + STAGING_GAP, self.thread.high + 1
        with kernel.borrowing():
            staging = kernel.dynamic(rows * pitch, element)
        kernel.barrier()
        with kernel.loop(self.count // 2, "unrolled") as pair, kernel.lanes(2) as lane:
            band, strip, half = delinearize(pair, (self.bands, self.strips, 2))
            value = convert(kernel.load(self.sums, pair * 2 + lane), element)
            kernel.store(value, staging, self.row(band, half) * pitch + self.column(strip) + lane)
        kernel.barrier()
        lanes = product.result_lanes(min(BUFFER_ALIGNMENT // element.size, STAGING_GAP))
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
