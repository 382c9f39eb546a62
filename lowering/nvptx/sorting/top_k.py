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
from xhlo.dialects.index import ZERO, Expr, delinearize
from xhlo.dialects.types.arrays import count_of, element_of, shape_of
from xhlo.dialects.types.counts import ceil_div, power_of_two_above, power_of_two_below
from xhlo.dialects.types.elements import S32
from xhlo.lowering.kernel.kernel import FusionLowering
from xhlo.lowering.kernel.orders import Key, Order
from xhlo.lowering.kernel.records import Records
from xhlo.lowering.nvptx.grid import GpuKernel
from xhlo.lowering.nvptx.serial import before, either
from xhlo.lowering.nvptx.sorting.merge_sort import MergeSort
from xhlo.lowering.nvptx.sorting.merging import within
from xhlo.lowering.nvptx.sorting.rows import Rows, Sink
from xhlo.lowering.scalar.builder import Scalars
from xhlo.lowering.scalar.values import Scalar, where_each

SMALLEST_GROUP, LARGEST_GROUP = 4, 64

FEWEST_ITEMS = 1 << 20
"""Fewer, in rows of at most `SHORT_ROW`, are sorted before two more kernels would have started."""
SHORT_ROW = 2048


def top_k_skeleton(fusion: FusionLowering) -> Sequence[SSAValue] | None:
    op = fusion.anchor(hlo.TopKOp)
    if not count_of(op.values):
        return None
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

    rows = Rows(math.prod(outer), length, op.k, [key.integer, S32], item, precedes)
    return _first_items(fusion, rows, fetch)


def _first_items(fusion: FusionLowering, rows: Rows, sink: Sink) -> Sequence[SSAValue]:
    size = min(power_of_two_below(math.isqrt(rows.length // rows.kept)), LARGEST_GROUP)
    is_small = rows.length <= SHORT_ROW and rows.count * rows.length < FEWEST_ITEMS
    if size < SMALLEST_GROUP or is_small:
        return MergeSort(fusion, rows).run(sink)
    # As each round's groups divide those of the last, a position tells its group in all rounds.
    groups = power_of_two_above(ceil_div(rows.length, size))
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

    (best,) = _first_items(fusion, replace(rows, length=groups, item=stored_winner), note_position)

    def finalist(kernel: GpuKernel, row: Expr, i: Expr) -> Scalars:
        rank, k = delinearize(i, (rows.kept, size))
        position = kernel.lookup(best, (row, rank), 0, S32.limits[1])
        return member(kernel, row, position % groups, k)

    return MergeSort(fusion, replace(rows, length=rows.kept * size, item=finalist)).run(sink)
