"""A GPU's skeleton for sort and top-k. Only keys and positions move; records are fetched last."""

from xhlo.dialects import hlo
from xhlo.dialects.hlo.schedules import gpu
from xhlo.dialects.index import Expr, Index, delinearize
from xhlo.lowering.kernel.fusion import FusionLowering, Tensors
from xhlo.lowering.kernel.orders import Key, Order
from xhlo.lowering.kernel.sorted_rows import SortedRows
from xhlo.lowering.nvptx.grid import GpuKernel
from xhlo.lowering.nvptx.sorting.items import ItemRows, item_elements
from xhlo.lowering.nvptx.sorting.top_k import first_items
from xhlo.lowering.scalar.values import Scalar, Scalars


def sort_skeleton(fusion: FusionLowering, schedule: gpu.MergeSort) -> Tensors:
    (op,), rows = fusion.anchors, SortedRows.of(fusion)
    *carried, integer = elements = item_elements(rows)

    def index(row: Expr, i: Expr) -> Index:
        return rows.index(delinearize(row, rows.grid), i)

    def codes(kernel: GpuKernel, row: Expr, i: Expr) -> Scalars:
        return rows.order.codes(kernel, rows.record(kernel, index(row, i)))

    def item(kernel: GpuKernel, row: Expr, i: Expr) -> Scalars:
        return [*(codes(kernel, row, i) if carried else ()), kernel.integer(i).cast(integer)]

    def precedes(kernel: GpuKernel, row: Expr, a: Scalars, b: Scalars) -> Scalar:
        if isinstance(op, hlo.TopKOp):
            # Groups mix the items up, so positions have to break ties.
            return Order([*rows.order.keys, Key(integer)]).precedes(kernel, a, b)
        a, b = (x[:-1] or codes(kernel, row, kernel.within(x[-1], rows.length)) for x in (a, b))
        return rows.order.precedes(kernel, a, b)

    def fetch(kernel: GpuKernel, row: Expr, i: Expr, item: Scalars) -> None:
        source = index(row, kernel.within(item[-1], rows.length))
        for result in fusion.outputs:
            # A top-k has one result more than it has operands: the positions.
            k = op.results.index(result)
            element = kernel[op.operands[k], source] if k < len(op.operands) else item[-1]
            kernel.store(element, kernel.output_like(result), index(row, i))

    items = ItemRows(rows.count, rows.length, rows.kept, elements, item, precedes, rows.grid[1])
    return first_items(fusion, items, schedule, fetch)
