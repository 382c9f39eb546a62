"""Chooses how many rows go through the stages of a row fusion together, and the loops of each."""

import math

from xhlo.analysis.contraction import Axes
from xhlo.analysis.fusion import Fusion, RowStage
from xhlo.analysis.split import Split
from xhlo.dialects import hlo
from xhlo.dialects.hlo.fusion import Schedule
from xhlo.dialects.hlo.schedules.cpu import Nest, Rows, Tiled
from xhlo.dialects.types.arrays import bytes_of, count_of
from xhlo.dialects.types.counts import ceil_div, power_of_two_below
from xhlo.lowering.cpu.matmul.blocks import Blocking
from xhlo.lowering.schedule.cpu.dot_stage import choose_dot_stage
from xhlo.lowering.schedule.cpu.nest import choose_nest
from xhlo.runtime.abi import KERNEL_STACK_BYTES

MOST_PARTIAL_SUMS, MOST_PARTIAL_PRODUCTS = 64, 16

TILE_ROWS = 12
"""A multiple of the usual heights of a dot's register tile."""


def choose_rows(fusion: Fusion) -> Rows:
    """All that the stages touch for one block is to fill three quarters of the L1 cache.

    A softmax of f32[4096, 1024] touches just over 12 KiB a row, so with 32 KiB a block is 1 row.
    """
    stages, rows, target = fusion.stages, fusion.op.rows, fusion.target
    touched = {fusion.resolve(load.value) for s in stages for load in s.by_rows.loads}
    touched |= {value for stage in stages for value in stage.outputs}
    row_bytes = sum(bytes_of(v) // rows for v in touched if count_of(v) % rows == 0)
    fitting = target.l1_bytes * 3 // 4 // max(row_bytes, 1)

    tasks = target.tasks_for(sum(stage.by_rows.work for stage in stages))
    summing = (op for stage in stages if stage.sums_columns for op in stage.reductions)
    if sums := sum(bytes_of(result) for op in summing for result in op.results):
        tasks = min(tasks, MOST_PARTIAL_SUMS, max(target.l2_bytes // sums, 4))
        # Each block costs a sum a load and a store, so a sum wants a few rows at least.
        fitting = max(fitting, 4 if row_bytes < 1 << 16 else 1)
    if any(stage.dot for stage in stages):
        return _around_dots(fusion, tasks)
    block = power_of_two_below(min(fitting, ceil_div(rows, tasks)))

    # Stages take turns at memory and at arithmetic, so the busiest fetches for the rest.
    busiest = max(stages, key=lambda stage: (math.prod(stage.shape), stage.by_rows.work))
    split = Split.of(ceil_div(rows, block), tasks).parts
    return Rows(block=block, split=split, prefetch=stages.index(busiest))


def _around_dots(fusion: Fusion, tasks: int) -> Rows:
    """Each block reads all of a dot's right matrix, so here the L2 cache bounds the block.

    A dot that sums the rows also adds to all its results for each block, and wants twice as many.
    """
    sums = any(stage.dot and stage.sums_columns for stage in fusion.stages)
    row_bytes, group = max(_row_bytes(fusion), 1), fusion.group
    wanted = min(max(fusion.target.l2_bytes // 2 // row_bytes, 2 * TILE_ROWS), 4 * TILE_ROWS)
    most = max(min(wanted << sums, KERNEL_STACK_BYTES * 5 // 8 // row_bytes), 1)
    block = Blocking.even(Axes((), (group,)), most, TILE_ROWS).size
    tasks = min(tasks, MOST_PARTIAL_PRODUCTS) if sums else tasks
    split = min(tasks, fusion.op.rows // group * ceil_div(group, block))
    may_mask = any(isinstance(op, hlo.SelectOp | hlo.AddOp) for s in fusion.stages for op in s.ops)
    return Rows(block=block, split=split, skip_vanishing=may_mask)


def _row_bytes(fusion: Fusion) -> int:
    return sum(map(bytes_of, set(fusion.row_buffers.values()))) // fusion.op.rows


def choose_stage(stage: RowStage, whole: Schedule) -> Nest | Tiled:
    assert isinstance(whole, Rows)
    if stage.dot:
        # The dots share what the rows leave of the stack.
        room = KERNEL_STACK_BYTES - whole.block * _row_bytes(stage.whole)
        dots = sum(bool(other.dot) for other in stage.whole.stages)
        return choose_dot_stage(stage, whole.block, room // dots)
    block = None if stage.sums_columns else whole.block
    return choose_nest(stage.by_rows, stage.target, block, is_stage=True)
