"""The CPU's skeleton for dots and convolutions.

    for batch, block of columns, block of rows, in parallel:
        for block of the depth:
            pack the blocks of both factors, with their producers, unless this thread has them
            for each tile: add its products to a buffer of sums
        compute the consumers from the sums, and store them

No tile sees a producer or a consumer, so the code for each is written once.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import contextmanager

from xdsl.ir import SSAValue

from xhlo.dialects.index import ZERO, Expr
from xhlo.dialects.types.arrays import count_of, element_of
from xhlo.dialects.types.counts import round_up
from xhlo.dialects.types.elements import PRED, S64, Element
from xhlo.lowering.cpu.loops import compute
from xhlo.lowering.cpu.matmul.axes import Block
from xhlo.lowering.cpu.matmul.consumers import Results, add_parts, each_sum
from xhlo.lowering.cpu.matmul.factors import Factor, Layout, Packed
from xhlo.lowering.cpu.matmul.hoisting import loop_around, pack_before_loop
from xhlo.lowering.cpu.matmul.holes import Holes
from xhlo.lowering.cpu.matmul.lookahead import Lookahead
from xhlo.lowering.cpu.matmul.masks import Mask, NeededColumns
from xhlo.lowering.cpu.matmul.matrices import Matrices
from xhlo.lowering.cpu.matmul.packing import left_layout, pack_left, pack_right, right_layout
from xhlo.lowering.cpu.matmul.plan import Packing, Plan
from xhlo.lowering.cpu.matmul.product import Product
from xhlo.lowering.cpu.matmul.search import choose_plan
from xhlo.lowering.cpu.matmul.tasks import Task, each_task
from xhlo.lowering.cpu.matmul.tiles import Tiles
from xhlo.lowering.cpu.matmul.triangles import NeededDepth, may_be_triangular
from xhlo.lowering.kernel.kernel import FusionLowering, Kernel

MOST_REPEATED_WORK = 24
"""Instructions for an element. A producer that packing would repeat for more is stored first."""


def dot_skeleton(fusion: FusionLowering) -> Sequence[SSAValue] | None:
    (op,) = fusion.anchors
    if element_of(op.results[0]) is PRED or not all(map(count_of, (*op.operands, *op.results))):
        return None
    plan = _plan(fusion)
    left = op.operands[plan.matrices.left_side]
    repeated = plan.matrices.left.work * (plan.columns.blocks - 1)
    if plan.left is not Packing.NONE and repeated > MOST_REPEATED_WORK and fusion.is_inside(left):
        (fusion.computed[left],) = compute(fusion, [left])
        plan = _plan(fusion)
    return ProductKernel(plan).lower()


def _plan(fusion: FusionLowering) -> Plan:
    matrices = Matrices.of(Product(fusion))
    sides = enumerate((matrices.left, matrices.right))
    return choose_plan(matrices, [side for side, matrix in sides if loop_around(fusion, matrix)])


class ProductKernel:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.product = plan, plan.matrices.product
        self.weight = pack_before_loop(plan) if plan.is_hoisted else None
        self.holes = Holes.of(self.product)
        self.kernel = Kernel(self.product.fusion)

    def lower(self) -> Sequence[SSAValue]:
        kernel, plan, product = self.kernel, self.plan, self.product
        if plan.parts == 1:
            results = Results(kernel, plan.matrices, self.holes)
            with self._tasks(results.buffers) as (task, sums), each_sum(task, sums) as (total, at):
                results.store(total, at)
            return kernel.launch()
        parts = kernel.output([plan.parts, *product.shape], product.total)
        with self._tasks([]) as (task, sums), each_sum(task, sums) as (total, at):
            kernel.store(total, parts, (task.part, *at))
        return add_parts(plan, self.holes, *kernel.launch())

    @contextmanager
    def _tasks(self, outputs: Sequence[SSAValue]) -> Generator[tuple[Task, Packed]]:
        """Loops over the tasks, and gives each once its sums are complete."""
        kernel, plan, total = self.kernel, self.plan, self.product.total
        height = round_up(plan.rows.size, plan.tile.rows)
        width = round_up(plan.columns.size, plan.tile.columns)
        sums = self._buffer(Layout.of(height, width, True, total), total)
        if mask := Mask.of(plan):
            sums.clear(plan.lanes)  # The consumers still compute on the sums that are skipped.
        with each_task(kernel, plan) as task:
            needed = NeededColumns(mask, task) if mask else None
            if plan.accumulates:
                sums.clear(plan.lanes)
            with task.depth_blocks() as depth:
                reach = NeededDepth(task, depth) if may_be_triangular(plan) else None
                left, right = self._left(task, depth), self._right(task, depth, reach)
                if reach:
                    reach.inspect_left(left)
                tiles = Tiles(task, depth, left, right, sums)
                tiles.emit(Lookahead(task, depth, outputs), needed, reach)
            yield task, sums

    def _left(self, task: Task, depth: Block) -> Factor:
        if self.plan.left is Packing.NONE:
            return task.left
        packed = self._buffer(left_layout(self.plan), self.product.element)
        with self._unless_held(task.block_number(task.rows, depth)):
            pack_left(self.plan, task.left, packed, task.rows, depth)
        return packed

    def _right(self, task: Task, depth: Block, reach: NeededDepth | None) -> Factor:
        if self.plan.right is Packing.NONE:
            return task.right
        layout, number = right_layout(self.plan), task.block_number(task.columns, depth)
        if self.weight is not None:
            return Packed(self.kernel, self.kernel.reach(self.weight), layout, number * layout.size)
        packed = self._buffer(layout, self.product.element)
        with self._unless_held(number):
            pack_right(self.plan, task.right, packed, task.columns, depth)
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
