"""The CPU's skeleton for dots and convolutions.

    for batch, block of columns, block of rows, in parallel:
        for block of the reduction:
            pack the blocks of both operands, with their producers, unless this thread has them
            for each tile: add its products to a buffer of sums
        compute the consumers from the sums, and store them

No tile sees a producer or a consumer, so the code for each is written once.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import contextmanager

from xdsl.ir import SSAValue

from xhlo.analysis.contraction import product_type
from xhlo.dialects import hlo
from xhlo.dialects.hlo.schedules.cpu import Packing, Tiled
from xhlo.dialects.index import ZERO, Expr, Index, linearize
from xhlo.dialects.types.arrays import count_of
from xhlo.dialects.types.counts import round_up
from xhlo.dialects.types.elements import S64, Element
from xhlo.lowering.cpu.matmul.blocks import Block
from xhlo.lowering.cpu.matmul.consumers import Results, each_sum
from xhlo.lowering.cpu.matmul.holes import Holes
from xhlo.lowering.cpu.matmul.masks import Mask, NeededColumns
from xhlo.lowering.cpu.matmul.matrices import Matrices
from xhlo.lowering.cpu.matmul.operands import Layout, Operand, Packed
from xhlo.lowering.cpu.matmul.packing import left_layout, pack_left, pack_right, right_layout
from xhlo.lowering.cpu.matmul.plan import Plan
from xhlo.lowering.cpu.matmul.product import Product
from xhlo.lowering.cpu.matmul.tasks import Task
from xhlo.lowering.cpu.matmul.tiles import Tiles
from xhlo.lowering.cpu.matmul.triangles import NeededSteps, may_be_triangular
from xhlo.lowering.cpu.spread import combine, spread
from xhlo.lowering.elemental.arithmetic import convert
from xhlo.lowering.kernel.fusion import FusionLowering
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.scalar.values import Scalar


def tiled_skeleton(fusion: FusionLowering, schedule: Tiled) -> Sequence[SSAValue]:
    op = fusion.anchor(hlo.ProductOp)
    for side, is_wanted in enumerate((schedule.precompute_lhs, schedule.precompute_rhs)):
        if is_wanted:
            fusion.precompute(op.operands[side])
    matrices = Matrices.of(Product(fusion)).viewed(schedule)
    return ProductKernel(fusion, Plan(matrices, schedule)).lower()


class ProductKernel:
    def __init__(self, fusion: FusionLowering, plan: Plan) -> None:
        self.plan, self.product = plan, plan.matrices.product
        self.holes, self.kernel = Holes.of(fusion, self.product), Kernel(fusion)

    def lower(self) -> Sequence[SSAValue]:
        kernel, plan, product = self.kernel, self.plan, self.product
        if plan.parts == 1:
            results = Results(kernel, plan.matrices)
            with self._sums(results.buffers) as (_, total, at):
                results.store(total, at)
            return kernel.launch()
        element, count = product_type(product.op), count_of(product.op.result)
        partials = kernel.output([plan.parts, count], element)
        with self._sums([]) as (task, total, at):
            place = task.part, linearize(at, product.shape)
            kernel.store(convert(total, element), partials, place)
        return combine(kernel.fusion, kernel.fusion, kernel.launch(), plan.schedule.threads)

    @contextmanager
    def _sums(self, outputs: Sequence[SSAValue]) -> Generator[tuple[Task, Scalar, Index]]:
        """Loops over the tasks, and over each one's sums once they are complete."""
        kernel, plan, schedule = self.kernel, self.plan, self.plan.schedule
        height = round_up(plan.rows.size, plan.tile.rows)
        width = round_up(plan.columns.size, plan.tile.columns)
        sums = self._buffer(Layout.of(height, width, True, self.product), self.product.total)
        if mask := Mask.of(plan) if schedule.skip_masked else None:
            sums.clear(plan.lanes)  # The consumers still compute on the sums that are skipped.
        with spread(kernel, [plan.tasks], schedule.threads) as (number,):
            task = Task(kernel, plan, number)
            needed = NeededColumns(mask, task) if mask else None
            if plan.accumulates:
                sums.clear(plan.lanes)
            with task.reduction_blocks() as reduction:
                skips_zeros = schedule.skip_zeros and may_be_triangular(plan)
                reach = NeededSteps(task, reduction) if skips_zeros else None
                left, right = self._left(task, reduction), self._right(task, reduction, reach)
                if reach:
                    reach.inspect_left(left)
                tiles = Tiles(task, reduction, left, right, sums)
                tiles.emit(outputs, needed, reach)
            with each_sum(task, sums, self.holes) as (total, at):
                yield task, total, at

    def _left(self, task: Task, reduction: Block) -> Operand:
        if self.plan.left is Packing.NONE:
            return task.left
        packed = self._buffer(left_layout(self.plan), self.product.element)
        with self._unless_held(task.block_number(task.rows, reduction)):
            pack_left(self.plan, task.left, packed, task.rows, reduction)
        return packed

    def _right(self, task: Task, reduction: Block, reach: NeededSteps | None) -> Operand:
        if self.plan.right is Packing.NONE:
            return task.right
        packed = self._buffer(right_layout(self.plan), self.product.element)
        with self._unless_held(task.block_number(task.columns, reduction)):
            pack_right(self.plan, task.right, packed, task.columns, reduction)
            if reach:
                reach.inspect_right(packed)
        return packed

    def _buffer(self, layout: Layout, element: Element) -> Packed:
        return Packed(self.kernel, self.kernel.alloc(layout.size, element.part), layout)

    @contextmanager
    def _unless_held(self, number: Expr) -> Generator[None]:
        """Around the packing of a block, which is skipped if this thread packed it last."""
        kernel = self.kernel
        if self.plan.tasks == 1:
            yield
            return
        with kernel.inside(kernel.root, kernel.root.last_op):  # Before the loop over tasks.
            held = kernel.alloc(1, S64)
            kernel.store(kernel.constant(-1, S64), held, ZERO)
        wanted = kernel.integer(number).cast(S64)
        with kernel.when(kernel.load(held, ZERO).ne(wanted)):
            kernel.store(wanted, held, ZERO)
            yield
