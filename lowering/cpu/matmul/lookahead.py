"""Prefetches, while tiles multiply, what the steps around them will touch.

Memory would otherwise be idle during the tiles, and the first to use a block would wait for it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from xdsl.ir import SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.schedules.cpu import Packing
from xhlo.dialects.index import ZERO, Expr, Index, delinearize, linearize
from xhlo.dialects.types.arrays import bytes_of, element_of, shape_of
from xhlo.dialects.types.counts import ceil_div, round_up
from xhlo.lowering.cpu.matmul.blocks import Block, Place
from xhlo.lowering.cpu.matmul.plan import Plan
from xhlo.lowering.cpu.matmul.tasks import Task

PERIOD = 4
"""Steps of k that are unrolled between two prefetches. A burst would hold up the tile's loads."""

MOST_LINES = 8
"""At one turn."""


BYTES_AHEAD = 1024
"""Of a stream that is read once. It covers the latency of main memory."""


def stream_of(plan: Plan) -> tuple[int, int] | None:
    """How the right operand's block lies in memory: the distance of its runs, and their length."""
    m, is_along = plan.matrices, plan.right is Packing.ALONG_K
    if plan.streams_right or plan.tile.is_inner:
        return None
    if m.right.panel:
        return m.right.panel, m.right.panel
    pairs = [(m.reduction, plan.reduction), (m.columns, plan.columns)]
    (outer, _), (inner, run) = pairs[::-1] if is_along else pairs
    is_plain = all(len(blocking.box) == 1 or m.right.is_flat(group) for group, blocking in pairs)
    distance = m.right.stride(outer.innermost)
    if (
        m.right.guards
        or not is_plain
        or distance == math.inf
        or m.right.stride(inner.innermost) > 1
    ):
        return None
    return int(distance), run.size


class NextBlock:
    """Asks for the right operand's next block, a little after every `period` steps of k."""

    def __init__(self, task: Task, reduction: Block, distance: int, run: int) -> None:
        self.task, plan, m = task, task.plan, task.plan.matrices
        # Tasks that differ only in their rows share a block, and so the work of fetching the next.
        self.sharers = plan.rows.blocks if plan.keeps_right else 1
        following = reduction.number - task.part * plan.share + 1
        later = task.later(following // plan.share * self.sharers)
        steps = Block(task.kernel, plan.reduction, later.part * plan.share + following % plan.share)
        moves = later.moves + later.columns.nth(ZERO).moves + steps.nth(ZERO).moves
        self.starts = _large_inputs(task, *m.product.operand(task.right.side, moves)[:2])[:1]

        self.line = max((_line_of(task, array) for array, _ in self.starts), default=1)
        if m.right.panel:
            self.shape = plan.tiles[1], plan.reduction.size * run
            distance *= m.reduction.size
        else:
            # A run that starts inside a line ends in one more.
            runs = plan.columns.size * plan.reduction.size // run
            self.shape = runs, round_up(run + self.line // 2, self.line)
        self.distance, self.tiles = distance, math.prod(plan.tiles)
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
        for array, start in self.starts:
            for k in range(0, min(self.share, MOST_LINES * self.line), self.line):
                run, place = delinearize(turn * self.share + k, self.shape)
                task.kernel.prefetch(array, start + linearize((run, place), (1, self.distance)))


def prefetch_columns(task: Task, columns: Sequence[Place], k: Place) -> None:
    """In a tile of inner products, asks for what lies a little further on in each column."""
    for column in columns:
        read = task.plan.matrices.product.operand(
            task.right.side, task.moves + column.moves + k.moves
        )
        for array, offset in _large_inputs(task, read.operand, read.at)[:1]:
            task.kernel.prefetch(array, offset + BYTES_AHEAD // element_of(array).size)


def prefetch_results(task: Task, outputs: Sequence[SSAValue], top: Expr, first: Expr) -> None:
    """Asks for the places of a tile's results, and for what its consumers read."""
    kernel, product, tile = task.kernel, task.plan.matrices.product, task.plan.tile
    with kernel.loop(tile.rows, "unrolled") as r:
        for c in range(0, tile.columns, ceil_div(kernel.target.line_bytes, product.total.size)):
            moves = task.rows.nth(top + r).moves + task.columns.nth(first + c).moves
            requests = product.outputs(product.result(task.moves + moves).at)
            for buffer, (value, at) in zip(outputs, requests, strict=False):
                kernel.prefetch(buffer, linearize(at, shape_of(value)))
                for array, offset in _large_inputs(task, value, at):
                    kernel.prefetch(array, offset)


def _line_of(task: Task, array: SSAValue) -> int:
    return ceil_div(task.kernel.target.line_bytes, element_of(array).size)


def _large_inputs(task: Task, value: SSAValue, at: Index) -> list[tuple[SSAValue, Expr]]:
    """Where an element reads large arrays, other than through indices. The largest is first."""
    kernel, pending = task.kernel, {value: at}
    for op in reversed(task.plan.matrices.product.fusion.ops):
        if isinstance(op, hlo.ElementwiseOp | hlo.ViewOp) and op.results[0] in pending:
            pending.update(read[:2] for read in kernel.reads(op, pending[op.results[0]]))
    return [
        (kernel.reach(array), linearize(index, shape_of(array)))
        for array, index in sorted(pending.items(), key=lambda pair: -bytes_of(pair[0]))
        if not kernel.fusion.computes(kernel.fusion.resolve(array))
        and bytes_of(array) >= kernel.target.l2_bytes // 4
    ]
