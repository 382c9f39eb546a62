"""Sums of segments on the CPU, such as the rows of a sparse product.

for block of segments, in parallel:
    for segment, and for each of its columns in vector lanes:
        add up its terms in registers
"""

import math

from xhlo.dialects import hlo
from xhlo.dialects.hlo.schedules.cpu import Segments
from xhlo.dialects.index import delinearize
from xhlo.dialects.types.arrays import shape_of
from xhlo.dialects.types.counts import ceil_div
from xhlo.lowering.cpu.spread import piece_of, spread
from xhlo.lowering.kernel.epilogue import Epilogue
from xhlo.lowering.kernel.fusion import FusionLowering, Tensors
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.kernel.segments import Segment


def segments_skeleton(fusion: FusionLowering, schedule: Segments) -> Tensors:
    epilogue = Epilogue(kernel := Kernel(fusion))
    (count, *columns), block = shape_of(fusion.anchor(hlo.SegmentSumOp).result), schedule.block
    with (
        spread(kernel, [ceil_div(count, block)], schedule.threads) as (task,),
        kernel.loop(piece_of(count, block, task)) as k,
    ):
        segment, width = Segment(kernel, number := task * block + k), math.prod(columns)
        with kernel.loop(width, "vector", lanes=schedule.lanes) as j:
            column = delinearize(j, columns)
            total = segment.sum(column, schedule.lanes if width == 1 else 1)
            epilogue.store(total, (number, *column))
    return kernel.launch()
