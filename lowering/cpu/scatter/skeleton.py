"""The CPU's skeleton for scatter. It runs over the updates, and writes into the operand.

Tasks share out only what cannot collide, or what combines to the same bits in any order.
"""

import math

from xhlo.analysis.split import Split
from xhlo.dialects import hlo
from xhlo.dialects.hlo.schedules.cpu import Divide, Scatter
from xhlo.dialects.index import delinearize
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.counts import ceil_div, round_up
from xhlo.lowering.cpu.scatter.owners import scatter_by_owner
from xhlo.lowering.cpu.scatter.runs import scatter_by_runs
from xhlo.lowering.cpu.scatter.updates import Updates, Writer
from xhlo.lowering.cpu.spread import piece_of, spread, spread_vectors
from xhlo.lowering.elemental.folder import Folder
from xhlo.lowering.kernel.fusion import FusionLowering, Tensors
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.kernel.records import Records


def scatter_skeleton(fusion: FusionLowering, schedule: Scatter) -> Tensors:
    updates, divide = Updates(fusion.anchor(hlo.ScatterOp)), schedule.divide
    if divide is Divide.COLUMNS:
        require(updates.has_columns, "windows do not line up in columns")
    if divide in (Divide.SLABS, Divide.RUNS):
        require(updates.has_slabs, "a window may lie in several slabs")
    require(divide is not Divide.RUNS or updates.vectors > 1, "there is only one index vector")
    require(divide is not Divide.COPIES or updates.batches == 1, "copies cannot have batches")
    ways = {Divide.COPIES: _on_copies, Divide.SLABS: scatter_by_owner, Divide.RUNS: scatter_by_runs}
    return fusion.picked(ways.get(divide, _in_place)(fusion, updates, schedule))


def _in_place(fusion: FusionLowering, updates: Updates, schedule: Scatter) -> Tensors:
    parts = schedule.split if schedule.divide is Divide.INDICES else 1
    columns = schedule.split if schedule.divide is Divide.COLUMNS else 1
    firsts, kernel = [fusion.materialize(fill) for fill in updates.op.inputs], Kernel(fusion)
    results = Records(kernel, list(map(kernel.output_like, updates.op.results, firsts)))
    length = updates.shape[updates.inner[0]] if updates.inner else 1
    width = Split.of(length, columns, 8).size
    size = updates.part_size(parts)
    grid = *updates.sizes(updates.outer), ceil_div(updates.vectors, size), ceil_div(length, width)
    with spread(kernel, grid, schedule.threads) as (*outer, part, column):
        share = column * width, piece_of(length, width, column)
        Writer(updates, results, outer=outer, columns=share).apply_part(size, part)
    return kernel.launch()


def _on_copies(fusion: FusionLowering, updates: Updates, schedule: Scatter) -> Tensors:
    kernel, op, size = Kernel(fusion), updates.op, updates.part_size(schedule.split)
    count, length = ceil_div(updates.vectors, size), math.prod(updates.target)
    # No two copies share a cache line.
    pitch = round_up(length, 64)
    copies = Records.outputs(kernel, (count, pitch), updates.elements)
    with spread(kernel, [count], schedule.threads) as (part,):
        with kernel.loop(pitch, "vector") as i:
            copies[part * pitch + i] = Folder.of(op.combiner, kernel).identities
        Writer(updates, copies, origin=part * pitch).apply_part(size, part)
    tensors = kernel.launch()

    kernel = Kernel(fusion, "combine")
    results = Records.outputs(kernel, updates.target, updates.elements)
    with spread_vectors(kernel, [length], schedule.threads) as (i,):
        firsts = [kernel[fill, delinearize(i, updates.target)] for fill in op.inputs]
        results[i] = Folder.of(op.combiner, kernel).along(
            count, firsts, lambda part: [kernel[each, (part, i)] for each in tensors], "serial"
        )
    return kernel.launch()
