"""Prefetches between tiles what the steps around them will touch.

Packing and storing wait for memory, and the tiles leave it idle, so each tile asks for its share.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.schedules.cpu import Packing
from xhlo.dialects.index import Expr, Index, linearize
from xhlo.dialects.types.arrays import bytes_of, element_of, shape_of
from xhlo.dialects.types.counts import ceil_div
from xhlo.lowering.cpu.matmul.blocks import Block
from xhlo.lowering.cpu.matmul.tasks import Task

MOST_LINES = 32
"""For one tile. More would only wait for the first to arrive."""


class Lookahead:
    def __init__(self, task: Task, reduction: Block, outputs: Sequence[SSAValue]) -> None:
        self.task, self.outputs = task, outputs
        self.kernel, self.plan, self.matrices = task.kernel, task.plan, task.plan.matrices
        plan, m, tile = self.plan, self.matrices, self.plan.tile
        self.across = ceil_div(plan.columns.size, tile.columns)
        self.tiles = ceil_div(plan.rows.size, tile.rows) * self.across
        """In a task's block."""
        self.line, self.smallest = self.kernel.target.line_bytes, self.kernel.target.l2_bytes // 4
        """Bytes. A smaller array is likely to be in the cache."""
        self.is_along = plan.right is Packing.ALONG_K
        self.following: tuple[Task, Block] | None = None
        """The block of the right operand that is to be packed next."""
        if plan.schedule.prefetch_right and m.right.loads:
            later = task.later(plan.rows.blocks) if plan.share == 1 else task
            number = later.part if plan.share == 1 else reduction.number + 1
            self.following = later, Block(self.kernel, plan.reduction, number)

    def __call__(self, top: Expr, first: Expr) -> None:
        """Before the tile that starts at this row and this column of the task's block."""
        tile, rows = self.plan.tile, self.task.rows
        if self.plan.schedule.prefetch_results:
            self._results(top, first)
        if self.following:
            turn, turns = top // tile.rows * self.across + first // tile.columns, self.tiles
            if self.plan.share == 1:
                turn, turns = rows.number * turns + turn, rows.blocking.blocks * turns
            self._right(*self.following, turn, turns)

    def _right(self, task: Task, reduction: Block, turn: Expr, turns: int) -> None:
        """One of `turns` even shares of the lines of a block."""
        m = self.matrices
        outer, inner = (task.columns, reduction) if self.is_along else (reduction, task.columns)
        line = ceil_div(self.line, min(element_of(value).size for value, _ in m.right.loads))
        lines = ceil_div(inner.blocking.size, line)
        share = ceil_div(outer.blocking.size * lines, turns)
        if share <= MOST_LINES:
            with self.kernel.loop(share) as k:
                number = turn * share + k
                moves = outer.nth(number // lines).moves + inner.nth(number % lines * line).moves
                self._inputs(*m.product.operand(task.right.side, task.moves + moves)[:2])

    def _results(self, top: Expr, first: Expr) -> None:
        """Where the tile's results go, and what its consumers read."""
        kernel, task, product, tile = self.kernel, self.task, self.matrices.product, self.plan.tile
        with kernel.loop(tile.rows) as r:
            for c in range(0, tile.columns, ceil_div(self.line, product.total.size)):
                moves = task.rows.nth(top + r).moves + task.columns.nth(first + c).moves
                requests = product.outputs(product.result(task.moves + moves).at)
                for buffer, (value, at) in zip(self.outputs, requests, strict=False):
                    kernel.prefetch(buffer, linearize(at, shape_of(value)))
                    self._inputs(value, at)

    def _inputs(self, value: SSAValue, at: Index) -> None:
        """The large inputs that an element reads, other than through indices or branches."""
        kernel, pending = self.kernel, {value: at}
        for op in reversed(self.matrices.product.ops):
            if isinstance(op, hlo.ElementwiseOp | hlo.ViewOp) and op.results[0] in pending:
                pending.update(read[:2] for read in kernel.reads(op, pending[op.results[0]]))
        for array, index in pending.items():
            is_input = not kernel.fusion.computes(kernel.fusion.resolve(array))
            if is_input and bytes_of(array) >= self.smallest:
                kernel.prefetch(kernel.reach(array), linearize(index, shape_of(array)))
