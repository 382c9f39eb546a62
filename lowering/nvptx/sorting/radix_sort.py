"""A stable radix sort. Each digit of the keys, from the least significant up, takes three kernels.

    count    a block counts how often each digit occurs in its tile of a row
    offsets  running sums of the counts over a row's tiles tell where each tile's share starts
    deal     a block sorts its tile by the digit in shared memory, and stores each digit's run

No block waits for another. The passes between the first and the last share their kernels, which
read the number of the digit from memory.
"""

from collections.abc import Callable, Generator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
from xdsl.dialects import math
from xdsl.ir import SSAValue

from xhlo.dialects import loop
from xhlo.dialects.hlo.schedules import gpu
from xhlo.dialects.index import Expr, delinearize
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.counts import ceil_div
from xhlo.dialects.types.elements import S32, U32
from xhlo.lowering.kernel.fusion import FusionLowering, Tensors
from xhlo.lowering.kernel.records import Records
from xhlo.lowering.kernel.runs import in_passes
from xhlo.lowering.nvptx.grid import GpuKernel
from xhlo.lowering.nvptx.serial import before, either
from xhlo.lowering.nvptx.sorting.digits import Items
from xhlo.lowering.nvptx.sorting.items import Sink
from xhlo.lowering.nvptx.sorting.offsets import find_offsets, sums_before
from xhlo.lowering.scalar.values import Scalar, Scalars
from xhlo.runtime.cuda.abi import WARP_SIZE

Source: TypeAlias = Callable[[GpuKernel, Expr, Expr], Scalars]
"""Takes a row and a place in it, and gives the item there."""

RESIDENT_THREADS = 768
"""On a multiprocessor, which leaves each 80 registers. Some blocks load while others rank."""


def radix_skeleton(fusion: FusionLowering, schedule: gpu.RadixSort) -> Tensors:
    items = Items(fusion)
    require(Items.suit(items.rows), "it needs a comparator of keys, and rows of under 2^30")
    # Two kernels read the keys, and must find the same bits.
    for k in items.rows.order.fields:
        if not fusion.in_memory(items.op.operands[k]):
            fusion.precompute(items.op.operands[k])
    return RadixSorter(fusion, items, schedule).run()


class Pass(NamedTuple):
    source: Source
    number: int | SSAValue
    """Of the digit."""
    sink: Sink


class RadixSorter:
    def __init__(self, fusion: FusionLowering, items: Items, schedule: gpu.RadixSort) -> None:
        self.fusion, self.items, self.rows = fusion, items, items.rows
        self.held, self.bits = schedule.held, schedule.digit_bits
        self.digits = 1 << self.bits
        """The values of a digit, and the threads of a block."""
        self.tile = self.digits * self.held
        self.tiles = ceil_div(self.rows.length, self.tile)
        self.counted = self.rows.count, self.tiles, self.digits

    def run(self) -> Tensors:
        items, last = self.items, sum(self.items.digits(self.bits)) - 1
        if last == 0:
            return self._run(Pass(items.read, 0, items.write))

        def between(tensors: Tensors, number: SSAValue) -> Tensors:
            return self._run(Pass(partial(_load, tensors), number, self._store))

        tensors = self._run(Pass(items.read, 0, self._store))
        if last > 1:
            tensors = in_passes(self.fusion, tensors, np.arange(1, last, dtype=np.int32), between)
        return self._run(Pass(partial(_load, tensors), last, items.write))

    def _store(self, kernel: GpuKernel, row: Expr, i: Expr, item: Scalars) -> None:
        kernel.store_new(item, (self.rows.count, self.rows.length), (row, i))

    def _run(self, step: Pass) -> Tensors:
        return self._deal(step, *find_offsets(self.fusion, self._count(step)))

    @contextmanager
    def _blocks(self, kernel: GpuKernel, step: Pass) -> Generator["_Tile"]:
        with kernel.grid(self.rows.count * self.tiles, self.digits) as (block, thread):
            yield _Tile(self, kernel, step, block, thread)

    def _count(self, step: Pass) -> SSAValue:
        kernel = GpuKernel(self.fusion, "count")
        with self._blocks(kernel, step) as tile:
            counts = kernel.alloc(self.digits, S32, "shared")
            kernel.store(kernel.constant(0, S32), counts, tile.thread)
            kernel.barrier()
            with kernel.loop(self.held, "unrolled") as k:
                digit = tile.own_digit(k, tile.load(k))
                operands = [kernel.constant(1, S32).value, counts]
                kernel.insert(loop.AtomicOp.at([digit], operands, operator="add"))
            kernel.barrier()
            kernel.store_new([kernel.load(counts, tile.thread)], self.counted, tile.own_count)
        return kernel.launch()[0]

    def _deal(self, step: Pass, offsets: SSAValue, totals: SSAValue) -> Tensors:
        kernel = GpuKernel(self.fusion, "deal", resident=RESIDENT_THREADS // self.digits)
        length = self.rows.length
        with self._blocks(kernel, step) as tile:
            thread, warps = tile.thread, self.digits // WARP_SIZE
            offset, total = kernel[offsets, tile.own_count], kernel[totals, (tile.row, thread)]
            held = Records.scratch(kernel, self.held, self.items.elements)
            with kernel.loop(self.held, "unrolled") as k:
                held[k] = tile.load(k)
            counters = kernel.alloc(warps * self.digits, S32, "shared")
            ranks = tile.rank(held, counters)
            kernel.barrier()

            # Each thread turns the warps' counts of one digit into places in the sorted tile.
            counts = [kernel.load(counters, thread + k * self.digits) for k in range(warps)]
            start, first = sums_before(kernel, thread, [sum(counts[1:], counts[0]), total], 1)
            shifts = kernel.alloc(self.digits, S32, "shared")
            kernel.store(first + offset - start, shifts, thread)
            for k, count in enumerate(counts):
                kernel.store(start, counters, thread + k * self.digits)
                start += count
            kernel.barrier()

            shared = Records.scratch(kernel, self.tile, self.items.elements, "shared")
            with kernel.loop(self.held, "unrolled") as k:
                counter = tile.warp * self.digits + tile.own_digit(k, held[k])
                slot = kernel.load(counters, counter) + kernel.load(ranks, k)
                shared[kernel.bound(slot, 0, self.tile - 1)] = held[k]
            kernel.barrier()

            with kernel.loop(self.held, "unrolled") as k:
                item = shared[slot := k * self.digits + thread]
                shift = kernel.load(shifts, kernel.bound(tile.digit(item), 0, self.digits - 1))
                with kernel.when(before(tile.first + slot, length)):
                    place = (shift + kernel.integer(slot)).bitcast(U32).minimum(length - 1)
                    place = kernel.bound(place, 0, length - 1)
                    step.sink(kernel, tile.row, place, item)
        return kernel.launch()


def _load(tensors: Tensors, kernel: GpuKernel, row: Expr, i: Expr) -> Scalars:
    return [kernel[tensor, (row, i)] for tensor in tensors]


class _Tile:
    """A block's part of a row. Each warp has a span, whose items its threads take in turn."""

    def __init__(
        self, sort: RadixSorter, kernel: GpuKernel, step: Pass, block: Expr, thread: Expr
    ) -> None:
        self.sort, self.kernel, self.thread = sort, kernel, thread
        self.row, number = delinearize(block, sort.counted[:2])
        self.first, self.own_count = number * sort.tile, (self.row, number, thread)
        self.warp, self.lane = thread // WARP_SIZE, thread % WARP_SIZE
        self.source, given = step.source, step.number
        self.number = kernel.constant(given, S32) if isinstance(given, int) else kernel[given, ()]

    def load(self, k: Expr) -> Scalars:
        """This thread's item `k`."""
        place = self.kernel.clamped(self._place(k), self.sort.rows.length)
        return self.source(self.kernel, self.row, place)

    def _place(self, k: Expr) -> Expr:
        return self.first + (self.warp * self.sort.held + k) * WARP_SIZE + self.lane

    def digit(self, item: Scalars) -> Scalar:
        return self.sort.items.digit(self.kernel, item, self.number, self.sort.bits)

    def own_digit(self, k: Expr, item: Scalars) -> Expr:
        """Beyond the end of the row it is the greatest, so that what is absent stays last."""
        digit, greatest = self.digit(item), self.sort.digits - 1
        is_present = before(self._place(k), self.sort.rows.length)
        (digit,) = either(is_present, [digit], [digit.like(greatest)])
        return self.kernel.bound(digit, 0, greatest)

    def rank(self, held: Records, counters: SSAValue) -> SSAValue:
        """Counts each warp's digits, and gives for each item how many before it had the same."""
        kernel, sort = self.kernel, self.sort
        with kernel.loop(sort.digits // WARP_SIZE, "unrolled") as k:
            own = self.warp * sort.digits + k * WARP_SIZE + self.lane
            kernel.store(kernel.constant(0, S32), counters, own)
        ranks, lane = kernel.alloc(sort.held, S32), kernel.integer(self.lane)
        earlier, later = (1 << lane) - 1, -2 << lane
        with kernel.loop(sort.held, "unrolled") as k:
            counter = self.warp * sort.digits + (digit := self.own_digit(k, held[k]))
            peers = self._peers(kernel.integer(digit))
            kernel.warp_barrier()
            rank = kernel.load(counters, counter) + (peers & earlier).apply(math.CtPopOp)
            kernel.store(rank, ranks, k)
            kernel.warp_barrier()
            with kernel.when((peers & later).eq(0)):
                kernel.store(rank + 1, counters, counter)
        return ranks

    def _peers(self, digit: Scalar) -> Scalar:
        """A bit for each thread of the warp that has the same digit.

        Thread `n` finds those in which five of its bits spell `n`, and tells whoever asks. That
        saves each thread a select for each bit of its own digit.
        """
        kernel, lane, peers = self.kernel, self.kernel.integer(self.lane), digit.like(-1)
        for first in range(0, self.sort.bits, 5):
            spelling = digit.like(-1)
            for bit in range(min(self.sort.bits - first, 5)):
                # LLVM would shift the digit for each test of a set bit.
                zeros = kernel.ballot((digit & 1 << first + bit).eq(0))
                spelling &= zeros ^ -(lane >> bit & 1)
            own = kernel.bound(digit >> first & WARP_SIZE - 1, 0, WARP_SIZE - 1)
            peers &= kernel.shuffle(spelling, "idx", own)
        return peers
