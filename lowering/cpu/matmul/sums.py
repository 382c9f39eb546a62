"""One task of a product, up to its sums: it packs blocks, and has the tiles multiply them."""

from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager, contextmanager

from xdsl.ir import SSAValue

from xhlo.dialects.hlo.schedules.cpu import Packing
from xhlo.dialects.index import ZERO
from xhlo.dialects.types.elements import S64, Element
from xhlo.lowering.cpu.matmul.blocks import Block
from xhlo.lowering.cpu.matmul.masks import Mask, NeededTiles
from xhlo.lowering.cpu.matmul.operands import Layout, Operand, Packed
from xhlo.lowering.cpu.matmul.packing import (
    left_layout,
    pack_left,
    pack_right,
    right_layout,
    sums_layout,
)
from xhlo.lowering.cpu.matmul.tasks import Task
from xhlo.lowering.cpu.matmul.tiles import Tiles
from xhlo.lowering.cpu.matmul.zeros import NeededSteps, can_skip_zeros
from xhlo.lowering.kernel.kernel import Kernel


def multiply(task: Task, outputs: Sequence[SSAValue] = ()) -> Packed:
    """Gives the buffer of the task's sums. `outputs` are where they will go, for prefetching."""
    plan, schedule, product = task.plan, task.plan.schedule, task.plan.matrices.product
    mask = Mask.of(plan) if schedule.skip_masked else None
    with _before_tasks(task.kernel):
        sums = _buffer(task, sums_layout(plan), product.total)
        if mask:
            sums.clear(plan.lanes)  # The consumers still compute on the sums that are skipped.
    needed = NeededTiles(mask, task) if mask else None
    if plan.accumulates:
        sums.clear(plan.lanes)
    with task.reduction_blocks() as reduction:
        left: Operand = task.left
        if plan.left is not Packing.NONE:
            left = _buffer(task, left_layout(plan), product.element)
            with _unless_held(task, task.rows, reduction):
                pack_left(plan, task.left, left, task.rows, reduction)
        right: Operand = task.right
        if plan.right is not Packing.NONE:
            right = _buffer(task, right_layout(plan), product.element)
            with _unless_held(task, task.columns, reduction):
                pack_right(plan, task.right, right, task.columns, reduction)
        skips_zeros = schedule.skip_zeros and can_skip_zeros(plan)
        reach = NeededSteps(task, reduction, left, right) if skips_zeros else None
        Tiles(task, reduction, left, right, sums).emit(outputs, needed, reach)
    return sums


def _buffer(task: Task, layout: Layout, element: Element) -> Packed:
    return Packed(task.kernel, task.kernel.alloc(layout.size, element.part), layout)


def _before_tasks(kernel: Kernel) -> AbstractContextManager[None]:
    """Around code that a thread runs once for a range of tasks."""
    return kernel.inside(kernel.root, None if kernel.block is kernel.root else kernel.root.last_op)


@contextmanager
def _unless_held(task: Task, free: Block, reduction: Block) -> Generator[None]:
    """Around the packing of a block, which is skipped if this thread packed it last."""
    kernel = task.kernel
    if task.plan.tasks == 1:
        yield
        return
    with _before_tasks(kernel):
        held = kernel.alloc(1, S64)
        kernel.store(kernel.constant(-1, S64), held, ZERO)
    wanted = kernel.integer(task.block_number(free, reduction)).cast(S64)
    with kernel.when(kernel.load(held, ZERO).ne(wanted)):
        kernel.store(wanted, held, ZERO)
        yield
