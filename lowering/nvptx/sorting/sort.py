"""A GPU's skeleton for sort. Only keys and positions are moved; records are fetched at the end."""

import math
from collections.abc import Sequence

from xdsl.ir import SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.schedules import gpu
from xhlo.dialects.index import Expr, Index, delinearize
from xhlo.dialects.types.arrays import shape_of
from xhlo.lowering.kernel.fusion import FusionLowering
from xhlo.lowering.kernel.orders import Order
from xhlo.lowering.nvptx.grid import GpuKernel
from xhlo.lowering.nvptx.sorting.merge_sort import MergeSortLowering
from xhlo.lowering.nvptx.sorting.merging import within
from xhlo.lowering.nvptx.sorting.rows import SortedRows, item_elements
from xhlo.lowering.nvptx.sorting.top_k import top_k
from xhlo.lowering.scalar.builder import Scalars
from xhlo.lowering.scalar.values import Scalar


def sort_skeleton(fusion: FusionLowering, schedule: gpu.MergeSort) -> Sequence[SSAValue]:
    if fusion.kind == hlo.FusionKind.TOPK:
        return top_k(fusion, schedule)
    op = fusion.anchor(hlo.SortOp)
    shape, order, (*carried, integer) = (
        shape_of(op.inputs[0]),
        Order.of(op.comparator),
        item_elements(op),
    )
    length, others = shape[op.dimension], shape[: op.dimension] + shape[op.dimension + 1 :]

    def index(row: Expr, i: Expr) -> Index:
        at = delinearize(row, others)
        return *at[: op.dimension], i, *at[op.dimension :]

    def codes(kernel: GpuKernel, row: Expr, i: Expr) -> Scalars:
        return order.codes(kernel, [kernel[value, index(row, i)] for value in op.inputs])

    def item(kernel: GpuKernel, row: Expr, i: Expr) -> Scalars:
        return [*(codes(kernel, row, i) if carried else ()), kernel.integer(i).cast(integer)]

    def precedes(kernel: GpuKernel, row: Expr, a: Scalars, b: Scalars) -> Scalar:
        a, b = (x[:-1] or codes(kernel, row, within(kernel, x[-1], length)) for x in (a, b))
        return order.precedes(kernel, a, b)

    def fetch(kernel: GpuKernel, row: Expr, i: Expr, item: Scalars) -> None:
        source = index(row, within(kernel, item[-1], length))
        for result in fusion.outputs:
            element = kernel[op.inputs[op.results.index(result)], source]
            kernel.store(element, kernel.output_like(result), index(row, i))

    abreast = math.prod(shape[op.dimension + 1 :])
    rows = SortedRows(
        math.prod(others), length, length, [*carried, integer], item, precedes, abreast
    )
    return MergeSortLowering(fusion, rows, schedule).run(fetch)
