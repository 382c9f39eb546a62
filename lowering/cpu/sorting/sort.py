"""Sorts rows: short ones a lane each, longer ones a thread each, and the longest in pieces."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.index import Expr
from xhlo.dialects.types.arrays import element_of, shape_of
from xhlo.dialects.types.elements import PRED
from xhlo.lowering.cpu.sorting.long_rows import sort_in_pieces
from xhlo.lowering.cpu.sorting.rows import Rows
from xhlo.lowering.cpu.sorting.runs import SORT_WORK, Run, longest_run
from xhlo.lowering.cpu.spread import spread, spread_vectors
from xhlo.lowering.kernel.kernel import FusionLowering, Kernel
from xhlo.lowering.kernel.orders import Order
from xhlo.lowering.kernel.records import Records
from xhlo.lowering.scalar.builder import Scalars
from xhlo.lowering.scalar.values import Scalar, where_each

MOST_HELD = 32
"""Values that a lane keeps in order. Each record that comes in costs a select for every one."""


def sort_skeleton(fusion: FusionLowering) -> Sequence[SSAValue]:
    op = fusion.anchor(hlo.SortOp)
    shape, elements = shape_of(op.inputs[0]), [element_of(value) for value in op.inputs]
    rows = Rows(
        shape,
        op.dimension,
        elements,
        lambda kernel, at: [kernel[value, at] for value in op.inputs],
        Order.of(op.comparator),
        kept=shape[op.dimension],
    )
    return fusion.picked(op, sort(fusion, rows))


def sort(fusion: FusionLowering, rows: Rows) -> Sequence[SSAValue]:
    if rows.length > longest_run(rows.elements) and rows.count * rows.kept:
        return sort_in_pieces(fusion, rows)
    kernel = Kernel(fusion)
    results = Records.outputs(kernel, rows.result_shape, rows.elements)
    if rows.count * rows.kept:
        (_sort_in_lanes if _suits_lanes(rows) else _sort_in_scratch)(kernel, rows, results)
    return kernel.launch()


def _suits_lanes(rows: Rows) -> bool:
    held = rows.kept * (len(rows.elements) + len(rows.order.keys or rows.elements))
    return held <= MOST_HELD and (rows.count >= 4 or rows.length <= 4)


def _sort_in_lanes(kernel: Kernel, rows: Rows, results: Records) -> None:
    """An insertion sort without branches, into a list that stays in registers."""
    order, fields = rows.order, len(rows.elements)
    coded = [key.integer for key in order.keys] or rows.elements
    blank = [kernel.constant(0, element) for element in (*rows.elements, *coded)]

    def insert(i: Expr, held: Scalars) -> Scalars:
        record = rows.read(kernel, row, i)
        codes = order.codes(kernel, record)
        moving, has_place = [*record, *codes], kernel.constant(False, PRED)
        updated: list[Scalar] = []
        for slot in range(rows.kept):
            old = held[slot * len(blank) :][: len(blank)]
            has_place |= kernel.integer(i).eq(slot) | order.precedes(kernel, codes, old[fields:])
            updated += where_each(has_place, moving, old)
            moving = where_each(has_place, old, moving)
        return updated

    work = rows.count * rows.length * rows.kept * 2 * len(blank)
    with spread_vectors(kernel, rows.grid, work) as row:
        held = kernel.fold(rows.length, blank * rows.kept, insert)
        for slot in range(rows.kept):
            results[rows.place(row, Expr(slot))] = held[slot * len(blank) :][:fields]


def _sort_in_scratch(kernel: Kernel, rows: Rows, results: Records) -> None:
    run = Run(kernel, rows.order, rows.elements, rows.length)
    with spread(kernel, rows.grid, rows.count * rows.length * SORT_WORK) as row:
        with kernel.loop(rows.length, "vector") as i:
            run.records[i] = rows.read(kernel, row, i)
        origin = run.sort(Expr(rows.length))
        with kernel.loop(rows.kept, "vector") as i:
            results[rows.place(row, i)] = run.records[origin + i]
