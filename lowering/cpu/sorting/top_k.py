"""Finds the first records of each row without sorting the rest.

A thread gathers the records that beat a threshold. Whenever it has enough of them it sorts them,
keeps `k`, and takes the last of those for the new threshold. In the end, few records get that far.
"""

from dataclasses import replace

from xdsl.dialects import math

from xhlo.dialects.hlo.schedules.cpu import Select, Sort
from xhlo.dialects.index import ZERO, Expr, Index
from xhlo.dialects.types.arrays import shape_of
from xhlo.dialects.types.elements import S32, U32
from xhlo.lowering.cpu.sorting.runs import ScratchSort
from xhlo.lowering.cpu.sorting.sort import sort
from xhlo.lowering.cpu.spread import spread
from xhlo.lowering.kernel.fusion import FusionLowering, Tensors
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.kernel.records import Records
from xhlo.lowering.kernel.sorted_rows import SortedRows
from xhlo.lowering.scalar.values import Scalar, Scalars, where

GROUP = 32
"""Records that are tested against the threshold at once, with a bit for each."""

HIGHEST = 1 << GROUP - 1

WIDEST_SAMPLE, DEEPEST_SAMPLE = 256, 64
"""The lanes and the steps that find a first threshold. Ranking the lanes takes quadratic time."""


def select_skeleton(fusion: FusionLowering, schedule: Select) -> Tensors:
    rows = SortedRows.of(fusion)
    winners = _Filter(fusion, rows, schedule).launch()
    if schedule.split == 1:
        return fusion.picked(winners)

    def finalist(kernel: Kernel, at: Index) -> Scalars:
        return [kernel[tensor, at] for tensor in winners]

    finalists = replace(rows, shape=shape_of(winners[0]), record=finalist)
    if finalists.length >= schedule.buffer:
        return fusion.picked(_Filter(fusion, finalists, replace(schedule, split=1)).launch())
    final = Sort(method=schedule.method, digit_bits=schedule.digit_bits)
    return fusion.picked(sort(fusion, finalists, final))


class _Filter:
    def __init__(self, fusion: FusionLowering, rows: SortedRows, schedule: Select) -> None:
        self.kernel, self.rows, self.threads = Kernel(fusion), rows, schedule.threads
        self.capacity, self.parts = schedule.buffer, schedule.split
        self.run = ScratchSort(self.kernel, rows, self.capacity, schedule)
        self.group = Records.scratch(self.kernel, GROUP, rows.elements)

    def launch(self) -> Tensors:
        kernel, rows, parts = self.kernel, self.rows, self.parts
        results = Records.outputs(kernel, (*rows.shape[:-1], parts * rows.kept), rows.elements)
        size = rows.length // parts
        with spread(kernel, (rows.count, parts), self.threads) as (row, part):
            start = kernel.integer(part * size).cast(S32)
            end = where(kernel.integer(part).eq(parts - 1), rows.length, start + size)
            self._select((row, ZERO), start, end)
            with kernel.loop(rows.kept, "vector") as i:
                results[(row * parts + part) * rows.kept + i] = self.run.records[i]
        return kernel.launch()

    def _select(self, row: Index, start: Scalar, end: Scalar) -> None:
        """Leaves the first records from `start` to `end` at the front of the run, in order."""
        kernel, rows, run = self.kernel, self.rows, self.run

        def gather_and_sort(state: Scalars) -> Scalars:
            position, kept, threshold, is_open = state

            def gather(progress: Scalars) -> Scalars:
                # The last group reaches back, and ignores what has been seen.
                position, count = progress
                first = position.minimum(end - GROUP)
                winners = self._test(row, first, threshold)
                winners = where(is_open, -1, winners) & -1 >> (position - first).cast(U32)
                return [first + GROUP, self._append(winners, count)]

            def goes_on(progress: Scalars) -> Scalar:
                return (progress[0] < end) & (progress[1] <= self.capacity - GROUP)

            position, count = kernel.repeat([position, kept], goes_on, gather)
            origin = run.sort(kernel.bound(count, 1, self.capacity))
            with kernel.loop(rows.kept, "vector") as i:
                run.records[i] = run.records[origin + i]
            (threshold,) = rows.order.codes(kernel, run.records[Expr(rows.kept - 1)])
            return [position, count.like(rows.kept), threshold, is_open.like(False)]

        worst = self._worst_possible(row, start)
        nothing = [start, start.like(0), worst + 1, worst.eq(worst.element.limits[1])]
        kernel.repeat(nothing, lambda state: state[0] < end, gather_and_sort)

    def _worst_possible(self, row: Index, start: Scalar) -> Scalar:
        """A code that `k` records reach: the `k`th of the best ones in each lane of a sample."""
        kernel, rows, integer = self.kernel, self.rows, self.rows.order.keys[0].integer
        lowest, highest = (kernel.constant(limit, integer) for limit in integer.limits)
        if (lanes := self.capacity - 2 * GROUP) > WIDEST_SAMPLE:
            return highest
        depth = min(rows.length // self.parts // lanes, DEEPEST_SAMPLE)
        origin = kernel.bound(start, 0, rows.length - depth * lanes)
        bests = kernel.alloc(lanes, integer)
        with kernel.loop(lanes, "vector") as lane:

            def better(step: Expr, best: Scalars) -> Scalars:
                record = rows.read(kernel, row, origin + step * lanes + lane)
                return [best[0].minimum(rows.order.codes(kernel, record)[0])]

            kernel.store(kernel.fold(depth, [highest], better)[0], bests, lane)

        def among_first(lane: Expr) -> Scalars:
            own = kernel.load(bests, lane)

            def tally(j: Expr, so_far: Scalars) -> Scalars:
                return [so_far[0] + (kernel.load(bests, j) < own).cast(integer)]

            (rank,) = kernel.fold(lanes, [own.like(0)], tally)
            return [where(rank < rows.kept, own, lowest)]

        worst = [lowest]
        return kernel.reduce(lanes, worst, worst, among_first, lambda a, b: [a[0].maximum(b[0])])[0]

    def _test(self, row: Index, first: Scalar, threshold: Scalar) -> Scalar:
        """Reads a group, and gives a bit for each record that wins, from the highest bit down."""
        kernel, rows = self.kernel, self.rows
        origin, none = kernel.bound(first, 0, rows.length - GROUP), kernel.constant(0, U32)

        def bit(i: Expr) -> Scalars:
            record = self.group[i] = rows.read(kernel, row, origin + i)
            wins = rows.order.precedes(kernel, rows.order.codes(kernel, record), [threshold])
            return [where(wins, HIGHEST >> kernel.integer(i).cast(U32), 0)]

        return kernel.reduce(GROUP, [none], [none], bit, lambda a, b: [a[0] | b[0]])[0]

    def _append(self, winners: Scalar, count: Scalar) -> Scalar:
        kernel = self.kernel

        def take_one(state: Scalars) -> Scalars:
            lane = state[0].apply(math.CountLeadingZerosOp)
            record = self.group[kernel.bound(lane, 0, GROUP - 1)]
            self.run.records[kernel.bound(state[1], 0, self.capacity - 1)] = record
            return [state[0] ^ HIGHEST >> lane, state[1] + 1]

        return kernel.repeat([winners, count], lambda state: state[0].ne(0), take_one)[1]
