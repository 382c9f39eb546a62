"""Chooses the `tiled` schedule of a dot in a row fusion, whose block of rows is given."""

from dataclasses import replace

from xhlo.analysis.fusion import RowStage
from xhlo.dialects.hlo.schedules.cpu import SQUARE, Along, Packing, Tiled
from xhlo.lowering.cpu.matmul.matrices import Matrices
from xhlo.lowering.cpu.matmul.packing import left_layout, right_layout, sums_layout
from xhlo.lowering.cpu.matmul.plan import Plan
from xhlo.lowering.cpu.matmul.product import Product
from xhlo.lowering.schedule.cpu.matmul import by_cycles, drafts, finished, fitting_panels

MOST_STEPS, MOST_PANELS = 1024, 8


def choose_dot_stage(stage: RowStage, block: int, room: int) -> Tiled:
    """With so many bytes for its buffers."""
    matrices = Matrices.of(Product(stage))
    sides = [matrices, matrices.transposed()] if stage.sums_columns else [matrices]
    plans = fitting_panels(sides) or [plan for view in sides for plan in drafts(view)]
    best = by_cycles(_blocked(plan, stage, block, room) for plan in plans)[:1]
    return replace(finished(best), split=1, threads=False)


def _blocked(draft: Plan, stage: RowStage, block: int, room: int) -> Plan:
    """Starts from all the columns, so that they are packed once, and halves what does not fit."""
    m = draft.matrices
    columns = MOST_PANELS * draft.tile.columns if m.right.is_packed else m.columns.size
    other = 4 * block if stage.sums_columns else min(m.reduction.size, MOST_STEPS)
    while True:
        sizes = (other, columns, block) if stage.sums_columns else (block, columns, other)
        plan = Plan(m, replace(draft.schedule, outer=Along.ROWS, block=sizes))
        if _buffer_bytes(plan) <= room or columns == other == 1:
            return plan
        columns, other = (columns // 2, other) if columns > other else (columns, other // 2)


def _buffer_bytes(plan: Plan) -> int:
    """Those of the sums and the packed blocks, with some to spare for small buffers."""
    layouts = [sums_layout(plan)]
    layouts += [left_layout(plan)] if plan.left is not Packing.NONE else []
    layouts += [right_layout(plan)] if plan.right is not Packing.NONE else []
    spare = 2 * SQUARE * (plan.reduction.size + 64)
    return (sum(layout.size for layout in layouts) + spare) * plan.matrices.product.total.part.size
