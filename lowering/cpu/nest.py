"""Chooses and writes the loops of a nest: their order, the vector one, tiles, and threads."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from itertools import pairwise, product
from typing import Any, NamedTuple

from xdsl.ir import Operation

from xhlo.dialects import hlo, loop
from xhlo.dialects.arrays import bytes_of, element_of
from xhlo.dialects.counts import ceil_div
from xhlo.dialects.hlo.demand import UNROLLED_SWEEP, symbols_in
from xhlo.dialects.hlo.heroes import TINY
from xhlo.dialects.hlo.monoids import monoids_of
from xhlo.dialects.index import ZERO, Expr, Index, Var, delinearize
from xhlo.lowering.builder import Bound
from xhlo.lowering.cpu.threads import task_count
from xhlo.lowering.footprint import Footprint, Load, stride_of
from xhlo.lowering.llvm.memory import WIDEST_STRIDE, WIDEST_WEAVE
from xhlo.lowering.site import Kernel

TILE = 64
"""The side of a tile that is transposed. Its 16 KiB of f32 leave room in the first-level cache."""

SQUARE = 8
"""The side of what is transposed in registers."""

VECTOR_RUN = 32
"""A vector loop is cut among threads at multiples of this, so only the last piece is ragged."""

MOST_COPIED_OPS = 600
"""Cutting a loop into pieces copies its body. This bounds the ops of all copies."""


class Span(NamedTuple):
    """From `start` up to the least of `stops`."""

    start: Bound
    stops: tuple[Bound, ...]

    def tile(self, number: Expr, size: int) -> Span:
        start = number * size + self.start
        return Span(start, (start + size, *self.stops))


class LoopNest:
    def __init__(self, footprint: Footprint, lanes: int, first_extent: int | None = None) -> None:
        """With `first_extent`, the nest runs on that much of its first dimension at a time."""
        self.is_windowed = first_extent is not None
        self.scale = 1
        if math.prod(footprint.domain) > TINY or self.is_windowed:
            whole, footprint = footprint.domain[0], footprint.regrouped(self.is_windowed)
            self.scale = footprint.domain[0] // whole
        self.footprint, self.lanes = footprint, lanes
        self.sizes = list(footprint.domain)
        if first_extent is not None:
            self.sizes[0] = first_extent * self.scale
        self.vector = self._choose_vector()
        after = range(len(self.sizes) if self.vector is None else self.vector + 1, len(self.sizes))
        self.unrolled = list(after) if math.prod(self.sizes[d] for d in after) <= TINY else []
        if self.vector is None and not self.is_windowed and math.prod(self.sizes) <= TINY:
            self.unrolled = [] if self._sweeps() else list(range(len(self.sizes)))
        self.order = [
            d for d in range(len(self.sizes)) if d != self.vector and d not in self.unrolled
        ]
        self.order += [] if self.vector is None else [self.vector]
        self.across, self.transposed = self._find_transposed()

    def _sweeps(self) -> dict[Load, Var]:
        """For each load inside a loop of some op's own, the counter of the innermost such loop."""
        found: dict[Load, Var] = {}
        for load in self.footprint.loads:
            swept = [var for i in load.at for var in i.variables() if _is_long_sweep(var)]
            if swept:
                found[load] = max(swept, key=lambda var: symbols_in([Expr(0, {var: 1})])[0].trips)
        return found

    def _choose_vector(self) -> int | None:
        """The dimension whose lanes cost least. None leaves them to the sweeps, or to nobody."""
        footprint, sweeps, count = self.footprint, self._sweeps(), math.prod(self.footprint.domain)
        if not sweeps and count <= TINY:
            return None

        def filled(size: int) -> float:
            return size / math.ceil(size / self.lanes)

        def along(d: int) -> float:
            var = footprint.counters[d]
            store = footprint.store.stride(var)
            loads = sum(x.times * _access_cost(stride_of(x.offset, var)) for x in footprint.loads)
            stores = count * (
                1 if store == 1 else 3 if (store or 0) <= WIDEST_WEAVE else 2 * self.lanes
            )
            # Jumping through memory costs more than the instructions tell.
            jumps = sum(x.times for x, k in sweeps.items() if stride_of(x.offset, k) not in (0, 1))
            return (footprint.trace.work + loads + stores + jumps / 2) / filled(self.sizes[d])

        costs: dict[int | None, float] = {d: along(d) for d in reversed(range(len(self.sizes)))}
        if sweeps:
            loads = sum(x.times * _access_cost(stride_of(x.offset, k)) for x, k in sweeps.items())
            length = max(var.high + 1 for var in sweeps.values())
            costs[None] = (footprint.trace.work + loads) / filled(length) + 12 * count
            if any(_keeps_order(op) for op in footprint.ops):
                # Until a winner stands out, such a fold takes its elements one by one.
                costs[None] += count * min(length, 200) * 6
        return min(costs, key=costs.__getitem__)

    def _find_transposed(self) -> tuple[int | None, list[Load]]:
        """The loads that run across the lanes, and the dimension in which they are contiguous."""
        footprint = self.footprint
        if self.vector is None or self.is_windowed or footprint.trace.guards or self.unrolled:
            return None, []
        counters = footprint.counters
        for d in reversed(self.order[:-1]):
            loads = [
                load
                for load in footprint.loads
                if abs(load.offset.stride(counters[self.vector]) or 0) >= 16
                and load.offset.stride(counters[d]) == 1
                and bytes_of(load.value) > 1 << 16
                and all(var in counters for i in load.at for var in i.variables())
            ]
            if loads and self.sizes[d] >= 8:
                return d, loads[:4]
        return None, []

    def _pieces(self, d: int) -> list[Span]:
        """Cuts the vector dimension where guards change, so that they vanish from each piece."""
        size, cuts = self.footprint.domain[d], set[int]()
        for expr, low, high in self.footprint.trace.guards if d == self.vector else ():
            stride = expr.stride(self.footprint.counters[d]) or 0
            rest = expr - self.footprint.at[d] * stride
            if stride > 0 and all(map(_is_window_step, rest.variables())):
                cuts |= {-((rest.low - low) // stride), (high - rest.high) // stride + 1}
        edges = [0, *sorted(cut for cut in cuts if 0 < cut < size), size]
        if len(edges) - 1 > max(4, MOST_COPIED_OPS // max(len(self.footprint.ops), 8)):
            edges = [0, size]
        return [Span(a, (b,)) for a, b in pairwise(edges)]

    def _tile_counts(self, tasks: int) -> dict[int, int]:
        """Into how many tiles to cut each dimension, from the outermost on."""
        counts: dict[int, int] = {}
        for d in self.order:
            if self.across is not None and d in (self.across, self.vector):
                counts[d] = ceil_div(self.sizes[d], TILE)
            elif self.across is not None:
                counts[d] = self.sizes[d]
            elif (wanted := ceil_div(tasks, math.prod(counts.values()))) > 1:
                counts[d] = min(wanted, ceil_div(self.sizes[d], self._run(d)))
        return counts

    def _run(self, d: int) -> int:
        return VECTOR_RUN if d == self.vector else 1

    def emit(
        self,
        kernel: Kernel,
        body: Callable[[Index], None],
        window: Span | None = None,
        may_fork: bool = True,
    ) -> None:
        """Calls `body` at each point, or at those in a `window` of the first dimension."""
        pieces = {d: self._pieces(d) for d in self.order}
        if window is not None:
            pieces[0] = [
                Span(window.start * self.scale, tuple(s * self.scale for s in window.stops))
            ]
        tasks = task_count(self.footprint.work) if may_fork and window is None else 1
        counts, sizes = self._tile_counts(tasks), dict[int, list[int]]()
        for d, count in counts.items():
            lengths = [_length(piece) for piece in pieces[d]]
            run = (
                TILE
                if self.across is not None and d in (self.across, self.vector)
                else self._run(d)
            )
            sizes[d] = [ceil_div(length, count * run) * run for length in lengths]
            counts[d] = max(map(ceil_div, lengths, sizes[d]))
        with kernel.loop(math.prod(counts.values()), "parallel" if tasks > 1 else "serial") as task:
            for d, number in zip(counts, delinearize(task, list(counts.values())), strict=True):
                pieces[d] = [p.tile(number, n) for p, n in zip(pieces[d], sizes[d], strict=True)]
            self._emit_tile(kernel, body, pieces)

    def _emit_tile(
        self, kernel: Kernel, body: Callable[[Index], None], pieces: dict[int, list[Span]]
    ) -> None:
        at = [ZERO] * len(self.sizes)
        staged: Callable[[], None] | None = None

        def points() -> None:
            if staged:
                staged()
            for point in product(*(range(self.sizes[d]) for d in self.unrolled)):
                for d, i in zip(self.unrolled, point, strict=True):
                    at[d] = Expr(i)
                body(self.footprint.point(at))

        with ExitStack() as loops:
            for d in self.order:
                if d not in (self.vector, self.across):
                    at[d] = loops.enter_context(_loop(kernel, pieces[d][0]))
            if self.vector is None:
                return points()
            if self.across is not None:
                staged = self._stage(kernel, at, pieces[self.across][0], pieces[self.vector][0])
                at[self.across] = loops.enter_context(_loop(kernel, pieces[self.across][0]))
            for piece in pieces[self.vector]:
                with _loop(kernel, piece, "vector") as at[self.vector]:
                    points()

    def _stage(
        self, kernel: Kernel, at: list[Expr], across: Span, along: Span
    ) -> Callable[[], None]:
        """Copies a tile of each transposed input, and turns it. Gives what has a point read it."""
        assert self.across is not None and self.vector is not None
        u, v = self.across, self.vector
        tiles = {
            load: [kernel.alloc(TILE * TILE, element_of(load.value)) for _ in range(2)]
            for load in self.transposed
        }

        def index_of(load: Load) -> Index:
            values = dict(zip(self.footprint.counters, at, strict=True))
            return tuple(i.substitute(values.__getitem__) for i in load.at)

        def read_back() -> None:
            place = (at[u] - across.start) * TILE + at[v] - along.start
            for load, (_, turned) in tiles.items():
                kernel.cache(load.value, kernel.load(turned, place), index_of(load))
            for load in self.footprint.loads:
                if load.offset == self.footprint.store:
                    self._prefetch(kernel, load, at)

        with _loop(kernel, along) as at[v], _loop(kernel, across, "vector") as at[u]:
            place = (at[v] - along.start) * TILE + at[u] - across.start
            for load, (copied, _) in tiles.items():
                kernel.store(kernel[load.value, index_of(load)], copied, place)
                self._prefetch(kernel, load, at)
        rows, columns = (ceil_div(min(self.sizes[d], TILE), SQUARE) for d in (v, u))
        with kernel.loop(rows) as i, kernel.loop(columns) as j:
            corners = (i * TILE + j) * SQUARE, (j * TILE + i) * SQUARE
            for pair in tiles.values():
                kernel.insert(loop.TransposeOp.at(corners, pair, side=SQUARE, pitches=(TILE, TILE)))
        return read_back

    def _prefetch(self, kernel: Kernel, load: Load, at: list[Expr]) -> None:
        """The same place in the next tile. Its rows are too short for the hardware to guess."""
        assert self.vector is not None
        values = dict(zip(self.footprint.counters, at, strict=True))
        values[self.footprint.counters[self.vector]] += TILE
        kernel.prefetch(kernel.reach(load.value), load.offset.substitute(values.__getitem__))


def _loop(kernel: Kernel, span: Span, kind: str = "serial") -> AbstractContextManager[Expr]:
    return kernel.loop(span.stops, kind, span.start)


def _length(span: Span) -> int:
    return min((ZERO + stop - span.start).high for stop in span.stops)


def _is_window_step(var: Var) -> bool:
    symbol: Any = var.key
    return isinstance(symbol.name[0], hlo.ReduceWindowOp)


def _is_long_sweep(var: Var) -> bool:
    symbol: Any = var.key
    owner = symbol.name[0]
    if isinstance(owner, hlo.ReduceWindowOp) and not monoids_of(owner.combiner):
        return False
    return isinstance(owner, hlo.IndexedOp) and math.prod(owner.sweep) > UNROLLED_SWEEP


def _keeps_order(op: Operation) -> bool:
    return isinstance(op, hlo.FoldOp) and not monoids_of(op.combiner)


def _access_cost(stride: int | None) -> float:
    """Instructions for a vector of loads."""
    if stride is None or abs(stride) > WIDEST_STRIDE:
        return 12
    return 0.5 if stride == 0 else 2 * abs(stride) - (stride == 1)
