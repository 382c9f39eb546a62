"""Sorts rows: short ones a lane each, longer ones a thread each, and the longest in pieces."""

from dataclasses import replace

from xhlo.dialects.hlo.schedules.cpu import Method, Sort
from xhlo.dialects.index import ZERO, Expr
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.elements import PRED
from xhlo.lowering.cpu.sorting.long_rows import Passes
from xhlo.lowering.cpu.sorting.runs import ScratchSort
from xhlo.lowering.cpu.spread import spread, spread_vectors
from xhlo.lowering.kernel.fusion import FusionLowering, Tensors
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.kernel.records import Records
from xhlo.lowering.kernel.sorted_rows import SortedRows
from xhlo.lowering.scalar.values import Scalar, Scalars, where_each


def sort_skeleton(fusion: FusionLowering, schedule: Sort) -> Tensors:
    rows = SortedRows.of(fusion)
    if schedule.method is Method.MERGE:
        rows = replace(rows, order=replace(rows.order, keys=()))
    elif schedule.method is not Method.INSERTION:
        require(rows.order.keys, f"{schedule.method} needs a comparator that compares keys")
    return fusion.picked(sort(fusion, rows, schedule))


def sort(fusion: FusionLowering, rows: SortedRows, schedule: Sort) -> Tensors:
    if schedule.piece:
        return Passes(fusion, rows, schedule, schedule.piece).run()
    kernel = Kernel(fusion)
    results = Records.outputs(kernel, rows.result_shape, rows.elements)
    run = _sort_in_lanes if schedule.method is Method.INSERTION else _sort_in_scratch
    run(kernel, rows, results, schedule)
    return kernel.launch()


def _sort_in_lanes(kernel: Kernel, rows: SortedRows, results: Records, schedule: Sort) -> None:
    """An insertion sort without branches, into a list that stays in registers."""
    order, fields = rows.order, len(rows.elements)
    blank = [kernel.constant(0, element) for element in (*rows.elements, *rows.coded)]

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

    with spread_vectors(kernel, rows.grid, schedule.threads) as row:
        held = kernel.fold(rows.length, blank * rows.kept, insert)
        for slot in range(rows.kept):
            results[rows.place(row, Expr(slot))] = held[slot * len(blank) :][:fields]


def _sort_in_scratch(kernel: Kernel, rows: SortedRows, results: Records, schedule: Sort) -> None:
    run = ScratchSort(kernel, rows, rows.length, schedule)
    with spread(kernel, rows.grid, schedule.threads) as row:
        origin = run.sort_from(row, ZERO, Expr(rows.length))
        with kernel.loop(rows.kept, "vector") as i:
            results[rows.place(row, i)] = run.records[origin + i]
