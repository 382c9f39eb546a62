"""A stable merge sort.

    each thread sorts a few items in registers
    the threads of a team merge theirs into a tile, through shared memory
    if a row has several tiles, each launch merges pairs of runs, a tile of the result to a block

The launches of the last line share their two kernels, which read the runs' width from memory.
Each thread of a merge finds where its share starts, and merges that alone. Every index is clamped,
so a comparator that is no order gives a wrong result and no fault.
"""

from __future__ import annotations

from collections.abc import Generator
from contextlib import contextmanager
from functools import partial

import numpy as np
from xdsl.ir import SSAValue

from xhlo.dialects.hlo.schedules import gpu
from xhlo.dialects.index import ZERO, Expr, delinearize
from xhlo.dialects.types.counts import ceil_div
from xhlo.dialects.types.elements import S32, S64
from xhlo.lowering.kernel.fusion import FusionLowering, Tensors
from xhlo.lowering.kernel.records import Records
from xhlo.lowering.kernel.runs import Runs, in_passes
from xhlo.lowering.nvptx.grid import GpuKernel
from xhlo.lowering.nvptx.sorting.items import ItemRows, Sink
from xhlo.lowering.scalar.values import Scalar, Scalars, where, where_each


class MergeSorter:
    def __init__(self, fusion: FusionLowering, rows: ItemRows, schedule: gpu.MergeSort) -> None:
        self.fusion, self.rows, self.team, self.held = fusion, rows, schedule.team, schedule.held
        self.tile = self.team * self.held
        self.tiles = ceil_div(rows.length, self.tile)
        self.teams = schedule.teams if self.tiles == 1 else 1
        self.integer = S32 if 4 * rows.length < 1 << 31 else S64

    def run(self, sink: Sink) -> Tensors:
        """Gives the tensors of the outputs that `sink` makes."""
        rows = self.rows
        if self.tiles == 1:
            return self._sort_tiles(sink, rows.kept)
        widths = self.tile << np.arange((self.tiles - 1).bit_length(), dtype=self.integer.dtype)
        tensors = self._sort_tiles(self._store, self.tile)
        tensors = in_passes(self.fusion, tensors, widths, self._merge_pairs)
        kernel = GpuKernel(self.fusion, "place")
        with kernel.threads(rows.count * rows.kept) as number:
            shape = rows.count // rows.abreast, rows.kept, rows.abreast
            outer, i, inner = delinearize(number, shape)
            row = outer * rows.abreast + inner
            sink(kernel, row, i, [kernel[tensor, (row, i)] for tensor in tensors])
        return kernel.launch()

    def _store(self, kernel: GpuKernel, row: Expr, i: Expr, item: Scalars) -> None:
        kernel.store_new(item, (self.rows.count, self.rows.length), (row, i))

    def _sort_tiles(self, sink: Sink, kept: int) -> Tensors:
        kernel, rows = GpuKernel(self.fusion, "sort"), self.rows
        with self._blocks(kernel) as block:
            with block.each(self.tile) as (row, i, slot):
                at = kernel.clamped(row, rows.count), kernel.clamped(block.first + i, rows.length)
                block.shared[slot] = rows.item(kernel, *at)
            kernel.barrier()
            block.sort_held()
            end = block.filled.cast(S32)
            with kernel.loop(self.team.bit_length() - 1) as level:
                width = self.held << kernel.integer(level)
                block.merge(Runs.around(block.position, width, end))
            block.drain(sink, kept)
        return kernel.launch()

    def _runs(self, kernel: GpuKernel, first: Expr, width: SSAValue) -> tuple[Runs, Scalar]:
        position = kernel.integer(first).cast(self.integer)
        return Runs.around(position, kernel[width, ()], position.like(self.rows.length)), position

    def _find_splits(self, tensors: Tensors, width: SSAValue) -> SSAValue:
        """Finds where each tile of the merged runs starts in the left run."""
        kernel, rows = GpuKernel(self.fusion, "split"), self.rows
        items, shape = Records.inputs(kernel, tensors), (rows.count, self.tiles)
        with kernel.threads(rows.count * self.tiles) as number:
            row, tile = delinearize(number, shape)

            def precedes(*positions: Scalar) -> Scalar:
                a, b = (items[row, kernel.within(i, rows.length)] for i in positions)
                return rows.precedes(kernel, row, a, b)

            runs, position = self._runs(kernel, tile * self.tile, width)
            kernel.store_new([runs.split(position, precedes)], shape, number)
        return kernel.launch()[0]

    def _merge_pairs(self, tensors: Tensors, width: SSAValue) -> Tensors:
        splits = self._find_splits(tensors, width)
        kernel, rows = GpuKernel(self.fusion, "merge"), self.rows
        with self._blocks(kernel) as block:
            runs, position = self._runs(kernel, block.first, width)
            left = kernel[splits, (block.row, block.tile)]
            right = runs.middle + position - left
            following = kernel[splits, (block.row, kernel.clamped(block.tile + 1, self.tiles))]
            lefts = where(position + self.tile < runs.end, following, runs.middle) - left
            with block.each(self.tile) as (row, i, slot):
                k = kernel.integer(i).cast(self.integer)
                source = kernel.within(k + where(k < lefts, left, right - lefts), rows.length)
                block.shared[slot] = [kernel[tensor, (row, source)] for tensor in tensors]
            kernel.barrier()
            block.merge(Runs(block.position.like(0), lefts.cast(S32), block.filled.cast(S32)))
            block.drain(self._store, self.tile)
        return kernel.launch()

    @contextmanager
    def _blocks(self, kernel: GpuKernel) -> Generator[_Block]:
        blocks = ceil_div(self.rows.count, self.teams) * self.tiles
        with kernel.grid(blocks, self.teams * self.team) as (number, thread):
            yield _Block(self, kernel, number, thread)


class _Block:
    """One tile of each of a few rows, in shared memory. A team of threads has each."""

    def __init__(self, sort: MergeSorter, kernel: GpuKernel, block: Expr, thread: Expr) -> None:
        self.sort, self.kernel, self.thread, rows = sort, kernel, thread, sort.rows
        self.row, self.tile = block // sort.tiles * sort.teams, block % sort.tiles
        self.first = self.tile * sort.tile
        self.filled = kernel.integer(rows.length - self.first).minimum(sort.tile)
        self.shared = Records.scratch(kernel, sort.teams * sort.tile, rows.elements, "shared")
        self.held = Records.scratch(kernel, sort.held, rows.elements)
        team, member = delinearize(thread, (sort.teams, sort.team))
        self.position = kernel.integer(member * sort.held)
        """Within the tile, of the first item that this thread holds."""
        self.origin = team * sort.tile
        self.precedes = partial(rows.precedes, kernel, kernel.clamped(self.row + team, rows.count))

    def __getitem__(self, position: Scalar) -> Scalars:
        """An item of this team's tile."""
        return self.shared[self.origin + self.kernel.within(position, self.sort.tile)]

    @contextmanager
    def each(self, count: int) -> Generator[tuple[Expr, Expr, Expr]]:
        """Runs over the first items of each tile, in the order of their records in memory.

        It gives the row, the place in the tile, and the slot in shared memory.
        """
        sort, kernel = self.sort, self.kernel
        threads = sort.teams * sort.team
        with (
            kernel.loop(ceil_div(sort.teams * count, threads), "unrolled") as step,
            kernel.below(step * threads + self.thread, sort.teams * count) as number,
        ):
            if sort.rows.abreast > 1:
                i, team = delinearize(number, (count, sort.teams))
            else:
                team, i = delinearize(number, (sort.teams, count))
            yield self.row + team, i, team * sort.tile + i

    def sort_held(self) -> None:
        """Swaps odd and even neighbours in turn, which keeps ties in order."""
        kernel, held, count = self.kernel, self.held, self.sort.held
        with kernel.loop(count, "unrolled") as k:
            held[k] = self.shared[self.thread * count + k]
        present = self.filled.cast(S32) - self.position
        with kernel.loop(ceil_div(count, 2)):
            for first in (ZERO, ZERO + 1) * (count > 1):
                with kernel.loop(count // 2, "unrolled") as pair:
                    k = first + pair * 2
                    a, b = held[k], held[k + 1]
                    swaps = (kernel.integer(k + 1) < present) & self.precedes(b, a)
                    held[k], held[k + 1] = where_each(swaps, b, a), where_each(swaps, a, b)
        self._share()

    def merge(self, runs: Runs) -> None:
        """Each thread makes the items of the merged run from its position on. Ties go left."""
        i = runs.split(self.position, lambda i, j: self.precedes(self[i], self[j]))
        j, fields = runs.middle + self.position - i, len(self.held.arrays)

        def take(k: Expr, state: Scalars) -> Scalars:
            i, j, left, right = state[0], state[1], state[2:-fields], state[-fields:]
            is_right = (j < runs.end) & ((i >= runs.middle) | self.precedes(right, left))
            self.held[k] = where_each(is_right, right, left)
            i, j = where_each(is_right, [i, j + 1], [i + 1, j])
            following = self[where(is_right, j, i)]
            return [i, j, *where_each(is_right, [*left, *following], [*following, *right])]

        self.kernel.fold(self.sort.held, [i, j, *self[i], *self[j]], take, "unrolled")
        self.kernel.barrier()
        self._share()

    def _share(self) -> None:
        with self.kernel.loop(self.sort.held, "unrolled") as k:
            self.shared[self.thread * self.sort.held + k] = self.held[k]
        self.kernel.barrier()

    def drain(self, sink: Sink, kept: int) -> None:
        kernel, rows = self.kernel, self.sort.rows
        with (
            self.each(kept) as (row, i, slot),
            kernel.below(row, rows.count) as row,
            kernel.below(self.first + i, rows.length) as i,
        ):
            sink(kernel, row, i, self.shared[slot])
