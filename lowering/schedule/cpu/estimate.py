"""How long a plan takes, on a core that starts two vector multiply-adds and two loads a cycle."""

from __future__ import annotations

import math

from xhlo.analysis.contraction import Group
from xhlo.dialects.hlo.schedules.cpu import Along, Packing
from xhlo.dialects.types.arrays import count_of
from xhlo.dialects.types.counts import ceil_div
from xhlo.dialects.types.elements import Kind
from xhlo.lowering.cpu.matmul.blocks import Blocking
from xhlo.lowering.cpu.matmul.lookahead import Runs
from xhlo.lowering.cpu.matmul.matrices import Matrix
from xhlo.lowering.cpu.matmul.plan import Plan
from xhlo.lowering.schedule.cpu.altered import altered

LATENCY = 4
"""Of a multiply-add. All times here are in cycles."""

BYTES_A_CYCLE = 24
"""From the outer caches."""

TRANSPOSING = 0.5
"""For an element."""

STREAM_START = 1000
"""Until new streams from main memory run at full speed."""

PADDING = 0.3
"""For an element that is copied to a padded array."""

PAGE = 4096
"""Bytes. Addresses that lie so far apart share a set of the L1 cache."""

CROSSING = 0.3
"""For an element that comes from main memory or from another core."""

MOST_USES = 512
"""With more products for each element that is fetched, the wait for it is not worth hiding."""

RANGES = 4
"""A thread gets its tasks in about this many ranges. Within one, it keeps what it has packed."""


class Estimate:
    def __init__(self, plan: Plan, like: Estimate | None = None) -> None:
        """One that is `like` it has the same tiles, packing and blocks of k, and saves work."""
        self.plan, self.matrices, self.target = plan, plan.matrices, plan.matrices.product.target
        m, tile, self.tasks = plan.matrices, plan.tile, plan.tasks
        self.tile_cycles: float = like.tile_cycles if like else self._tile()
        along_columns = self._copy(m.result, m.columns, plan.columns)
        along_rows = self._copy(m.result, m.rows, plan.rows) + (plan.columns.size > 1)
        self.stores_along_rows = along_rows < along_columns
        along_columns += m.result.work / plan.lanes / plan.columns.whole_vectors(plan.lanes)
        along_rows += m.result.work / plan.lanes
        store = min(along_columns, along_rows) + 0.75 * plan.parts * (plan.parts > 1)
        tiles = plan.rows.padded(tile.rows) * plan.columns.padded(tile.columns)
        tiles /= tile.rows * tile.columns
        self.steady = m.batch.size * (
            tiles * self.tile_cycles + m.rows.size * m.columns.size * store
        )
        # Eight tasks start in the time of a fork. A second kernel waits for cold partial sums.
        self.steady += self.target.fork_cycles * (self.tasks / 8 + 20 * (plan.parts > 1))
        if tile.is_inner and m.right.bytes > self.target.l2_bytes:
            self.steady += STREAM_START * self.tasks
        if m.product.padding:
            self.steady += PADDING * count_of(m.product.padded) + 4 * self.target.fork_cycles
        lines = m.batch.size * m.reduction.size
        self.left = lines * m.rows.size * self._fetch(m.left, plan.left, m.rows, plan.rows)
        self.right = (
            lines * m.columns.size * self._fetch(m.right, plan.right, m.columns, plan.columns)
        )

    def in_each_order(self) -> list[Estimate]:
        """Itself and, if that differs, the estimate with the rows as the outer loop."""
        if min(self.plan.rows.blocks, self.plan.columns.blocks) == 1:
            return [self]
        schedule = altered(self.plan.schedule, outer=Along.ROWS)
        return [self, altered(self, plan=altered(self.plan, schedule=schedule))]

    def cycles(self, threads: int = 1) -> float:
        batch, parts, columns, rows = self.plan.grid
        lefts, rights = columns, rows
        if self.plan.keeps_right:
            rights = min(rows, 1 + RANGES * threads / (batch * parts * columns))
        if self.plan.keeps_left and self.plan.left is not Packing.NONE:
            lefts = min(columns, 1 + RANGES * threads / (batch * parts * rows))
        total = self.steady + lefts * self.left + rights * self.right + self._crossing(threads)
        share = ceil_div(self.tasks, threads) / self.tasks
        return total * share + self.target.fork_cycles * (threads - 1)

    def _crossing(self, threads: int) -> float:
        """For what several threads must each fetch. Kernels before and after divide by rows."""
        m, (batch, parts, columns, rows) = self.matrices, self.plan.grid
        by_rows = self.plan.schedule.outer is Along.ROWS or columns == 1
        readers = min(ceil_div(threads, batch * parts), rows if by_rows else columns)
        lines = m.columns.size if by_rows else m.rows.size
        moved = m.reduction.size * (readers - 1) + m.columns.size * (readers > 1 and not by_rows)
        return CROSSING * m.batch.size * lines * moved

    @property
    def is_worth_threads(self) -> bool:
        """A cycle does about ten of the operations that `tasks_for` counts."""
        return self.target.tasks_for(10 * self.cycles()) > 1

    @property
    def prefetches_right(self) -> bool:
        """Whether tiles should ask for what comes next. The left matrix was slower that way."""
        plan, m = self.plan, self.matrices
        is_only_block = plan.columns.blocks * plan.reduction.blocks * m.batch.size == 1
        if m.right.bytes < self.target.l2_bytes // 4 or (plan.stage and plan.keeps_right):
            return False
        if plan.tile.is_inner:
            return plan.streams_right and not m.right.guards
        uses = m.rows.size if plan.keeps_right else plan.rows.size
        return uses <= MOST_USES and not is_only_block and Runs.of(plan) is not None

    def _copy(self, matrix: Matrix, group: Group, blocking: Blocking) -> float:
        """Cycles to copy an element, with vectors along the innermost loop of a block."""
        if blocking.axes.shape != group.axes.shape and not matrix.is_flat(group):
            return math.inf
        is_flat = matrix is not self.matrices.result and matrix.is_flat(group)
        run, lanes = blocking.size if is_flat else blocking.box[-1], self.plan.lanes
        return (ceil_div(run, lanes) * (matrix.cost(group, lanes) / 2 + 1) + 4) / run

    def _fetch(self, matrix: Matrix, packing: Packing, free: Group, blocking: Blocking) -> float:
        """Cycles for an element of an operand to come near the registers."""
        m, size = self.matrices, self.matrices.product.element.size
        is_along = packing is Packing.ALONG_K
        if packing is Packing.NONE:
            is_along = matrix.stride(m.reduction.innermost) == 1
        group, block = (m.reduction, self.plan.reduction) if is_along else (free, blocking)
        waiting = size / BYTES_A_CYCLE if matrix.bytes > self.target.l1_bytes else 0
        if block.box[-1] < group.axes.shape[-1] and not matrix.is_packed:
            # Short runs leave the prefetchers no time to start, which tells most in main memory.
            start = 1024 if matrix.bytes > 2 * self.target.l2_bytes else 256
            waiting *= 1 + start / (block.box[-1] * size + self.target.line_bytes)
        if packing is Packing.NONE:
            return waiting / (2 if matrix.bytes > self.target.l2_bytes else 8)
        transposes = is_along and matrix is m.right and not self.plan.tile.is_inner
        return waiting + self._copy(matrix, group, block) + TRANSPOSING * transposes

    def _tile(self) -> float:
        """Cycles for one tile, over the whole reduction."""
        m, reduction, tile = self.matrices, self.plan.reduction, self.plan.tile
        run = reduction.size if self.plan.has_flat_reduction else reduction.box[-1]
        runs, sums = m.reduction.size / run, tile.rows * tile.vectors * m.product.parts
        if tile.is_inner:
            endings = reduction.blocks if self.plan.keeps_lanes else runs
            return runs * ceil_div(run, tile.lanes) * self._step() + endings * (4 * sums + 15)
        return runs * (run * self._step() + 3) + reduction.blocks * (2 * sums + 20)

    def _conflicts(self, matrix: Matrix) -> bool:
        """Whether the lines for a block's steps of k crowd into few sets of the L1 cache."""
        stride = (
            matrix.stride(self.matrices.reduction.innermost) * self.matrices.product.element.size
        )
        if matrix.is_packed or stride == math.inf:
            return False
        return self.plan.reduction.size * math.gcd(int(stride), PAGE) > self.target.l1_bytes

    def _step(self) -> float:
        """Cycles for one step of a tile's innermost loop."""
        plan, m, is_inner = self.plan, self.matrices, self.plan.tile.is_inner
        (rows, vectors), lanes = plan.schedule.registers, plan.schedule.lanes
        parts, along = m.product.parts, m.reduction if is_inner else m.columns
        left = right = float(parts)
        misses = 0.0
        if plan.left is Packing.NONE and (is_inner or m.is_shared):
            left = m.left.cost(along, lanes) * (vectors if m.is_shared else 1)
        elif plan.left is Packing.NONE:
            left = m.left.scalar_cost
            if m.left.bytes > self.target.l1_bytes:
                # Where the reduction is not contiguous, each step touches a new line.
                misses = min(abs(m.left.stride(m.reduction.innermost) - 1) / 8, 2)
                misses *= 3 if m.left.bytes > 2 * self.target.l2_bytes else 1
        if plan.right is Packing.NONE:
            right = m.right.cost(along, lanes)
            misses += vectors * (not is_inner and self._conflicts(m.right))
        is_fused = m.product.element.kind in Kind.INEXACT or len(m.product.fields) > 1
        products = rows * vectors * parts**2 * (1 if is_fused else 2)
        loads, registers = rows * left + vectors * right, ceil_div(lanes, plan.lanes)
        busy = max(products / 2, loads / 2, (products + loads + 3) / 4) + loads / 32
        # Loads from an operand itself may straddle cache lines.
        straddling = (
            1.1 if plan.right is Packing.NONE and not (is_inner or m.right.is_packed) else 1
        )
        return max(registers * busy, LATENCY * parts) * straddling + misses
