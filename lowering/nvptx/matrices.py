"""Linear algebra on a batch of matrices, with one in each thread."""

from xhlo.dialects.hlo.schedules.shared import Matrices
from xhlo.dialects.index import ZERO, delinearize
from xhlo.dialects.ir.op import require
from xhlo.lowering.kernel.fusion import FusionLowering, Tensors
from xhlo.lowering.linalg.batch import Batch
from xhlo.lowering.linalg.workspace import Seat
from xhlo.lowering.nvptx.grid import GpuKernel

THREADS = 64
"""Of a block. Each has much to do, so even a short batch should reach many processors."""


def matrices_skeleton(fusion: FusionLowering, schedule: Matrices) -> Tensors:
    require(schedule.lanes == schedule.row_lanes == 1, "a GPU's thread has one lane")
    batch = Batch(kernel := GpuKernel(fusion), schedule)
    with kernel.threads(count := batch.count * batch.run, THREADS) as thread:
        outer, inner = delinearize(thread, [batch.count, batch.run])
        batch.solve(outer, inner, Seat(ZERO, 1), Seat(thread, count))
    return batch.launch()
