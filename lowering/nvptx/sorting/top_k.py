"""Finds the first items of each row without sorting the rest.

A long row is dealt out to groups. Its first `k` items lie in the `k` groups whose own first items
are the best, so one pass over the row leaves two short rows to sort: the winners of all groups, and
then the members of those groups.
"""

from dataclasses import replace

from xhlo.dialects.hlo.schedules.gpu import MergeSort
from xhlo.dialects.index import ZERO, Expr, delinearize
from xhlo.dialects.types.counts import ceil_div
from xhlo.dialects.types.elements import S32
from xhlo.lowering.kernel.fusion import FusionLowering, Tensors
from xhlo.lowering.nvptx.grid import GpuKernel
from xhlo.lowering.nvptx.serial import before, either
from xhlo.lowering.nvptx.sorting.items import ItemRows, Sink, groups_in
from xhlo.lowering.nvptx.sorting.merge_sort import MergeSorter
from xhlo.lowering.scalar.values import Scalars, where_each
from xhlo.lowering.schedule.gpu.sort import choose_items


def first_items(fusion: FusionLowering, rows: ItemRows, schedule: MergeSort, sink: Sink) -> Tensors:
    """Gives the tensors that `sink` makes. With groups of one, this is a plain sort."""
    if schedule.group == 1:
        return MergeSorter(fusion, rows, schedule).run(sink)
    groups = groups_in(rows.length, schedule.group)
    size = ceil_div(rows.length, groups)

    def member(kernel: GpuKernel, row: Expr, group: Expr, k: Expr) -> Scalars:
        """Neighbours go to different groups, so that threads which take one each load together."""
        i = k * groups + group
        last = [kernel.constant(element.limits[1], element) for element in rows.elements]
        item = rows.item(kernel, row, kernel.clamped(i, rows.length))
        return either(before(i, rows.length), item, last)

    def winner(kernel: GpuKernel, row: Expr, group: Expr) -> Scalars:
        def better(k: Expr, best: Scalars) -> Scalars:
            rival = member(kernel, row, group, k)
            return where_each(rows.precedes(kernel, row, rival, best), rival, best)

        return kernel.fold(size, member(kernel, row, group, ZERO), better, "unrolled", start=1)

    def note_position(kernel: GpuKernel, row: Expr, i: Expr, item: Scalars) -> None:
        kernel.store_new(item[1:], (rows.count, rows.kept), (row, i))

    kernel, shape = GpuKernel(fusion, "winners"), (rows.count, groups)
    with kernel.threads(rows.count * groups) as number:
        kernel.store_new(winner(kernel, *delinearize(number, shape)), shape, number)
    winners = kernel.launch()

    def stored_winner(kernel: GpuKernel, row: Expr, group: Expr) -> Scalars:
        return [kernel[tensor, (row, group)] for tensor in winners]

    second = choose_items(rows.count, groups, rows.kept, rows.elements, fusion.target)
    contest = replace(rows, length=groups, item=stored_winner)
    (best,) = first_items(fusion, contest, second, note_position)

    def finalist(kernel: GpuKernel, row: Expr, i: Expr) -> Scalars:
        rank, k = delinearize(i, (rows.kept, size))
        position = kernel.lookup(best, (row, rank), 0, S32.limits[1])
        return member(kernel, row, position % groups, k)

    finalists = replace(rows, length=rows.kept * size, item=finalist)
    return MergeSorter(fusion, finalists, schedule).run(sink)
