"""Prefetches, while tiles multiply, what the steps around them will touch.

Memory would otherwise be idle during the tiles, and the first to use a block would wait for it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.schedules.cpu import Packing
from xhlo.dialects.index import ZERO, Expr, Index, delinearize, linearize
from xhlo.dialects.types.arrays import bytes_of, element_of, shape_of
from xhlo.dialects.types.counts import ceil_div
from xhlo.lowering.cpu.matmul.blocks import Block, Place
from xhlo.lowering.cpu.matmul.plan import Plan
from xhlo.lowering.cpu.matmul.tasks import Task

PERIOD = 4
"""Steps of k that are unrolled between two prefetches. A burst would hold up the tile's loads."""

MOST_LINES = 8
"""At one turn."""

BYTES_AHEAD = 1024
"""Of a stream that is read once. It covers the latency of main memory."""


class Runs(NamedTuple):
    """How a block of the right operand lies in memory."""

    number: int
    length: int
    distance: int

    @staticmethod
    def of(plan: Plan) -> Runs | None:
        """None if it has no such form, or if tiles use it up as fast as it could be fetched."""
        m, right = plan.matrices, plan.matrices.right
        if plan.streams_right or plan.tile.is_inner or right.guards:
            return None
        if width := right.panel:
            return Runs(plan.tiles[1], plan.reduction.size * width, m.reduction.size * width)
        pairs = [(m.reduction, plan.reduction), (m.columns, plan.columns)]
        (outer, runs), (inner, run) = pairs[::-1] if plan.right is Packing.ALONG_K else pairs
        is_even = all(len(blocking.box) == 1 or right.is_flat(group) for group, blocking in pairs)
        distance = right.stride(outer.innermost)
        if is_even and right.stride(inner.innermost) == 1 and distance < math.inf:
            return Runs(runs.size, run.size, int(distance))
        return None


class NextBlock:
    """Asks for the right operand's next block, a little after every `period` steps of k."""

    def __init__(self, task: Task, siblings: Sequence[Task], reduction: Block, runs: Runs) -> None:
        """The `siblings` are the task for each of the fusion's products, in their turn."""
        self.kernel, self.runs, plan = task.kernel, runs, task.plan
        # Tasks that differ only in their rows share a block, and so the work of fetching the next.
        sharers, turn = plan.rows.blocks if plan.keeps_right else 1, siblings.index(task) + 1
        is_last = sharers > 1 or turn == len(siblings)
        following = reduction.number - task.part * plan.share + is_last
        later = task if sharers > 1 else siblings[turn % len(siblings)]
        later = later.later(following // plan.share * sharers)
        steps = Block(task.kernel, plan.reduction, later.part * plan.share + following % plan.share)
        corner = later.right.element(
            later.moves + later.columns.nth(ZERO).moves + steps.nth(ZERO).moves
        )
        self.starts = _large_inputs(task, corner.operand, corner.at)[:1]
        self.line = max((_line_of(task, array) for array, _ in self.starts), default=1)
        # A run that starts inside a line ends in one more.
        length = runs.length + self.line // 2
        self.period = math.gcd(PERIOD, plan.reduction.box[-1], plan.reduction.axes.shape[-1])
        tiles, self.turns = math.prod(plan.tiles), plan.reduction.size // self.period
        self.earlier_tiles = task.rows.number % sharers * tiles
        turns_for_a_run = max(sharers * tiles * self.turns // runs.number, 1)
        self.share = ceil_div(length, turns_for_a_run)
        """The elements for one turn."""
        self.shape = runs.number, turns_for_a_run * self.share

    def __call__(self, tile: Expr, step: Expr) -> None:
        """At this step of this tile of the task's block."""
        turn = (self.earlier_tiles + tile) * self.turns + step // self.period
        offset = linearize(delinearize(turn * self.share, self.shape), (1, self.runs.distance))
        for array, start in self.starts:
            for k in range(0, min(self.share, MOST_LINES * self.line), self.line):
                self.kernel.prefetch(array, start + offset + k)


def prefetch_columns(task: Task, columns: Sequence[Place], k: Place) -> None:
    """In a tile of inner products, asks for what lies a little further on in each column."""
    for column in columns:
        read = task.right.element(task.moves + column.moves + k.moves)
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
