"""A GPU's skeleton for row fusions: a team of threads takes each row through all the stages.

Every stage gives a thread the same elements of the row. Its loops are unrolled, so what an earlier
stage has loaded or computed is still in registers. If a stage passes on one element a row, that
stays in registers too; more go through shared memory.

If a stage reduces across the rows, a team takes several rows in turn, and each thread keeps the
sums of its columns. A second kernel combines those of the teams.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from xdsl.ir import SSAValue

from xhlo.analysis.anchors import anchor_kind, sums_columns
from xhlo.analysis.demand import squeezed
from xhlo.analysis.footprint import Footprint, elements_at
from xhlo.analysis.rows import leading_rank
from xhlo.dialects import hlo
from xhlo.dialects.index import ZERO, Expr, Guard, Index, delinearize
from xhlo.dialects.ir.graph import body_of, yielded
from xhlo.dialects.types.arrays import bytes_of, element_of, shape_of
from xhlo.dialects.types.counts import ceil_div, power_of_two_above, power_of_two_below
from xhlo.lowering.kernel.kernel import FusionLowering
from xhlo.lowering.nvptx.access import column_run, lanes_for, streams_among
from xhlo.lowering.nvptx.grid import SHARED_BYTES, GpuKernel
from xhlo.lowering.nvptx.joint import JointFold
from xhlo.lowering.nvptx.reductions import combine
from xhlo.lowering.nvptx.serial import before, either
from xhlo.lowering.nvptx.teams import LARGEST_BLOCK, SHARE, Row, Team, Visit, team_size, teams
from xhlo.lowering.scalar.builder import Scalars
from xhlo.runtime.cuda.abi import WARP_SIZE

HELD_BY_A_BLOCK, HELD_BY_A_THREAD = 32 << 10, 64
"""Elements that may stay in registers. A block has 65,536, and needs some for other things."""

PASSED_BYTES = SHARED_BYTES - (8 << 10)
"""Of shared memory. The rest is for the teams' folds."""

SUMMED_ROWS, SUMMED_SHARE = 32, 8
"""Rows for a team, and elements of each for a thread, if a stage reduces across the rows. On an
H200 the gradient of layer norm takes 9% less time with these than with 16 and 16."""


class Stage:
    def __init__(self, fusion: hlo.FusionOp, rows: int) -> None:
        ops, self.outputs = body_of(fusion.block), list(yielded(fusion.body))
        self.shape, self.rows = squeezed(shape_of(self.outputs[0])), rows
        self.footprint = Footprint(self.shape, elements_at(self.outputs, self.shape), ops)
        self.anchors = [op for op in ops if isinstance(op, hlo.ReduceOp) and anchor_kind(op)]
        sweep = math.prod(self.anchors[0].reduction_shape) if self.anchors else 1
        self.crosses_rows = (
            sweep == rows and bool(self.anchors) and all(map(sums_columns, self.anchors))
        )
        self.sweep = 1 if self.crosses_rows else sweep
        self.width = math.prod(self.shape) // (1 if self.crosses_rows else rows)
        """The results that a row has, or adds to."""
        self.passed = [
            output
            for output, result in zip(self.outputs, fusion.results, strict=True)
            if any(isinstance(use.operation, hlo.FusionOp) for use in result.uses)
        ]

    def index(self, row: Expr, position: Expr) -> Index:
        rank = leading_rank(self.shape, self.rows)
        return delinearize(row, self.shape[:rank]) + delinearize(position, self.shape[rank:])


def row_skeleton(fusion: FusionLowering) -> Sequence[SSAValue] | None:
    rows = fusion.op.rows
    stages = [Stage(op, rows) for op in fusion.ops if isinstance(op, hlo.FusionOp)]
    passed = sum(bytes_of(v) // rows for stage in stages if stage.width > 1 for v in stage.passed)
    if passed > PASSED_BYTES or not all(stage.width for stage in stages):
        return None
    loaded = [fusion.resolve(load.value) for stage in stages for load in stage.footprint.loads]
    lanes = lanes_for([*loaded, *fusion.outputs])
    length = max(stage.width * stage.sweep for stage in stages)
    has_sums = any(stage.crosses_rows for stage in stages)
    turns, share = (SUMMED_ROWS, SUMMED_SHARE) if has_sums else (1, 0)
    count = ceil_div(rows, turns)
    size = team_size(count, length, math.gcd(lanes, length), LARGEST_BLOCK, share)
    most = power_of_two_below(PASSED_BYTES // max(passed, 1))

    kernel, wanted = GpuKernel(fusion), set(map(fusion.resolve, fusion.outputs))
    stored = (value for stage in stages if not stage.crosses_rows for value in stage.outputs)
    results = {value: kernel.output_like(value) for value in stored if value in wanted}
    with teams(kernel, count, size, most) as team:
        held = min(HELD_BY_A_BLOCK // team.size, HELD_BY_A_THREAD)
        team.held = min(held // max(len(streams_among(loaded)), 1), 2 * SHARE)
        sums = {stage: ColumnSums(stage, team, lanes) for stage in stages if stage.crosses_rows}
        with kernel.loop(turns) as turn:
            row = turn * count + team.row
            visitor = replace(
                team, row=kernel.clamped(row, rows), exists=team.exists + before(row, rows)
            )
            for stage in stages:
                if stage.crosses_rows:
                    sums[stage].add(visitor)
                else:
                    StageRun(stage, visitor, lanes, results).emit()
            if has_sums:
                # The next row reuses the shared memory.
                kernel.barrier()
        partials = {stage: each.store(count) for stage, each in sums.items()}

    tensors = dict(zip(chain(results, *partials.values()), kernel.launch(), strict=True))
    for stage, buffers in partials.items():
        totals = combine(fusion, stage.anchors, stage.outputs, [tensors[b] for b in buffers])
        tensors.update(zip(stage.outputs, totals, strict=True))
    return [tensors[fusion.resolve(value)] for value in fusion.outputs]


class ColumnSums:
    """What a stage that reduces across the rows has made of one team's rows so far."""

    def __init__(self, stage: Stage, team: Team, lanes: int) -> None:
        self.team, self.kernel = team, team.kernel
        self.joint = JointFold(team.kernel, stage.anchors)
        self.layout = stage.width, math.gcd(lanes, stage.width)
        folder, slots = self.joint.folder, team.slots(*self.layout)
        self.sums = [self.kernel.alloc(slots, element) for element in folder.accumulators]
        with team.each(*self.layout) as visit:
            self._set(visit, folder.identities)

    def _get(self, visit: Visit) -> Scalars:
        return [self.kernel.load(held, visit.slot) for held in self.sums]

    def _set(self, visit: Visit, values: Scalars) -> None:
        for value, held in zip(values, self.sums, strict=True):
            self.kernel.store(value, held, visit.slot)

    def add(self, team: Team) -> None:
        joint = self.joint
        with team.each(*self.layout) as visit:
            so_far = self._get(visit)
            element = joint.element(delinearize(visit.position, joint.shape), team.row)
            self._set(visit, either(team.exists, joint.folder.combine(so_far, element), so_far))

    def store(self, count: int) -> list[SSAValue]:
        """Gives the outputs, which have a row for each of `count` teams."""
        kernel, team = self.kernel, self.team
        outputs = [kernel.output([count, self.layout[0]], element_of(held)) for held in self.sums]
        with team.each(*self.layout) as visit, kernel.when(visit.is_new + team.exists):
            for value, output in zip(self._get(visit), outputs, strict=True):
                kernel.store(value, output, (team.row, visit.position))
        return outputs


class StageRun:
    """One team's way through one stage."""

    def __init__(
        self, stage: Stage, team: Team, lanes: int, results: dict[SSAValue, SSAValue]
    ) -> None:
        self.stage, self.team, self.lanes, self.results = stage, team, lanes, results
        self.kernel = team.kernel
        self.slot = team.number if stage.width > 1 else ZERO
        """Which row of the buffers is this team's."""
        count, space = (
            (self.slot.high + 1) * stage.width,
            "shared" if stage.width > 1 else "private",
        )
        self.buffers = {v: self.kernel.alloc(count, element_of(v), space) for v in stage.passed}

    def emit(self) -> None:
        stage, team = self.stage, self.team
        if stage.width == 1:
            if stage.anchors:
                self._fold(team, ZERO)
            self._store(ZERO, team.leads)
        elif stage.anchors:
            self._fold_each()
        else:
            with team.each(stage.width, math.gcd(self.lanes, stage.width)) as visit:
                self._store(visit.position, visit.is_new)
        if stage.width > 1 and self.buffers:
            self.kernel.barrier()
        for value, buffer in self.buffers.items():
            self.kernel.cache(value, buffer, (team.row - self.slot) * stage.width)

    def _fold(self, team: Team, position: Expr) -> None:
        stage = self.stage
        joint, at = JointFold(self.kernel, stage.anchors), stage.index(team.row, position)
        lanes = (
            math.gcd(self.lanes, stage.sweep) if column_run(stage.footprint) == 1 else 1
        )
        row = Row(partial(joint.element, at), stage.sweep, lanes)
        joint.finish(at, team.fold(joint.folder, row))

    def _fold_each(self) -> None:
        """Several results a row: the team parts into groups, none of which needs a barrier."""
        stage, team = self.stage, self.team
        size = min(
            team.size, WARP_SIZE, power_of_two_above(ceil_div(stage.sweep, self.lanes))
        )
        size = ceil_div(size, power_of_two_above(column_run(stage.footprint)))
        groups = team.size // size
        with self.kernel.loop(ceil_div(stage.width, groups)) as k:
            number, group = k * groups + team.member // size, team.divided(size)
            position = self.kernel.clamped(number, stage.width)
            self._fold(group, position)
            self._store(position, group.leads + before(number, stage.width))

    def _store(self, position: Expr, is_mine: list[Guard]) -> None:
        stage, kernel, row = self.stage, self.kernel, self.team.row
        requests = stage.footprint.requests(stage.index(row, position))
        elements = {value: kernel[value, at] for value, at in requests}
        with kernel.when(is_mine if stage.width > 1 and self.buffers else []):
            for value, buffer in self.buffers.items():
                kernel.store(elements[value], buffer, self.slot * stage.width + position)
        results = [value for value in elements if value in self.results]
        with kernel.when(is_mine + self.team.exists if results else []):
            for value in results:
                kernel.store(elements[value], self.results[value], row * stage.width + position)
