"""Neighbouring threads that share a row: shuffles join those of a warp, shared memory the warps."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from xhlo.dialects.index import ZERO, Expr, Guard
from xhlo.dialects.types.counts import ceil_div, power_of_two_above, round_up
from xhlo.lowering.elemental.folder import Folder
from xhlo.lowering.kernel.records import Records
from xhlo.lowering.nvptx.grid import GpuKernel
from xhlo.lowering.nvptx.serial import Element, before, either, fold_steps
from xhlo.lowering.scalar.values import Scalars, where
from xhlo.runtime.cuda.abi import WARP_SIZE

SHARE = 16
"""Elements of a row for each thread, or four vectors if that is more. On an H200, a softmax of f32
is level from 8 to 32, and one of bf16 takes 17% longer with 8 than with 32."""

SMALLEST_BLOCK = 128


@contextmanager
def teams(kernel: GpuKernel, rows: int, size: int, most: int) -> Generator[Team]:
    """A grid with a team for each row, and at `most` that many teams in a block."""
    count = min(power_of_two_above(rows), most)
    threads = max(count * size, WARP_SIZE)
    with kernel.grid(ceil_div(rows, count), threads) as (block, thread):
        row = block * count + thread // (threads // count)
        yield Team(kernel, thread, threads // count, kernel.clamped(row, rows), before(row, rows))


class Layout(NamedTuple):
    """How a row falls into aligned vectors, its *body*, and single elements at either end."""

    length: int
    lanes: int
    body: int
    head: Expr = ZERO
    """The single elements before the body."""

    @staticmethod
    def whole(length: int, lanes: int) -> Layout:
        """With as many of the lanes as leave no single elements."""
        return Layout(length, math.gcd(length, lanes), length)

    @staticmethod
    def among(row: Expr, length: int, lanes: int) -> Layout:
        """For one of some rows that follow one another in memory.

        Rows of 13 on 4 lanes have bodies of 8, after heads of 0, 3, 2, 1, 0 and so on.
        """
        if length < 2 * lanes:
            return Layout.whole(length, lanes)
        longest_head = lanes - math.gcd(length, lanes) if row.high else 0
        body = (length - longest_head) // lanes * lanes
        return Layout(length, lanes, body, row * (-length % lanes) % lanes)

    @property
    def singles(self) -> int:
        return self.length - self.body


class Row(NamedTuple):
    """A row of `length` elements, a multiple of `lanes`; or `extent` of them from `start` on."""

    element: Element
    length: int
    lanes: int
    start: Expr = ZERO
    extent: int = 0


class Visit(NamedTuple):
    position: Expr
    is_new: list[Guard]
    """Beyond the end of the row, the last position is repeated."""
    slot: Expr
    """Numbers the visits of one thread."""


@dataclass
class Team:
    kernel: GpuKernel
    thread: Expr
    size: int
    row: Expr
    exists: list[Guard]
    """Teams beyond the last row repeat it, as barriers and shuffles need all, and store nothing."""
    held: int = SHARE
    """Up to this many elements a thread, loops are unrolled, and the row stays in registers."""

    def __post_init__(self) -> None:
        self.member = self.thread % self.size
        self.number = self.thread // self.size
        """Within the block."""
        self.leads = before(self.member, 1)
        """Holds in the one thread that stores what the whole team knows."""

    def divided(self, size: int) -> Team:
        return replace(self, size=size, held=SHARE)

    def _unrolled(self, steps: int, lanes: int) -> int:
        return steps if steps * lanes <= self.held else 8 if lanes == 1 else 4

    def slots(self, length: int, lanes: int) -> int:
        steps = ceil_div(length // lanes, self.size)
        unrolled = self._unrolled(steps, lanes)
        return round_up(steps, unrolled) * lanes

    def each(self, layout: Layout) -> Iterator[Visit]:
        """Runs over a row as `fold` does. It gives a visit to the body, and one to any singles."""
        kernel, lanes, vectors = self.kernel, layout.lanes, layout.body // layout.lanes
        steps = ceil_div(vectors, self.size)
        unrolled = self._unrolled(steps, lanes)
        with kernel.loop(ceil_div(steps, unrolled)) as g, kernel.loop(unrolled, "unrolled") as k:
            step = g * unrolled + k
            vector = step * self.size + self.member
            first = layout.head + kernel.clamped(vector, vectors) * lanes
            with kernel.lanes(lanes) as lane:
                yield Visit(first + lane, before(vector, vectors), step * lanes + lane)
        if layout.singles:
            with kernel.loop(ceil_div(layout.singles, self.size), "unrolled") as k:
                slot = self.slots(layout.body, lanes) + k
                yield Visit(*self._single(layout, k), slot)

    def _single(self, layout: Layout, step: Expr) -> tuple[Expr, list[Guard]]:
        """The position of the single element that this thread takes at a step, if it has one."""
        kernel, number = self.kernel, step * self.size + self.member
        own = kernel.integer(kernel.clamped(number, layout.singles))
        own = own.cast(kernel.integer(Expr(layout.length)).element)
        position = where(
            own < kernel.integer(layout.head).cast(own.element), own, own + layout.body
        )
        return kernel.bound(position, 0, layout.length - 1), before(number, layout.singles)

    def fold(
        self, folder: Folder, element: Element, layout: Layout, start: Expr = ZERO, extent: int = 0
    ) -> Scalars:
        """Gives every member the fold of a row, or of `extent` of its body from `start` on.

        The first and the last of such parts take in the single elements.
        """

        def in_body(i: Expr) -> Scalars:
            return element(layout.head + i)

        row, is_first = Row(in_body, layout.body, layout.lanes, start, extent), before(start, 1)
        if not folder.identities:
            is_last = [Guard(start + (extent or row.length), row.length, 2 * row.length)]
            values, span = self._in_order(folder, row)
            values = self._join_warps(folder, values, row, span)
            return self._add_ends(folder, element, layout, values, (is_first, is_last))

        def single(k: Expr) -> Scalars:
            position, is_mine = self._single(layout, k)
            return either(is_mine + is_first, element(position), folder.identities)

        values = self._interleaved(folder, row)
        if layout.singles:
            values = folder.along(ceil_div(layout.singles, self.size), values, single, "unrolled")
        values = self._butterfly(folder, values, min(self.size, WARP_SIZE), row, ZERO, 0)
        return self._join_warps(folder, values, row, 0)

    def _add_ends(
        self,
        folder: Folder,
        element: Element,
        layout: Layout,
        values: Scalars,
        wanted: tuple[list[Guard], list[Guard]],
    ) -> Scalars:
        """Folds in the single elements before the body and after it, in order, where `wanted`."""
        kernel, length = self.kernel, layout.length

        def prepend(k: Expr, values: Scalars) -> Scalars:
            i = layout.head - 1 - k
            joined = folder.combine(element(kernel.within(kernel.integer(i), length)), values)
            return either(before(i, length) + wanted[0], joined, values)

        def append(k: Expr, values: Scalars) -> Scalars:
            i = layout.head + layout.body + k
            joined = folder.combine(values, element(kernel.clamped(i, length)))
            return either(before(i, length) + wanted[1], joined, values)

        for count, step in (layout.head.high, prepend), (layout.singles, append):
            values = kernel.fold(count, values, step, "unrolled") if count else values
        return values

    def _join_warps(self, folder: Folder, values: Scalars, row: Row, span: int) -> Scalars:
        """Gives every member the fold of what the warps' first threads have."""
        width, warps = min(self.size, WARP_SIZE), self.size // WARP_SIZE
        if warps > 1:
            width, place = warps, self.member % warps
            values = self._exchange(values, self.number * warps + place)
            values = self._butterfly(folder, values, warps, row, row.start + place * span, span)
        if folder.identities or width == 1:
            return values
        first = self.thread % WARP_SIZE // width * width
        return [self.kernel.shuffle(value, "idx", first) for value in values]

    def _interleaved(self, folder: Folder, row: Row) -> Scalars:
        """Folds what a thread has of a row. Threads take vectors in turn, so loads coalesce."""
        kernel, nothing, combine, lanes = self.kernel, folder.identities, folder.combine, row.lanes
        steps = ceil_div((row.extent or row.length) // lanes, self.size)

        def vector(k: Expr) -> Expr:
            return row.start // lanes + k * self.size + self.member

        def element(k: Expr) -> Scalars:
            first = kernel.clamped(vector(k), row.length // lanes) * lanes
            return kernel.reduce(
                lanes, nothing, nothing, lambda i: row.element(first + i), combine, lanes=lanes
            )

        def is_present(k: Expr) -> list[Guard]:
            return before(vector(k), row.length // lanes)

        return fold_steps(folder, steps, self._unrolled(steps, lanes), element, is_present)

    def _in_order(self, folder: Folder, row: Row) -> tuple[Scalars, int]:
        """Each warp takes a span of the row, and at each step each thread a run of that span.

        It gives the span's fold to the warp's first thread, and the span's length.
        """
        width, extent = min(self.size, WARP_SIZE), row.extent or row.length
        # With more loads to a run, those of a warp would touch too many cache lines.
        longest = min(4 * row.lanes, SHARE)
        run = min(longest, power_of_two_above(ceil_div(extent // row.lanes, self.size)) * row.lanes)
        steps = ceil_div(extent, self.size * run)
        span = steps * width * run
        start = row.start + self.member // width * span

        def element(k: Expr) -> Scalars:
            first = start + (k * width + self.member % width) * run

            def fold(row: Row) -> Scalars:
                own = self._run(folder, row, first, run)
                return self._butterfly(folder, own, width, row, first, run)

            # Away from the end of the row nothing is absent, and a longer row needs no tests.
            is_whole = before(start + (k + 1) * width * run - 1, row.length)
            endless = row._replace(length=first.high + width * run)
            return self.kernel.choose(is_whole, lambda: fold(endless), lambda: fold(row))

        def is_present(k: Expr) -> list[Guard]:
            return before(start + k * width * run, row.length)

        return fold_steps(folder, steps, 1, element, is_present), span

    def _run(self, folder: Folder, row: Row, first: Expr, run: int) -> Scalars:
        """Loads neighbours as vectors, and folds them one by one."""
        kernel, lanes = self.kernel, row.lanes
        held, vectors = Records.scratch(kernel, run, folder.accumulators), row.length // lanes
        with kernel.loop(run // lanes, "unrolled") as k:
            vector = kernel.clamped(first // lanes + k, vectors)
            with kernel.lanes(lanes) as lane:
                held[k * lanes + lane] = row.element(vector * lanes + lane)
        return fold_steps(
            folder, run, run, lambda k: held[k], lambda k: before((first + k) // lanes, vectors)
        )

    def _butterfly(
        self, folder: Folder, values: Scalars, width: int, row: Row, first: Expr, span: int
    ) -> Scalars:
        """Folds over `width` neighbours, each of which has `span` elements from its `first` on.

        If the order matters, only the first thread gets the right result.
        """
        kernel = self.kernel

        def step(level: Expr, mine: Scalars) -> Scalars:
            distance = kernel.bound(1 << kernel.integer(level), 1, width // 2)
            joined = folder.combine(mine, [kernel.shuffle(v, "bfly", distance) for v in mine])
            return either(before(first + distance * span, row.length), joined, mine)

        levels = width.bit_length() - 1
        return kernel.fold(levels, values, step, "unrolled") if levels else values

    def _exchange(self, values: Scalars, warp: Expr) -> Scalars:
        """Gives the values that the first thread of some warp of the block has."""
        kernel, own = self.kernel, self.thread // WARP_SIZE
        shared = Records.scratch(kernel, own.high + 1, (x.element for x in values), "shared")
        with kernel.when(before(self.thread % WARP_SIZE, 1)):
            shared[own] = values
        kernel.barrier()
        return shared[warp]
