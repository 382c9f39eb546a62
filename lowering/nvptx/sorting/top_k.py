"""A GPU's skeleton for top-k.

A long row is dealt out to groups. Its first `k` items lie in the `k` groups whose own first items
are the best, so one pass over the row leaves two short rows to sort: the winners of all groups, and
then the members of those groups.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.schedules import gpu
from xhlo.dialects.index import ZERO, Expr, delinearize
from xhlo.dialects.types.arrays import element_of, shape_of
from xhlo.dialects.types.counts import ceil_div
from xhlo.dialects.types.elements import S32
from xhlo.lowering.kernel.fusion import FusionLowering
from xhlo.lowering.kernel.orders import Key, Order
from xhlo.lowering.kernel.records import Records
from xhlo.lowering.nvptx.grid import GpuKernel
from xhlo.lowering.nvptx.serial import before, either
from xhlo.lowering.nvptx.sorting.merge_sort import MergeSortLowering
from xhlo.lowering.nvptx.sorting.merging import within
from xhlo.lowering.nvptx.sorting.rows import Sink, SortedRows, groups_in, item_elements
from xhlo.lowering.scalar.builder import Scalars
from xhlo.lowering.scalar.values import Scalar, where_each
from xhlo.lowering.schedule.gpu.sort import choose_items


def top_k(fusion: FusionLowering, schedule: gpu.MergeSort) -> Sequence[SSAValue]:
    op = fusion.anchor(hlo.TopKOp)
    (*outer, length), key = shape_of(op.operand), Key(element_of(op.operand), op.largest)

    def item(kernel: GpuKernel, row: Expr, i: Expr) -> Scalars:
        element = kernel[op.operand, (*delinearize(row, outer), i)]
        return [key.encode(element), kernel.integer(i).cast(S32)]

    def precedes(kernel: GpuKernel, _: Expr, a: Scalars, b: Scalars) -> Scalar:
        """Groups mix the items up, so positions have to break ties."""
        return Order([key, Key(S32)]).precedes(kernel, a, b)

    def fetch(kernel: GpuKernel, row: Expr, i: Expr, item: Scalars) -> None:
        at = delinearize(row, outer)
        value = kernel[op.operand, (*at, within(kernel, item[1], length))]
        for result in fusion.outputs:
            element = value if result is op.values else item[1]
            kernel.store(element, kernel.output_like(result), (*at, i))

    rows = SortedRows(math.prod(outer), length, op.k, item_elements(op), item, precedes)
    return _first_items(fusion, rows, schedule, fetch)


def _first_items(
    fusion: FusionLowering, rows: SortedRows, schedule: gpu.MergeSort, sink: Sink
) -> Sequence[SSAValue]:
    if schedule.group == 1:
        return MergeSortLowering(fusion, rows, schedule).run(sink)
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
        kernel.store(item[1], kernel.output((rows.count, rows.kept), S32), (row, i))

    kernel = GpuKernel(fusion, "winners")
    outputs = Records.outputs(kernel, (rows.count, groups), rows.elements)
    with kernel.threads(rows.count * groups) as number:
        outputs[number] = winner(kernel, *delinearize(number, (rows.count, groups)))
    winners = kernel.launch()

    def stored_winner(kernel: GpuKernel, row: Expr, group: Expr) -> Scalars:
        return [kernel[tensor, (row, group)] for tensor in winners]

    second = choose_items(rows.count, groups, rows.kept, rows.elements, fusion.target)
    (best,) = _first_items(
        fusion, replace(rows, length=groups, item=stored_winner), second, note_position
    )

    def finalist(kernel: GpuKernel, row: Expr, i: Expr) -> Scalars:
        rank, k = delinearize(i, (rows.kept, size))
        position = kernel.lookup(best, (row, rank), 0, S32.limits[1])
        return member(kernel, row, position % groups, k)

    return MergeSortLowering(
        fusion, replace(rows, length=rows.kept * size, item=finalist), schedule
    ).run(sink)
