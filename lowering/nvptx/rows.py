"""A GPU's skeleton for row fusions: a team of threads takes each row through all the stages.

Every stage gives a thread the same elements of the row. Its loops are unrolled, so what an earlier
stage has loaded or computed is still in registers. If a stage passes on one element a row, that
stays in registers too; more go through shared memory.

If a stage sums columns, a team takes several rows in turn, and each thread keeps the
sums of its columns. A second kernel combines those of the teams.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from xdsl.ir import SSAValue

from xhlo.analysis.footprint import elements_at
from xhlo.analysis.fusion import RowStage
from xhlo.dialects.hlo.schedules import gpu
from xhlo.dialects.index import ZERO, Expr, Guard, delinearize
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.counts import ceil_div
from xhlo.lowering.kernel.fusion import FusionLowering, Tensors
from xhlo.lowering.kernel.joint import JointFold
from xhlo.lowering.kernel.records import Records
from xhlo.lowering.nvptx.grid import GpuKernel
from xhlo.lowering.nvptx.reductions import combine
from xhlo.lowering.nvptx.serial import before, either
from xhlo.lowering.nvptx.teams import Layout, Team, teams


def rows_skeleton(fusion: FusionLowering, schedule: gpu.TeamRows) -> Tensors:
    rows, stages, turns = fusion.op.rows, fusion.stages, schedule.turns
    count, kernel = ceil_div(rows, turns), GpuKernel(fusion)
    wanted = set(map(fusion.resolve, fusion.outputs))
    stored = (value for stage in stages if not stage.sums_columns for value in stage.outputs)
    results = {value: kernel.output_like(value) for value in stored if value in wanted}
    with teams(kernel, count, schedule.team, schedule.teams) as team:
        team.held = schedule.held
        sums = {stage: TeamSums(stage, team) for stage in stages if stage.sums_columns}
        with kernel.loop(turns) as turn:
            row = turn * count + team.row
            exists = team.exists + before(row, rows)
            visitor = replace(team, row=kernel.clamped(row, rows), exists=exists)
            for stage in stages:
                if stage.sums_columns:
                    sums[stage].add(visitor)
                else:
                    StageRun(stage, visitor, results).emit()
            if turns > 1:
                # The next row reuses the shared memory.
                kernel.barrier()
        partials = {stage: each.store(count) for stage, each in sums.items()}

    tensors = dict(zip(chain(results, *partials.values()), kernel.launch(), strict=True))
    for stage, buffers in partials.items():
        totals = combine(fusion, stage, [tensors[buffer] for buffer in buffers])
        tensors.update(zip(stage.outputs, totals, strict=True))
    return [tensors[fusion.resolve(value)] for value in fusion.outputs]


class TeamSums:
    """What a stage that sums columns has made of one team's rows so far."""

    def __init__(self, stage: RowStage, team: Team) -> None:
        require(stage.length == stage.rows, "a stage that sums columns must take one element a row")
        self.team, self.kernel = team, team.kernel
        self.joint = JointFold(team.kernel, stage)
        self.layout = Layout.whole(stage.width, stage.scheduled(gpu.Stage).lanes)
        folder, slots = self.joint.folder, team.slots(stage.width, self.layout.lanes)
        self.sums = Records.scratch(self.kernel, slots, folder.accumulators)
        for visit in team.each(self.layout):
            self.sums[visit.slot] = folder.identities

    def add(self, team: Team) -> None:
        joint, sums = self.joint, self.sums
        for visit in team.each(self.layout):
            so_far = sums[visit.slot]
            element = joint.element(delinearize(visit.position, joint.shape), team.row)
            sums[visit.slot] = either(team.exists, joint.folder.combine(so_far, element), so_far)

    def store(self, count: int) -> Sequence[SSAValue]:
        """Gives the outputs, which have a row for each of `count` teams."""
        kernel, team = self.kernel, self.team
        outputs = Records.outputs(
            kernel, (count, self.layout.length), self.joint.folder.accumulators
        )
        for visit in team.each(self.layout):
            with kernel.when(visit.is_new + team.exists):
                outputs[team.row, visit.position] = self.sums[visit.slot]
        return outputs.arrays


class StageRun:
    """One team's way through one stage."""

    def __init__(self, stage: RowStage, team: Team, results: dict[SSAValue, SSAValue]) -> None:
        self.stage, self.team, self.results, self.kernel = stage, team, results, team.kernel
        self.schedule = stage.scheduled(gpu.Stage)
        self.slot = team.number if stage.width > 1 else ZERO
        """Which row of the buffers is this team's."""
        count = (self.slot.high + 1) * stage.width
        space = "shared" if stage.width > 1 else "private"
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
            for visit in team.each(Layout.among(team.row, stage.width, self.schedule.lanes)):
                self._store(visit.position, visit.is_new)
        if stage.width > 1 and self.buffers:
            self.kernel.barrier()
        for value, buffer in self.buffers.items():
            self.kernel.cache(value, buffer, (team.row - self.slot) * stage.width)

    def _fold(self, team: Team, position: Expr) -> None:
        joint, at = JointFold(self.kernel, self.stage), self.stage.index(team.row, position)
        number = team.row * self.stage.width + position
        layout = Layout.among(number, joint.length, self.schedule.lanes)
        joint.finish(at, team.fold(joint.folder, partial(joint.element, at), layout))

    def _fold_each(self) -> None:
        """Several results a row: the team parts into groups, none of which needs a barrier."""
        stage, team = self.stage, self.team
        size = min(team.size, self.schedule.group)
        groups = team.size // size
        with self.kernel.loop(ceil_div(stage.width, groups)) as k:
            number, group = k * groups + team.member // size, team.divided(size)
            position = self.kernel.clamped(number, stage.width)
            self._fold(group, position)
            self._store(position, group.leads + before(number, stage.width))

    def _store(self, position: Expr, is_mine: list[Guard]) -> None:
        stage, kernel, row = self.stage, self.kernel, self.team.row
        requests = elements_at(stage.outputs, stage.shape)(self.stage.index(row, position))
        elements = {value: kernel[value, at] for value, at in requests}
        with kernel.when(is_mine if stage.width > 1 and self.buffers else []):
            for value, buffer in self.buffers.items():
                kernel.store(elements[value], buffer, self.slot * stage.width + position)
        results = [value for value in elements if value in self.results]
        with kernel.when(is_mine + self.team.exists if results else []):
            for value in results:
                kernel.store(elements[value], self.results[value], row * stage.width + position)
