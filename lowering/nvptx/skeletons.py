"""A GPU's skeleton for each class of schedules."""

from xhlo.dialects.hlo.fusion import Schedule
from xhlo.dialects.hlo.schedules import gpu, shared
from xhlo.lowering.kernel.fusion import Skeleton
from xhlo.lowering.kernel.nests import launch_straight
from xhlo.lowering.nvptx.grid import GpuKernel
from xhlo.lowering.nvptx.matmul.cublas import cublas_skeleton
from xhlo.lowering.nvptx.matmul.sweeps import sweeps_skeleton
from xhlo.lowering.nvptx.matmul.tiled import tiled_skeleton
from xhlo.lowering.nvptx.matrices import matrices_skeleton
from xhlo.lowering.nvptx.nests import grid_skeleton, transpose_skeleton
from xhlo.lowering.nvptx.reductions import reduce_skeleton
from xhlo.lowering.nvptx.rows import rows_skeleton
from xhlo.lowering.nvptx.scan import scan_skeleton
from xhlo.lowering.nvptx.scatter import scatter_skeleton
from xhlo.lowering.nvptx.segments import segments_skeleton
from xhlo.lowering.nvptx.sorting.radix_sort import radix_skeleton
from xhlo.lowering.nvptx.sorting.sort import sort_skeleton

SKELETONS: dict[type[Schedule], Skeleton] = {
    shared.Straight: lambda fusion, _: launch_straight(GpuKernel(fusion, "tiny")),
    shared.Matrices: matrices_skeleton,
    gpu.Grid: grid_skeleton,
    gpu.Transpose: transpose_skeleton,
    gpu.RowReduce: reduce_skeleton,
    gpu.ColumnReduce: reduce_skeleton,
    gpu.TeamRows: rows_skeleton,
    gpu.BlockTiled: tiled_skeleton,
    gpu.TensorTiled: tiled_skeleton,
    gpu.Sweeps: sweeps_skeleton,
    gpu.Cublas: cublas_skeleton,
    gpu.WarpScan: scan_skeleton,
    gpu.AtomicScatter: scatter_skeleton,
    gpu.SegmentGrid: segments_skeleton,
    gpu.MergeSort: sort_skeleton,
    gpu.RadixSort: radix_skeleton,
}
