"""Sums of segments on a GPU, such as the rows of a sparse product."""

from xhlo.dialects import hlo
from xhlo.dialects.hlo.schedules.gpu import SegmentGrid
from xhlo.dialects.index import delinearize
from xhlo.dialects.types.arrays import count_of, shape_of
from xhlo.lowering.kernel.epilogue import Epilogue
from xhlo.lowering.kernel.fusion import FusionLowering, Tensors
from xhlo.lowering.kernel.segments import Segment
from xhlo.lowering.nvptx.grid import GpuKernel


def segments_skeleton(fusion: FusionLowering, schedule: SegmentGrid) -> Tensors:
    epilogue, sums = Epilogue(kernel := GpuKernel(fusion)), fusion.anchor(hlo.SegmentSumOp).result
    with kernel.threads(count_of(sums)) as thread:
        at = delinearize(thread, shape_of(sums))
        epilogue.store(Segment(kernel, at[0]).sum(at[1:]), at)
    return kernel.launch()
