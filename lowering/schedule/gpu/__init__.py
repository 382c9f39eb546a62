"""The GPU's chooser for each kind of fusion. One that gives None leaves it to a plain grid."""

import math
from collections.abc import Callable

from xdsl.ir import Operation

from xhlo.analysis.fusion import Fusion
from xhlo.dialects import hlo
from xhlo.dialects.hlo.fusion import FusionKind, Schedule
from xhlo.dialects.hlo.schedules.gpu import SegmentGrid
from xhlo.dialects.types.arrays import count_of
from xhlo.lowering.schedule.gpu.grid import choose_grid, choose_scatter
from xhlo.lowering.schedule.gpu.matmul import choose_product, choose_sweeps
from xhlo.lowering.schedule.gpu.reductions import choose_reduce, choose_scan, choose_team_rows
from xhlo.lowering.schedule.gpu.reductions import choose_stage as choose_stage
from xhlo.lowering.schedule.gpu.sort import choose_sort
from xhlo.lowering.schedule.matrices import choose_matrices

CHOOSERS: dict[str, Callable[[Fusion], Schedule | None]] = {
    FusionKind.DOT: choose_product,
    FusionKind.REDUCE: choose_reduce,
    FusionKind.SCAN: choose_scan,
    FusionKind.SCATTER: choose_scatter,
    FusionKind.SEGMENTS: lambda _: SegmentGrid(),
    FusionKind.SORT: choose_sort,
    FusionKind.TOPK: choose_sort,
}

LONGEST_SERIAL = 256
"""The steps of a reduction that a plain grid leaves to one thread."""


def choose(fusion: Fusion) -> Schedule | None:
    if fusion.kind == FusionKind.ROW:
        has_dots = any(stage.dot for stage in fusion.stages)
        return choose_sweeps(fusion) if has_dots else choose_team_rows(fusion)
    if fusion.kind == FusionKind.MATRIX:
        return choose_matrices(fusion)
    is_full = all(count_of(value) for op in fusion.anchors for value in op.operands)
    special = CHOOSERS[fusion.kind](fusion) if fusion.kind in CHOOSERS and is_full else None
    return special or choose_grid(fusion)


def goes_first(op: Operation) -> bool:
    is_long = isinstance(op, hlo.ReduceOp) and math.prod(op.reduction_shape) > LONGEST_SERIAL
    return is_long and count_of(op.results[0]) > 0
