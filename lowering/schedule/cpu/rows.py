"""Chooses how many rows go through the stages of a row fusion together, and the loops of each."""

import math

from xhlo.analysis.fusion import Fusion, RowStage
from xhlo.analysis.split import Split
from xhlo.dialects.hlo.fusion import Schedule
from xhlo.dialects.hlo.schedules.cpu import Nest, Rows
from xhlo.dialects.types.arrays import bytes_of, count_of
from xhlo.dialects.types.counts import ceil_div, power_of_two_below
from xhlo.lowering.schedule.cpu.nest import choose_nest

MOST_PARTIAL_SUMS = 64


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
    block = power_of_two_below(min(fitting, ceil_div(rows, tasks)))

    # Stages take turns at memory and at arithmetic, so the busiest fetches for the rest.
    busiest = max(stages, key=lambda stage: (math.prod(stage.shape), stage.by_rows.work))
    split = Split.of(ceil_div(rows, block), tasks).parts
    return Rows(block=block, split=split, prefetch=stages.index(busiest))


def choose_stage(stage: RowStage, whole: Schedule) -> Nest:
    block = whole.block if isinstance(whole, Rows) and not stage.sums_columns else None
    return choose_nest(stage.by_rows, stage.target, block, is_stage=True)
