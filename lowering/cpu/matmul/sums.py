"""One task of a product, up to its sums: it packs blocks, and has the tiles multiply them."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

from xdsl.ir import SSAValue

from xhlo.dialects.hlo.schedules.cpu import Packing
from xhlo.dialects.index import ZERO
from xhlo.dialects.types.elements import S64, Element
from xhlo.lowering.cpu.matmul.blocks import Block
from xhlo.lowering.cpu.matmul.lookahead import NextBlock, Runs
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
        lefts = _operands(tasks, reduction, is_right=False)
        rights = _operands(tasks, reduction, is_right=True)
        runs = Runs.of(plan) if schedule.prefetch_right else None
        for each, sums, left, right in zip(tasks, buffers, lefts, rights, strict=True):
            skips_zeros = schedule.skip_zeros and can_skip_zeros(plan)
            reach = NeededSteps(each, reduction, left, right) if skips_zeros else None
            fetch = runs and NextBlock(each, tasks, reduction, runs)
            coming = outputs if each is tasks[-1] else ()
            Tiles(each, reduction, left, right, sums, fetch).emit(coming, needed, reach)
    return buffers


def _operands(tasks: Sequence[Task], reduction: Block, is_right: bool) -> Iterator[Operand]:
    """One side for each product, packed when its turn comes. One that they share is packed once."""
    plan, free = tasks[0].plan, tasks[0].columns if is_right else tasks[0].rows
    packing, layout, pack = (
        (plan.right, right_layout, pack_right) if is_right else (plan.left, left_layout, pack_left)
    )
    sources = [task.right if is_right else task.left for task in tasks]
    if packing is Packing.NONE:
        yield from sources
        return
    is_shared = len({source.op.operands[source.side] for source in sources}) == 1
    is_kept = is_shared or plan.reduction.blocks == 1
    packed = None
    for task, source in zip(tasks, sources, strict=True):
        if not (packed and is_shared):
            if is_kept or not packed:
                packed = _buffer(task, layout(plan), plan.matrices.product.element)
            with _unless_held(task, free, reduction) if is_kept else nullcontext():
                pack(plan, source, packed, free, reduction)
        yield packed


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
