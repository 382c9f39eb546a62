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


def multiply(task: Task, outputs: Sequence[SSAValue] = ()) -> list[Packed]:
    """Gives a buffer of sums for each product. `outputs` are where they will go, to prefetch."""
    plan, schedule, tasks = task.plan, task.plan.schedule, task.siblings()
    mask = Mask.of(plan) if schedule.skip_masked else None
    with _before_tasks(task.kernel):
        buffers = [_buffer(task, sums_layout(plan), plan.matrices.product.total) for _ in tasks]
        if mask:
            buffers[0].clear(plan.lanes)  # The consumers still compute on sums that are skipped.
    needed = NeededTiles(mask, task) if mask else None
    for sums in buffers if plan.accumulates else ():
        sums.clear(plan.lanes)
    with task.reduction_blocks() as reduction:
        shared: dict[tuple[bool, SSAValue], Operand] = {}
        for each, sums in zip(tasks, buffers, strict=True):
            keys = [(x is each.right, each.op.operands[x.side]) for x in (each.left, each.right)]
            for key in (key for key in keys if key not in shared):
                shared[key] = _operand(each, reduction, is_right=key[0])
            left, right = (shared[key] for key in keys)
            skips_zeros = schedule.skip_zeros and can_skip_zeros(plan)
            reach = NeededSteps(each, reduction, left, right) if skips_zeros else None
            coming = outputs if each is tasks[-1] else ()
            Tiles(each, reduction, left, right, sums).emit(coming, needed, reach)
    return buffers


def _operand(task: Task, reduction: Block, is_right: bool) -> Operand:
    plan = task.plan
    source, free, packing, layout, pack = (
        (task.right, task.columns, plan.right, right_layout, pack_right)
        if is_right
        else (task.left, task.rows, plan.left, left_layout, pack_left)
    )
    if packing is Packing.NONE:
        return source
    packed = _buffer(task, layout(plan), plan.matrices.product.element)
    with _unless_held(task, free, reduction):
        pack(plan, source, packed, free, reduction)
    return packed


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
