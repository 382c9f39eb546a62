"""Chooses the loops of a nest: their order, the vector one and its lanes, tiles, and threads."""

import math
from collections import defaultdict
from typing import Any

from xdsl.ir import Operation

from xhlo.analysis.anchors import TINY, is_worth_lanes
from xhlo.analysis.demand import UNROLLED_STEPS, cost_of, symbols_in
from xhlo.analysis.footprint import Footprint, Load, stride_of
from xhlo.dialects import hlo
from xhlo.dialects.hlo.monoids import accumulator_of, monoids_of
from xhlo.dialects.hlo.schedules.cpu import SQUARE, Nest
from xhlo.dialects.index import Expr, Var
from xhlo.dialects.types.arrays import count_of, element_of
from xhlo.dialects.types.counts import ceil_div, power_of_two_below
from xhlo.dialects.types.elements import PRED
from xhlo.lowering.cpu.nest import MOST_COPIED_OPS, VECTOR_RUN
from xhlo.lowering.cpu.transposing import transposed_loads
from xhlo.lowering.vector.choose_lanes import lanes_for
from xhlo.lowering.vector.interleave import MOST_INTERLEAVED, QUAD
from xhlo.lowering.vector.memory import WIDEST_STRIDE
from xhlo.machine.target import Target

MOST_CHANNELS = 16
"""Steps of a loop that is unrolled inside the vector loop."""

TURNED_COST, GATHER_COST = 4, 12
"""Instructions for a vector that is transposed in registers, and for one that is gathered."""


def choose_nest(
    footprint: Footprint, target: Target, block: int | None = None, is_stage: bool = False
) -> Nest:
    """Chooses loop order, lanes and tiles. A `block` limits the steps of the first loop."""
    return _Chooser(footprint, target, block, is_stage).choose()


class _Chooser:
    def __init__(
        self, footprint: Footprint, target: Target, block: int | None, is_stage: bool
    ) -> None:
        self.target, self.is_stage, self.is_blocked = target, is_stage, block is not None
        is_tiny, rows = math.prod(footprint.domain) <= TINY and block is None, footprint.domain[:1]
        self.footprint = footprint if is_tiny else footprint.regrouped(self.is_blocked)
        self.sizes = list(self.footprint.domain)
        if block is not None:
            self.sizes[0] = self.sizes[0] // rows[0] * block
        self.steps = _innermost_steps(self.footprint)

    def choose(self) -> Nest:
        vector = self._vector_loop()
        unrolled, across = self._short_tail(vector), None
        if vector is not None and not unrolled:
            across, _ = self._transposed(vector)
            unrolled = self._channels(vector) if across is None else []
        order = [d for d in range(len(self.sizes)) if d not in (vector, *unrolled)]
        order += [] if vector is None else [vector]
        tasks = 1 if self.is_stage else self.target.tasks_for(self.footprint.work, True)
        return Nest(
            loops=self.footprint.domain,
            order=tuple(order),
            vector=vector is not None,
            lanes=self._lanes(vector, math.prod(self.sizes[d] for d in unrolled)),
            tiles=self._tiles(order, vector, across, tasks),
            transposed=across,
            threads=tasks > 1,
        )

    def _vector_loop(self) -> int | None:
        """The loop whose lanes cost least. None leaves them to the reductions, or to nobody."""
        footprint, steps, count = self.footprint, self.steps, math.prod(self.footprint.domain)
        lanes = self.target.lanes
        if not steps and count <= TINY and not is_worth_lanes(footprint.ops, count):
            return None

        def filled(size: int) -> float:
            return size / math.ceil(size / lanes)

        def along(d: int) -> float:
            var = footprint.counters[d]
            store, (_, turned) = footprint.store.stride(var), self._transposed(d)
            loads = sum(
                x.times * (TURNED_COST if x in turned else _lanes_cost(x, var, steps.get(x)))
                for x in footprint.loads
            )
            stores = count * (
                1 if store == 1 else 3 if (store or 0) <= MOST_INTERLEAVED else 2 * lanes
            )
            # Jumping through memory costs more than the instructions tell.
            jumps = sum(x.times for x, k in steps.items() if stride_of(x.offset, k) not in (0, 1))
            scalar = self._hoisted_work(d)
            vectors = footprint.trace.work - scalar + loads + stores + jumps / 2
            return scalar + vectors / filled(self.sizes[d])

        costs: dict[int | None, float] = {d: along(d) for d in reversed(range(len(self.sizes)))}
        if steps:
            loads = sum(x.times * _access_cost(stride_of(x.offset, k)) for x, k in steps.items())
            length = max(var.high + 1 for var in steps.values())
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
            if not any(var in inner or _is_long_step(var) for i in at for var in i.variables())
        )

    def _transposed(self, vector: int) -> tuple[int | None, list[Load]]:
        """A loop along which inputs are contiguous that the lanes would jump through, and those."""
        for across in () if self.is_stage else reversed(range(len(self.sizes))):
            loads = transposed_loads(self.footprint, across, vector, self.target)
            if loads and self.sizes[across] >= SQUARE:
                return across, loads
        return None, []

    def _short_tail(self, vector: int | None) -> list[int]:
        """The loops after the vector one, or all if there is none, if they are tiny."""
        if vector is None and self.steps:
            return self._interleaved()
        if vector is None and self.is_blocked:
            return []
        tail = range(0 if vector is None else vector + 1, len(self.sizes))
        return list(tail) if math.prod(self.sizes[d] for d in tail) <= TINY else []

    def _interleaved(self) -> list[int]:
        """The last loop, if a reduction reads its few steps side by side, as in [n, 3] -> [3]."""
        last = len(self.sizes) - 1
        if last < self.is_blocked or self.sizes[last] > QUAD:
            return []
        lane, size = self.footprint.counters[last], self.sizes[last]
        strides = {(x.offset.stride(k), x.offset.stride(lane)) for x, k in self.steps.items()}
        is_short = size * len(self.footprint.ops) <= MOST_COPIED_OPS
        return [last] if is_short and (size, 1) in strides else []

    def _channels(self, vector: int) -> list[int]:
        """A short loop that is the innermost in memory. Unrolled, it uses whole cache lines."""
        footprint = self.footprint
        most = min(MOST_CHANNELS, MOST_COPIED_OPS // max(len(footprint.ops), 1))
        for d in range(self.is_blocked, vector):
            loads = footprint.transposed(d, vector, 2) if self.sizes[d] <= most else []
            if any(2 * count_of(load.value) >= math.prod(footprint.domain) for load in loads):
                return [d]
        return []

    def _lanes(self, vector: int | None, copies: int) -> int:
        """Chooses the lanes from the widths of the body's values, weighted by their cost."""
        footprint, widths = self.footprint, defaultdict[int, float](float)
        for value, elements in footprint.trace.needs.items():
            op, element = value.owner, element_of(value)
            wide = accumulator_of(element).part
            weight = _instructions(op) if isinstance(op, Operation) else 1
            # A narrow float is widened and rounded again around each op.
            widths[0 if element is PRED else wide.size] += len(elements) * (
                weight + 6 * (wide.bits > element.bits and weight > 0)
            )
        if vector is None:
            strides = [_reduction_stride(load, step) for load, step in self.steps.items()]
            ops = [op for op in footprint.ops if isinstance(op, hlo.IndexedOp)]
            length = max((math.prod(op.reduction_shape) for op in ops), default=1)
        else:
            var, length, (_, turned) = (
                footprint.counters[vector],
                self.sizes[vector],
                self._transposed(vector),
            )
            offsets = [footprint.store, *(x.offset for x in footprint.loads if x not in turned)]
            strides = [offset.stride(var) for offset in offsets]
        size, is_dense = copies * sum(widths.values()), all(stride in (0, 1) for stride in strides)
        widths.pop(0, None)
        return lanes_for(widths, size, is_dense, length, self.target)

    def _tiles(
        self, order: list[int], vector: int | None, across: int | None, tasks: int
    ) -> tuple[int, ...]:
        """Cuts loops, from the outermost on, until there are enough tasks."""
        if across is not None:
            # A square tile of f32 takes half of the L1 cache.
            side = min(max(power_of_two_below(math.isqrt(self.target.l1_bytes // 8)), SQUARE), 64)
            return tuple(side if d in (across, vector) else 1 for d in range(len(self.sizes)))
        tiles, count = list(self.sizes), 1
        for d in order:
            run = VECTOR_RUN if d == vector else 1
            pieces = min(ceil_div(tasks, count), ceil_div(self.sizes[d], run))
            tiles[d] = min(ceil_div(self.sizes[d], pieces * run) * run, self.sizes[d])
            count *= pieces
        return tuple(tiles) if count > 1 else ()


def _instructions(op: Operation) -> float:
    """Counts an element's instructions, but for long reductions and rare branches."""
    steps = math.prod(op.reduction_shape) if isinstance(op, hlo.IndexedOp) else 1
    if op.regions:
        inner = sum(_instructions(each) for region in op.regions for each in region.block.ops)
        return inner * (steps if steps <= UNROLLED_STEPS else 1)
    cost = cost_of(op) / (steps if steps > UNROLLED_STEPS else 1) if op.results else 0
    return cost * 2 if cost >= 20 else cost


def _reduction_stride(load: Load, step: Var) -> int | None:
    """A load's stride from lane to lane. Short inner steps share a loop with those around them."""
    steps = {var for var in load.offset.variables() if _is_long_step(var)}
    span = sum((load.offset.stride(var) or 0) * var.high for var in steps) + 1
    is_contiguous = span == math.prod(var.high + 1 for var in steps)
    return load.offset.stride(step) if step.high >= 31 or is_contiguous else None


def _innermost_steps(footprint: Footprint) -> dict[Load, Var]:
    """Maps each load inside a reduction to the counter of its innermost loop."""
    found: dict[Load, Var] = {}
    for load in footprint.loads:
        if steps := [var for i in load.at for var in i.variables() if _is_long_step(var)]:
            found[load] = max(steps, key=lambda var: symbols_in([Expr(0, {var: 1})])[0].trips)
    return found


def _is_long_step(var: Var) -> bool:
    """Whether a variable counts the steps of a reduction that becomes a loop."""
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
        return GATHER_COST
    return 0.5 if stride == 0 else 2 * abs(stride) - (stride == 1)
