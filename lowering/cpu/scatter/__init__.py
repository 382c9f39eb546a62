"""The CPU's skeleton for scatter. It runs over the updates, and writes into the operand.

Threads take apart only what cannot collide, or what combines to the same bits in any order:

| they divide | if |
| --- | --- |
| the batches | there are enough |
| the index vectors | these are promised to be unique |
| the index vectors, each task with a copy of the result | that is small, and the combiner exact |
| the columns of the window | it is very wide |
| the result, once the index vectors are sorted by their owner | a window fills some vectors |
"""

import math
from collections.abc import Sequence

from xdsl.ir import SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.monoids import monoids_of
from xhlo.dialects.index import delinearize
from xhlo.dialects.types.arrays import bytes_of
from xhlo.dialects.types.counts import ceil_div, round_up
from xhlo.dialects.types.elements import Kind
from xhlo.lowering.cpu.loops import materialize
from xhlo.lowering.cpu.scatter.owners import scatter_by_owner
from xhlo.lowering.cpu.scatter.updates import SHORTEST_VECTOR, Updates, Writer
from xhlo.lowering.cpu.spread import piece_of, spread, spread_vectors
from xhlo.lowering.cpu.threads import FEWEST_TASKS, task_count
from xhlo.lowering.elemental.folder import Folder
from xhlo.lowering.kernel.kernel import FusionLowering, Kernel
from xhlo.lowering.kernel.records import Records

COLUMN_BYTES = 1024
"""A narrower share of a window wastes what the prefetchers bring in."""

MOST_COPIES, COPIED_BYTES = 64, 1 << 20


def scatter_skeleton(fusion: FusionLowering) -> Sequence[SSAValue]:
    op = fusion.anchor(hlo.ScatterOp)
    return fusion.picked(op, _scatter(fusion, Updates(op, fusion)))


def _scatter(fusion: FusionLowering, updates: Updates) -> Sequence[SSAValue]:
    op, tasks = updates.op, task_count(updates.work)
    if 0 in (*updates.shape, *updates.target):
        return [materialize(fusion, fill) for fill in op.inputs]
    if tasks == 1 or updates.batches >= FEWEST_TASKS:
        return _in_place(fusion, updates)
    if op.unique_indices:
        return _in_place(fusion, updates, parts=tasks)
    if (copies := min(tasks, _affordable_copies(updates))) > 1:
        return _on_copies(fusion, updates, copies)
    columns = updates.window * sum(element.size for element in updates.elements) // COLUMN_BYTES
    if columns >= FEWEST_TASKS and updates.inner[0] in updates.unmoved:
        return _in_place(fusion, updates, columns=columns)
    if updates.picked and updates.batches == 1 and updates.window >= SHORTEST_VECTOR:
        return scatter_by_owner(fusion, updates, min(updates.picked))
    return _in_place(fusion, updates)


def _in_place(
    fusion: FusionLowering, updates: Updates, parts: int = 1, columns: int = 1
) -> Sequence[SSAValue]:
    """Cuts the index vectors into `parts`, and the window into `columns`."""
    firsts, kernel = [materialize(fusion, fill) for fill in updates.op.inputs], Kernel(fusion)
    results = Records(kernel, list(map(kernel.output_like, updates.op.results, firsts)))
    length = updates.shape[updates.inner[0]] if updates.inner else 1
    width = length if columns == 1 else ceil_div(length, columns * 8) * 8
    size = updates.part_size(parts)
    grid = *updates.sizes(updates.outer), ceil_div(updates.vectors, size), ceil_div(length, width)
    with spread(kernel, grid, updates.work) as (*outer, part, column):
        share = column * width, piece_of(length, width, column)
        Writer(updates, results, outer=outer, columns=share).apply_part(size, part)
    return kernel.launch()


def _affordable_copies(updates: Updates) -> int:
    monoids = monoids_of(updates.op.combiner)
    is_exact = bool(monoids) and all(
        element.kind not in Kind.INEXACT or monoid in (hlo.MaximumOp, hlo.MinimumOp)
        for monoid, element in zip(monoids, updates.elements, strict=True)
    )
    if not is_exact or updates.batches > 1:
        return 0
    room = COPIED_BYTES // sum(map(bytes_of, updates.op.results))
    return min(MOST_COPIES, room, math.prod(updates.shape) // (8 * math.prod(updates.target)))


def _on_copies(fusion: FusionLowering, updates: Updates, wanted: int) -> Sequence[SSAValue]:
    kernel, op, size = Kernel(fusion), updates.op, updates.part_size(wanted)
    count, length = ceil_div(updates.vectors, size), math.prod(updates.target)
    # No two copies share a cache line.
    pitch = round_up(length, 64)
    copies = Records.outputs(kernel, (count, pitch), updates.elements)
    with spread(kernel, [count], updates.work) as (part,):
        with kernel.loop(pitch, "vector") as i:
            copies[part * pitch + i] = Folder.of(op.combiner, kernel).identities
        Writer(updates, copies, origin=part * pitch).apply_part(size, part)
    tensors = kernel.launch()

    kernel = Kernel(fusion, "combine")
    results = Records.outputs(kernel, updates.target, updates.elements)
    with spread_vectors(kernel, [length], 4 * count * length) as (i,):
        firsts = [kernel[fill, delinearize(i, updates.target)] for fill in op.inputs]
        results[i] = Folder.of(op.combiner, kernel).along(
            count, firsts, lambda part: [kernel[each, (part, i)] for each in tensors], "serial"
        )
    return kernel.launch()
