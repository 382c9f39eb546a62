"""The CPU's chooser for each kind of fusion. One that gives None leaves it to a plain nest."""

from collections.abc import Callable

from xdsl.ir import Operation

from xhlo.analysis.fusion import Fusion
from xhlo.dialects.hlo.fusion import FusionKind, Schedule
from xhlo.lowering.schedule.cpu.fourier import choose_fourier
from xhlo.lowering.schedule.cpu.irregular import (
    choose_scan,
    choose_scatter,
    choose_segments,
    choose_sort,
    choose_top_k,
)
from xhlo.lowering.schedule.cpu.matmul import choose_tiled
from xhlo.lowering.schedule.cpu.nest import choose_nest
from xhlo.lowering.schedule.cpu.rows import choose_rows
from xhlo.lowering.schedule.cpu.rows import choose_stage as choose_stage
from xhlo.lowering.schedule.matrices import choose_matrices

CHOOSERS: dict[str, Callable[[Fusion], Schedule | None]] = {
    FusionKind.DOT: choose_tiled,
    FusionKind.ROW: choose_rows,
    FusionKind.SCAN: choose_scan,
    FusionKind.SCATTER: choose_scatter,
    FusionKind.SEGMENTS: choose_segments,
    FusionKind.SORT: choose_sort,
    FusionKind.TOPK: choose_top_k,
    FusionKind.FFT: choose_fourier,
    FusionKind.MATRIX: choose_matrices,
}


def choose(fusion: Fusion) -> Schedule:
    special = CHOOSERS[fusion.kind](fusion) if fusion.kind in CHOOSERS else None
    return special or choose_nest(fusion.footprint(), fusion.target)


def goes_first(op: Operation) -> bool:
    return False
