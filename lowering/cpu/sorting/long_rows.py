"""Sorts rows that outgrow a thread's scratch. In each pass, threads take pieces of them."""

from functools import partial

import numpy as np
from xdsl.ir import SSAValue

from xhlo.dialects.hlo.schedules.cpu import Sort
from xhlo.dialects.index import Expr, linearize
from xhlo.dialects.types.counts import ceil_div
from xhlo.lowering.cpu.counting import CountingSort
from xhlo.lowering.cpu.sorting.runs import Digits, Merger, ScratchSort
from xhlo.lowering.cpu.spread import least, piece_of, spread, spread_vectors
from xhlo.lowering.kernel.fusion import FusionLowering, Tensors
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.kernel.records import Records
from xhlo.lowering.kernel.runs import in_passes
from xhlo.lowering.kernel.sorted_rows import SortedRows


class Passes:
    """Between passes, each row is contiguous."""

    def __init__(self, fusion: FusionLowering, rows: SortedRows, schedule: Sort, size: int) -> None:
        self.fusion, self.rows, self.schedule, self.size = fusion, rows, schedule, size
        self.grid, self.threads = (rows.count, ceil_div(rows.length, size)), schedule.threads

    def run(self) -> Tensors:
        rows = self.rows
        if rows.order.keys:
            digits = Digits(rows.order, self.schedule.digit_bits)
            numbers, one_pass = range(digits.count), partial(self._move, digits)
        else:
            levels = (self.size - 1).bit_length(), (rows.length - 1).bit_length()
            numbers, one_pass = range(*levels), self._merge
        tensors = in_passes(self.fusion, self._gather(), map(np.int32, numbers), one_pass)
        if rows.grid[1] == 1 and rows.kept == rows.length:
            return tensors
        kernel = Kernel(self.fusion)
        source = Records.inputs(kernel, tensors)
        results = Records.outputs(kernel, rows.result_shape, rows.elements)
        with spread_vectors(kernel, (*rows.grid, rows.kept), self.threads) as (*row, i):
            results[rows.place(row, i)] = source[linearize(row, rows.grid) * rows.length + i]
        return kernel.launch()

    def _outputs(self, kernel: Kernel) -> Records:
        return Records.outputs(kernel, self.rows.shape, self.rows.elements)

    def _length(self, kernel: Kernel, piece: Expr) -> Expr:
        return least(kernel, *piece_of(self.rows.length, self.size, piece))

    def _gather(self) -> Tensors:
        """Computes the records. For merging, it also sorts each piece."""
        kernel, rows = Kernel(self.fusion), self.rows
        results = self._outputs(kernel)
        with spread(kernel, (*rows.grid, self.grid[1]), self.threads) as (*row, piece):
            start, length = piece * self.size, self._length(kernel, piece)
            first = linearize(row, rows.grid) * rows.length + start
            if rows.order.keys:
                with kernel.loop(length, "vector") as i:
                    results[first + i] = rows.read(kernel, row, start + i)
            else:
                run = ScratchSort(kernel, rows, self.size, self.schedule)
                origin = run.sort_from(row, start, length)
                with kernel.loop(length, "vector") as i:
                    results[first + i] = run.records[origin + i]
        return kernel.launch()

    def _merge(self, tensors: Tensors, level: SSAValue) -> Tensors:
        kernel, rows = Kernel(self.fusion, "merge"), self.rows
        source, results = Records.inputs(kernel, tensors), self._outputs(kernel)
        with spread(kernel, self.grid, self.threads) as (row, piece):
            origin = row * rows.length
            merger = Merger(rows.order, source, origin, Expr(rows.length))
            width = 1 << kernel[level, ()].cast(merger.count.element)
            merger.merge(width, piece * self.size, self._length(kernel, piece), results, origin)
        return kernel.launch()

    def _move(self, digits: Digits, tensors: Tensors, number: SSAValue) -> Tensors:
        """A pass of a radix sort: it counts each piece's digits, sums the counts, and moves."""
        rows, buckets = self.rows, 1 << digits.bits

        def labelled(kernel: Kernel, row: Expr, piece: Expr) -> tuple[CountingSort, Expr]:
            counting = CountingSort(kernel, self.size, buckets, rows.length)
            source, first = Records.inputs(kernel, tensors), row * rows.length + piece * self.size
            length, which = self._length(kernel, piece), kernel[number, ()]
            codes = partial(rows.order.codes, kernel)
            counting.label(length, lambda i: digits.of(codes(source[first + i]), which))
            return counting, length

        kernel = Kernel(self.fusion, "count")
        with spread(kernel, self.grid, self.threads) as (row, piece):
            counting, length = labelled(kernel, row, piece)
            counting.count(length)
            with kernel.loop(buckets, "vector") as k:
                kernel.store_new(counting.cursors[k], (*self.grid, buckets), (row, piece, k))
        starts = self._starts(kernel.launch()[0], buckets)

        kernel = Kernel(self.fusion, "move")
        source, results = Records.inputs(kernel, tensors), self._outputs(kernel)
        with spread(kernel, self.grid, self.threads) as (row, piece):
            counting, length = labelled(kernel, row, piece)
            counting.start_at(lambda k: kernel[starts, (row, piece, k)])
            first = row * rows.length
            counting.move(length, lambda i: source[first + piece * self.size + i], results, first)
        return kernel.launch()

    def _starts(self, sizes: SSAValue, buckets: int) -> SSAValue:
        """Within a bucket, the pieces follow one another."""
        kernel, count = Kernel(self.fusion, "sum"), self.grid[1]
        starts = kernel.output_like(sizes)
        totals = CountingSort(kernel, 1, buckets, self.rows.length)
        with spread(kernel, self.grid[:1], self.threads) as (row,):
            totals.start_at(lambda _: totals.zero)
            for is_placing in False, True:
                with kernel.loop(count) as piece, kernel.loop(buckets, "vector") as k:
                    (so_far,) = totals.cursors[k]
                    totals.cursors[k] = [so_far + kernel[sizes, (row, piece, k)]]
                    if is_placing:
                        kernel.store(so_far, starts, (row, piece, k))
                if not is_placing:
                    totals.start_in_order()
        return kernel.launch()[0]
