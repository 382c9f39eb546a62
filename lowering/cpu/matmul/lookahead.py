"""Prefetches, while tiles multiply, what the steps around them will touch.

Memory would otherwise be idle during the tiles, and the first to use a block would wait for it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from xdsl.ir import SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.schedules.cpu import Packing
from xhlo.dialects.index import Expr, Index, delinearize, linearize
from xhlo.dialects.types.arrays import bytes_of, element_of, shape_of
from xhlo.dialects.types.counts import ceil_div, round_up
from xhlo.lowering.cpu.matmul.blocks import Block
from xhlo.lowering.cpu.matmul.tasks import Task

PERIOD = 4
"""Steps of k that are unrolled between two prefetches. A burst would hold up the tile's loads."""

MOST_LINES = 8
"""At one turn."""


class NextBlock:
    """Asks for the right operand's next block, a little after every `period` steps of k."""

    def __init__(self, task: Task, reduction: Block) -> None:
        self.task, plan, m = task, task.plan, task.plan.matrices
        self.tiles = math.prod(plan.tiles)
        # Tasks that differ only in their rows share a block, and so the work of fetching the next.
        self.sharers = plan.rows.blocks if plan.keeps_right else 1
        following = reduction.number - task.part * plan.share + 1
        self.later = task.later(following // plan.share * self.sharers)
        number = self.later.part * plan.share + following % plan.share
        blocks = Block(task.kernel, plan.reduction, number), self.later.columns
        self.outer, self.inner = blocks[::-1] if plan.right is Packing.ALONG_K else blocks

        size = min(element_of(value).size for value, _ in m.right.loads)
        self.line = ceil_div(task.kernel.target.line_bytes, size)
        # A run that starts inside a line ends in one more.
        width = m.right.panel or round_up(self.inner.blocking.size + self.line // 2, self.line)
        self.shape = ceil_div(self.inner.blocking.size, width), self.outer.blocking.size, width
        """The block as it lies in memory: its panels, the runs in each, and a run's elements."""
        self.period = math.gcd(PERIOD, plan.reduction.box[-1], plan.reduction.axes.shape[-1])
        self.turns = plan.reduction.size // self.period
        """In one tile."""
        self.share = ceil_div(math.prod(self.shape), self.sharers * self.tiles * self.turns)
        """The elements for one turn."""

    def __call__(self, top: Expr, first: Expr, step: Expr) -> None:
        """At this step of the tile that starts at this row and this column of the task's block."""
        task = self.task
        number = task.rows.number % self.sharers * self.tiles + task.plan.tile_number(top, first)
        turn = number * self.turns + step // self.period
        for k in range(0, min(self.share, MOST_LINES * self.line), self.line):
            panel, run, place = delinearize(turn * self.share + k, self.shape)
            moves = self.outer.nth(run).moves + self.inner.nth(panel * self.shape[2] + place).moves
            read = task.plan.matrices.product.operand(task.right.side, self.later.moves + moves)
            _prefetch_inputs(task, read.operand, read.at)


def prefetch_results(task: Task, outputs: Sequence[SSAValue], top: Expr, first: Expr) -> None:
    """Asks for the places of a tile's results, and for what its consumers read."""
    kernel, product, tile = task.kernel, task.plan.matrices.product, task.plan.tile
    with kernel.loop(tile.rows, "unrolled") as r:
        for c in range(0, tile.columns, ceil_div(kernel.target.line_bytes, product.total.size)):
            moves = task.rows.nth(top + r).moves + task.columns.nth(first + c).moves
            requests = product.outputs(product.result(task.moves + moves).at)
            for buffer, (value, at) in zip(outputs, requests, strict=False):
                kernel.prefetch(buffer, linearize(at, shape_of(value)))
                _prefetch_inputs(task, value, at)


def _prefetch_inputs(task: Task, value: SSAValue, at: Index) -> None:
    """The large inputs that an element reads, other than through indices or branches."""
    kernel, pending = task.kernel, {value: at}
    for op in reversed(task.plan.matrices.product.fusion.ops):
        if isinstance(op, hlo.ElementwiseOp | hlo.ViewOp) and op.results[0] in pending:
            pending.update(read[:2] for read in kernel.reads(op, pending[op.results[0]]))
    for array, index in pending.items():
        is_input = not kernel.fusion.computes(kernel.fusion.resolve(array))
        if is_input and bytes_of(array) >= kernel.target.l2_bytes // 4:
            kernel.prefetch(kernel.reach(array), linearize(index, shape_of(array)))
