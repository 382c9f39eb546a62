"""Linear algebra on a batch of matrices, with one in each vector lane."""

from xhlo.dialects.hlo.schedules.shared import Matrices
from xhlo.dialects.index import delinearize
from xhlo.dialects.types.counts import ceil_div
from xhlo.lowering.cpu.spread import least, spread
from xhlo.lowering.kernel.fusion import FusionLowering, Tensors
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.linalg.batch import Batch
from xhlo.lowering.linalg.workspace import Seat


def matrices_skeleton(fusion: FusionLowering, schedule: Matrices) -> Tensors:
    batch = Batch(kernel := Kernel(fusion), schedule)
    lanes, vectors = schedule.lanes, ceil_div(batch.run, schedule.lanes)
    tasks = batch.count * vectors
    with spread(kernel, [tasks], schedule.threads) as (task,):
        outer, vector = delinearize(task, [batch.count, vectors])
        # The last vector of a run overlaps the one before, which spares it all masks.
        first = least(kernel, vector * lanes, batch.run - lanes)
        with kernel.loop(lanes, "vector", lanes=lanes) as lane:
            shared = Seat(lane, lanes, task, tasks) if schedule.threads else Seat(lane, lanes)
            batch.solve(outer, first + lane, Seat(lane, lanes), shared)
    return batch.launch()
