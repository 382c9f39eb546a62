"""The CPU's skeleton for each class of schedules."""

from xhlo.dialects.hlo.fusion import Schedule
from xhlo.dialects.hlo.schedules import cpu, shared
from xhlo.lowering.cpu.fourier.skeleton import fourier_skeleton
from xhlo.lowering.cpu.matmul.skeleton import tiled_skeleton
from xhlo.lowering.cpu.matrices import matrices_skeleton
from xhlo.lowering.cpu.nest import nest_skeleton
from xhlo.lowering.cpu.rows import rows_skeleton
from xhlo.lowering.cpu.scan import scan_skeleton
from xhlo.lowering.cpu.scatter.skeleton import scatter_skeleton
from xhlo.lowering.cpu.segments import segments_skeleton
from xhlo.lowering.cpu.sorting.sort import sort_skeleton
from xhlo.lowering.cpu.sorting.top_k import select_skeleton
from xhlo.lowering.kernel.fusion import Skeleton
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.kernel.nests import launch_straight

SKELETONS: dict[type[Schedule], Skeleton] = {
    shared.Straight: lambda fusion, _: launch_straight(Kernel(fusion)),
    shared.Matrices: matrices_skeleton,
    cpu.Nest: nest_skeleton,
    cpu.Rows: rows_skeleton,
    cpu.Tiled: tiled_skeleton,
    cpu.Scan: scan_skeleton,
    cpu.Scatter: scatter_skeleton,
    cpu.Segments: segments_skeleton,
    cpu.Sort: sort_skeleton,
    cpu.Select: select_skeleton,
    cpu.Fourier: fourier_skeleton,
}
