"""Chooses and writes the loops of a nest: their order, the vector one, tiles, and threads."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import ExitStack
from itertools import pairwise, product
from typing import Any

from xdsl.ir import Operation

from xhlo.analysis.anchors import TINY
from xhlo.analysis.demand import UNROLLED_STEPS, symbols_in
from xhlo.analysis.footprint import Footprint, Load, stride_of
from xhlo.dialects import hlo
from xhlo.dialects.hlo.monoids import monoids_of
from xhlo.dialects.index import ZERO, Expr, Index, Var, delinearize
from xhlo.dialects.types.arrays import count_of
from xhlo.dialects.types.counts import ceil_div
from xhlo.lowering.cpu.spread import Span
from xhlo.lowering.cpu.threads import task_count
from xhlo.lowering.cpu.transposing import TILE, Transposing
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.vector.interleave import MOST_INTERLEAVED, QUAD
from xhlo.lowering.vector.memory import WIDEST_STRIDE

VECTOR_RUN = 32
"""A vector loop is cut among threads at multiples of this, so only the last piece is ragged."""

MOST_CHANNELS = 16
"""Steps of a dimension that is unrolled inside the vector loop."""

TURNED_COST = 4
"""Instructions for a vector of loads that is transposed in registers."""

MOST_COPIED_OPS = 600
"""Cutting a loop into pieces copies its body. This bounds the ops of all copies."""


class LoopNest:
    def __init__(self, footprint: Footprint, lanes: int, first_extent: int | None = None) -> None:
        """With `first_extent`, the nest runs on that much of its first dimension at a time."""
        self.is_windowed, self.scale = first_extent is not None, 1
        if math.prod(footprint.domain) > TINY or self.is_windowed:
            whole, footprint = footprint.domain[0], footprint.regrouped(self.is_windowed)
            self.scale = footprint.domain[0] // whole
        self.footprint, self.lanes = footprint, lanes
        self.sizes = list(footprint.domain)
        if first_extent is not None:
            self.sizes[0] = first_extent * self.scale
        self.vector = self._choose_vector()
        self.unrolled, self.transposing = self._short_tail(), None
        if self.vector is not None and not self.unrolled:
            self.transposing = self._transposing(self.vector)
            self.unrolled = [] if self.transposing else self._channels(self.vector)
        self.order = [d for d in range(len(self.sizes)) if d not in (self.vector, *self.unrolled)]
        self.order += [] if self.vector is None else [self.vector]

    def _transposing(self, vector: int) -> Transposing | None:
        return None if self.is_windowed else Transposing.of(self.footprint, vector)

    def _short_tail(self) -> list[int]:
        """The dimensions after the vector one, or all if there is none, if they are tiny."""
        if self.vector is None and (self.is_windowed or self._sweeps()):
            return []
        tail = range(0 if self.vector is None else self.vector + 1, len(self.sizes))
        return list(tail) if math.prod(self.sizes[d] for d in tail) <= TINY else []

    def _channels(self, vector: int) -> list[int]:
        """A short dimension that is the innermost in memory. Unrolled, it uses whole lines."""
        footprint = self.footprint
        most = min(MOST_CHANNELS, MOST_COPIED_OPS // max(len(footprint.ops), 1))
        for d in range(self.is_windowed, vector):
            loads = footprint.transposed(d, vector, 2) if self.sizes[d] <= most else []
            if any(2 * count_of(load.value) >= math.prod(footprint.domain) for load in loads):
                return [d]
        return []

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
            turned = tiles.loads if (tiles := self._transposing(d)) else ()
            loads = sum(
                x.times * (TURNED_COST if x in turned else _lanes_cost(x, var, sweeps.get(x)))
                for x in footprint.loads
            )
            stores = count * (
                1 if store == 1 else 3 if (store or 0) <= MOST_INTERLEAVED else 2 * self.lanes
            )
            # Jumping through memory costs more than the instructions tell.
            jumps = sum(x.times for x, k in sweeps.items() if stride_of(x.offset, k) not in (0, 1))
            scalar = self._hoisted_work(d)
            vectors = footprint.trace.work - scalar + loads + stores + jumps / 2
            return scalar + vectors / filled(self.sizes[d])

        costs: dict[int | None, float] = {d: along(d) for d in reversed(range(len(self.sizes)))}
        if sweeps:
            loads = sum(x.times * _access_cost(stride_of(x.offset, k)) for x, k in sweeps.items())
            length = max(var.high + 1 for var in sweeps.values())
            costs[None] = (footprint.trace.work + loads) / filled(length) + 12 * count
            if any(_keeps_order(op) for op in footprint.ops):
                # Until a winner stands out, such a fold takes its elements one by one.
                costs[None] += count * min(length, 200) * 6
        return min(costs, key=costs.__getitem__)

    def _hoisted_work(self, vector: int) -> float:
        """What is computed outside the vector loop, and so one element at a time."""
        inner = set(self.footprint.counters[vector:])
        return sum(
            work
            for at, work in self.footprint.trace.work_at.items()
            if not any(var in inner or _is_long_sweep(var) for i in at for var in i.variables())
        )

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
            if self.transposing:
                counts[d] = ceil_div(self.sizes[d], self._run(d))
            elif (wanted := ceil_div(tasks, math.prod(counts.values()))) > 1:
                counts[d] = min(wanted, ceil_div(self.sizes[d], self._run(d)))
        return counts

    def _run(self, d: int) -> int:
        """Tiles along a dimension are multiples of this."""
        if self.transposing and d in (self.transposing.across, self.vector):
            return TILE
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
            lengths, run = [piece.longest for piece in pieces[d]], self._run(d)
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
            across = self.transposing.across if self.transposing else None
            for d in self.order:
                if d not in (self.vector, across):
                    at[d] = loops.enter_context(pieces[d][0].loop(kernel))
            if self.vector is None:
                return points()
            if self.transposing and across is not None:
                rows, columns = pieces[across][0], pieces[self.vector][0]
                staged = self.transposing.stage(kernel, at, rows, columns)
                at[across] = loops.enter_context(rows.loop(kernel))
            for piece in pieces[self.vector]:
                with piece.loop(kernel, "vector") as at[self.vector]:
                    points()


def _is_window_step(var: Var) -> bool:
    symbol: Any = var.key
    return isinstance(symbol.name[0], hlo.ReduceWindowOp)


def _is_long_sweep(var: Var) -> bool:
    symbol: Any = var.key
    owner = symbol.name[0]
    if isinstance(owner, hlo.ReduceWindowOp) and not monoids_of(owner.combiner):
        return False
    return isinstance(owner, hlo.IndexedOp) and math.prod(owner.reduction_shape) > UNROLLED_STEPS


def _keeps_order(op: Operation) -> bool:
    return isinstance(op, hlo.FoldOp) and not monoids_of(op.combiner)


def _lanes_cost(load: Load, lane: Var, step: Var | None) -> float:
    """Where each lane walks along a row, its loads come in quads."""
    stride = stride_of(load.offset, lane)
    has_quads = step is not None and stride_of(load.offset, step) == 1 and (stride or 0) >= QUAD
    return TURNED_COST if has_quads else _access_cost(stride)


def _access_cost(stride: int | None) -> float:
    """Instructions for a vector of loads."""
    if stride is None or abs(stride) > WIDEST_STRIDE:
        return 12
    return 0.5 if stride == 0 else 2 * abs(stride) - (stride == 1)
