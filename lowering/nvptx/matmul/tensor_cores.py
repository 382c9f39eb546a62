"""Products on the tensor cores, by `mma.sync` or by Hopper's `wgmma`."""

from xdsl.ir import Block, Region, SSAValue

from xhlo.dialects import loop
from xhlo.dialects.index import ZERO, Expr, delinearize
from xhlo.dialects.types.counts import ceil_div
from xhlo.lowering.nvptx.matmul.panels import Matrix
from xhlo.lowering.nvptx.matmul.warp_sums import BAND, WarpSums

GROUP = 4
"""The warps of one `wgmma`."""


class TensorSums(WarpSums):
    """Their arrangement is `FRAGMENTS`. Two strips of them can serve as a left operand."""

    def __post_init__(self) -> None:
        super().__post_init__()
        is_column = self.warps[0] % GROUP == 0 and self.warps[1] == 1
        self.uses_groups = self.kernel.target.has_warp_groups and is_column
        self.group = self.warp[0] // GROUP
        if self.uses_groups and self.group.terms:
            # After a shuffle, the assembler knows that the whole warp has the same number.
            number = self.kernel.shuffle(self.kernel.integer(self.group), "idx", ZERO)
            self.group = self.kernel.bound(number, 0, self.group.high)

    def multiply(self, left: Matrix | SSAValue, right: Matrix, length: int, adds: bool) -> None:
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
        if self.uses_groups:
            sums = [] if pending else [self.sums]
            self.kernel.insert(loop.AwaitProductsOp.make(sums, pending=pending))

    def _multiply_in_groups(
        self, left: Matrix | SSAValue, right: Matrix, k: int, adds: bool
    ) -> None:
        with self.kernel.loop(self.bands, "unrolled") as band:
            if isinstance(left, Matrix):
                first = (band * self.warps[0] + self.group * GROUP) * BAND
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
        place = matrix.place(self.kernel, *((i + line, k) if layout.is_along_k else (i, k + line)))
        index, buffers = [place, slot], [matrix.shared, into]
        self.kernel.insert(loop.LoadMatricesOp.at(index, buffers, transposed=not layout.is_along_k))
