"""How long a plan takes, on a core that starts two vector multiply-adds and two loads a cycle."""

import math

from xhlo.dialects.types.counts import ceil_div
from xhlo.dialects.types.elements import Kind
from xhlo.lowering.cpu.matmul.axes import Blocking
from xhlo.lowering.cpu.matmul.matrices import Group, Matrix
from xhlo.lowering.cpu.matmul.plan import FIRST_CACHE_BYTES, SECOND_CACHE_BYTES, Packing, Plan
from xhlo.lowering.cpu.threads import task_count

LATENCY = 4
"""Of a multiply-add. All times here are in cycles."""

BYTES_A_CYCLE = 24
"""From the outer caches."""

TASK, THREAD, SECOND_KERNEL, TRANSPOSING = 60, 500, 10_000, 0.5
"""To start a task; to fork and join a thread; to start adding parts; to transpose an element."""

RANGES = 4
"""A thread gets its tasks in about this many ranges. Within one, it keeps what it has packed."""


class Estimate:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.matrices = plan, plan.matrices
        m, tile, self.tasks = plan.matrices, plan.tile, plan.tasks
        along_columns = self._copy(m.result, m.columns, plan.columns)
        along_rows = self._copy(m.result, m.rows, plan.rows) + (plan.columns.size > 1)
        self.stores_along_rows = along_rows < along_columns
        store = min(along_columns, along_rows) + 0.75 * plan.parts * (plan.parts > 1)
        tiles = plan.rows.padded(tile.rows) * plan.columns.padded(tile.columns)
        tiles /= tile.rows * tile.columns
        self.steady = m.batch.size * (tiles * self._tile() + m.rows.size * m.columns.size * store)
        self.steady += TASK * self.tasks + SECOND_KERNEL * (plan.parts > 1)
        lines = m.batch.size * m.depth.size
        self.left = lines * m.rows.size * self._fetch(m.left, plan.left, m.rows, plan.rows)
        self.right = (
            lines * m.columns.size * self._fetch(m.right, plan.right, m.columns, plan.columns)
        )
        self.right *= not plan.is_hoisted

    def cycles(self, threads: int = 1) -> float:
        batch, parts, columns, rows = self.plan.grid
        lefts, rights = columns, rows
        if self.plan.share == 1:
            rights = min(rows, 1 + RANGES * threads / (batch * parts * columns))
            if rows == 1 and self.plan.left is not Packing.NONE:
                lefts = min(columns, 1 + RANGES * threads / (batch * parts))
        total = self.steady + lefts * self.left + rights * self.right
        return total * ceil_div(self.tasks, threads) / self.tasks + THREAD * (threads - 1)

    @property
    def is_worth_threads(self) -> bool:
        """A cycle does about ten of the operations that `task_count` counts."""
        return task_count(10 * self.cycles()) > 1

    def _copy(self, matrix: Matrix, group: Group, blocking: Blocking) -> float:
        """For an element, where vectors run along the innermost loop of a block."""
        if blocking.axes.shape != group.axes.shape:
            return math.inf
        is_flat = matrix is not self.matrices.result and matrix.is_flat(group)
        run, lanes = blocking.size if is_flat else blocking.box[-1], self.plan.lanes
        return (ceil_div(run, lanes) * (matrix.cost(group.innermost, lanes) / 2 + 1) + 4) / run

    def _fetch(self, matrix: Matrix, packing: Packing, free: Group, blocking: Blocking) -> float:
        """For an element of a factor to come near the registers."""
        m, size = self.matrices, self.matrices.product.element.size
        is_along = packing is Packing.ALONG_DEPTH
        if packing is Packing.NONE:
            is_along = matrix.stride(m.depth.innermost) == 1
        group, block = (m.depth, self.plan.depth) if is_along else (free, blocking)
        waiting = size / BYTES_A_CYCLE if matrix.bytes > FIRST_CACHE_BYTES else 0
        if block.box[-1] < group.axes.shape[-1]:
            # Short runs leave the prefetchers no time to start, which tells most in main memory.
            start = 4096 if matrix.bytes > 8 * SECOND_CACHE_BYTES else 512
            waiting *= 1 + start / (block.box[-1] * size + start / 4)
        if packing is Packing.NONE:
            return waiting / (2 if matrix.bytes > SECOND_CACHE_BYTES else 8)
        transposes = is_along and matrix is m.right and not self.plan.tile.is_inner
        return waiting + self._copy(matrix, group, block) + TRANSPOSING * transposes

    def _tile(self) -> float:
        """Over the whole depth."""
        m, depth, (rows, vectors, lanes, is_inner) = self.matrices, self.plan.depth, self.plan.tile
        run = depth.size if self.plan.has_flat_depth else depth.box[-1]
        runs, sums = m.depth.size / run, rows * vectors * m.product.parts
        if is_inner:
            return runs * (ceil_div(run, lanes) * self._step() + 4 * sums + 15)
        return runs * (run * self._step() + 3) + depth.blocks * (2 * sums + 20)

    def _step(self) -> float:
        """Of a tile's innermost loop."""
        plan, m, (rows, vectors, lanes, is_inner) = self.plan, self.matrices, self.plan.tile
        parts, along = m.product.parts, (m.depth if is_inner else m.columns).innermost
        left = right = float(parts)
        misses = 0.0
        if plan.left is Packing.NONE and (is_inner or m.is_shared):
            left = m.left.cost(along, lanes) * (vectors if m.is_shared else 1)
        elif plan.left is Packing.NONE:
            left = m.left.scalar_cost
            if m.left.bytes > FIRST_CACHE_BYTES:
                # Where the depth is not contiguous, each step touches a new line.
                misses = min(abs(m.left.stride(m.depth.innermost) - 1) / 8, 2)
        if plan.right is Packing.NONE:
            right = m.right.cost(along, lanes)
        products = rows * vectors * parts**2 * (1 if m.product.element.kind in Kind.INEXACT else 2)
        loads, registers = rows * left + vectors * right, ceil_div(lanes, plan.lanes)
        busy = max(products / 2, loads / 2, (products + loads + 3) / 3.8) + loads / 32
        # Loads from an operand itself may straddle cache lines.
        straddling = 1.1 if plan.right is Packing.NONE and not is_inner else 1
        return max(registers * busy, LATENCY * parts) * straddling + misses
