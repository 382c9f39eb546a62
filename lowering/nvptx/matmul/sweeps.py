"""A GPU's skeleton for row fusions with dots, such as attention and its gradient.

Wide values are never stored. A block takes some rows, and *sweeps* along them a tile at a time:
the tensor cores make the tile, each thread takes its elements through the other stages in
registers, and they end in a fold or as the left operand of another dot. What needs a fold's result
waits for another sweep, which makes the tiles again. So every op rounds as it would alone.

    sweep: scores = q @ k;  peak = max(scores)
    sweep: scores = q @ k;  total = sum(exp(scores - peak))
    sweep: scores = q @ k;  result += exp(scores - peak) / total @ v

Dots that sum over the rows get a second kernel, in which a block takes some columns and sweeps
down the rows. It loads the results of the folds, and needs no atomics.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import chain, product
from typing import TypeVar

from xdsl.ir import SSAValue

from xhlo.analysis.fusion import RowStage
from xhlo.dialects.hlo.schedules.gpu import Sweeps
from xhlo.dialects.index import ZERO, Expr, Guard, Index, delinearize, reshape_index
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.counts import ceil_div
from xhlo.dialects.types.elements import F32
from xhlo.lowering.elemental.arithmetic import convert
from xhlo.lowering.kernel.fusion import FusionLowering, Tensors
from xhlo.lowering.kernel.joint import JointFold
from xhlo.lowering.kernel.parts import feed
from xhlo.lowering.kernel.records import Records
from xhlo.lowering.nvptx.grid import GpuKernel
from xhlo.lowering.nvptx.matmul.panels import Panel, Source, swizzled
from xhlo.lowering.nvptx.matmul.pipeline import Pipeline, Step, Stream
from xhlo.lowering.nvptx.matmul.product import FlatOperand
from xhlo.lowering.nvptx.matmul.sweep_plan import Sweep, SweepPlan
from xhlo.lowering.nvptx.matmul.tensor_cores import Matrix, TensorSums
from xhlo.lowering.nvptx.serial import before, either
from xhlo.lowering.scalar.values import Scalars
from xhlo.runtime.cuda.abi import WARP_SIZE

T = TypeVar("T")

HALVES = ZERO, Expr(1)

SPARE_REGISTERS = 48
"""What a thread needs beside tiles and sums."""


def sweeps_skeleton(fusion: FusionLowering, schedule: Sweeps) -> Tensors:
    plan = SweepPlan(fusion)
    require(plan.is_whole, "the stages are not 16-bit dots, folds and loops along one wide side")
    across = [stage for stage in plan.stages if stage not in plan.column_sums]
    taken = {value for stage in plan.repeated_for(plan.column_sums) for value in stage.op.operands}
    for stages, is_turned in ((across, False), (plan.column_sums, True)):
        results = [
            result
            for stage in stages
            for result in stage.op.results
            if result in fusion.outputs or (stage.width == 1 and result in taken)
        ]
        if results:
            feed(fusion.op, results, Sweeper(fusion, plan, schedule, is_turned).launch(results))
    return list(map(fusion.resolve, fusion.outputs))


def _swapped(is_wanted: bool, first: T, second: T) -> tuple[T, T]:
    return (second, first) if is_wanted else (first, second)


class Sweeper:
    """One kernel. A block has some lines of its `own`: rows or, if it `is_turned`, columns."""

    def __init__(
        self, fusion: FusionLowering, plan: SweepPlan, schedule: Sweeps, is_turned: bool
    ) -> None:
        self.kernel, self.plan, self.schedule = GpuKernel(fusion, "sweep"), plan, schedule
        self.is_turned, self.group = is_turned, fusion.group
        self.own, self.swept = _swapped(is_turned, self.group, plan.width)
        self.steps = ceil_div(self.swept, schedule.tile[1])
        self.stages = min(schedule.stages, self.steps)
        self.outputs: dict[SSAValue, SSAValue] = {}
        self.resident: dict[RowStage, Matrix] = {}
        """Of each maker, the operand that belongs to the block's own lines."""

    def launch(self, results: Sequence[SSAValue]) -> Tensors:
        kernel, plan, (side, _) = self.kernel, self.plan, self.schedule.tile
        self.outputs = {result: kernel.output_like(result) for result in results}
        stored = [stage for stage in plan.stages if self._stores(stage)]
        wide = [stage for stage in stored if stage in plan.makers + plan.loops and stage.width > 1]
        sinks = plan.column_sums if self.is_turned else plan.folds + plan.sums + wide
        grid = kernel.fusion.op.rows // self.group, ceil_div(self.own, side)
        with kernel.grid(math.prod(grid), side // 16 * WARP_SIZE) as (block, self.thread):
            self.batch, number = delinearize(block, grid)
            self.first = number * side
            self.tile = self.sums(self.schedule.tile[1])
            lines = ((half, self.first + self.tile.row(ZERO, half)) for half in HALVES)
            self.lines = {h: (kernel.clamped(i, self.own), before(i, self.own)) for h, i in lines}
            """The thread's two, each with what holds if it exists."""
            for maker in plan.makers_of(sinks):
                dot = plan.products[maker]
                operand = dot.right if self.is_turned else dot.left
                panel = self.panel(operand, side, plan.narrow_side(maker), 1)
                panel.fetch(Source(operand, self.batch, self.first, ZERO), ZERO)
                if not panel.is_copied:
                    panel.stash(ZERO)
                self.resident[maker] = Matrix.of(panel)
            runs = [SweepRun(self, sweep) for sweep in plan.sweeps(sinks, self.steps)]
            for run in runs:
                run.emit()
            for stage in (stage for stage in stored if stage.width == 1):
                for i, exists in self.lines.values():
                    is_first = before(self.thread % 4, 1)
                    self.store(stage, stage.index(self.row(i), ZERO), exists + is_first)
        kernel.fit_blocks(max((run.registers for run in runs), default=0) + SPARE_REGISTERS)
        return kernel.launch()

    def row(self, i: Expr) -> Expr:
        return self.batch * self.group + i

    def sums(self, columns: int) -> TensorSums:
        side = self.schedule.tile[0]
        return TensorSums(self.kernel, self.thread, (side // 16, 1), (side, columns), F32)

    def panel(self, operand: FlatOperand, width: int, depth: int, stages: int) -> Panel:
        layout = swizzled(operand, width, depth)
        shared = self.kernel.dynamic(stages * layout.area, layout.element)
        return Panel(self.kernel, self.thread, operand, layout, shared)

    def _stores(self, stage: RowStage) -> bool:
        return any(result in self.outputs for result in stage.op.results)

    def store(self, stage: RowStage, at: Index, guards: Sequence[Guard] = ()) -> None:
        """Those of a stage's results that the kernel gives, at a point of the stage's shape."""
        kernel, pairs = self.kernel, zip(stage.op.results, stage.requests(at), strict=True)
        wanted = [
            (self.outputs[x], kernel[each], each[1]) for x, each in pairs if x in self.outputs
        ]
        with kernel.when(guards):
            for output, element, index in wanted:
                kernel.store(element, output, index)


class SweepRun:
    """One sweep of a block."""

    def __init__(self, block: Sweeper, sweep: Sweep) -> None:
        self.block, self.kernel, self.plan, self.sweep = block, block.kernel, block.plan, sweep
        self.stages, columns = list(chain(*sweep)), block.schedule.tile[1]
        self.lanes = columns // 4
        """A thread's elements in a line of the tile. They are one vector."""
        self.tiles = {maker: block.sums(columns) for maker in self.plan.makers_of(self.stages)}
        self.sums = {
            stage: block.sums(self.plan.narrow_side(stage))
            for stage in self.stages
            if stage.dot and stage not in self.plan.makers
        }
        self.fragments = {
            stage: self.kernel.alloc(columns // 2, element_of(self.plan.products[stage].left.value))
            for stage in self.sums
        }
        self.folds = {s: JointFold(self.kernel, s) for s in self.stages if s in self.plan.folds}
        self.partials = {
            stage: Records.scratch(self.kernel, 2, joint.folder.accumulators)
            for stage, joint in self.folds.items()
        }
        """For each of a thread's two lines."""
        held = (*self.tiles.values(), *self.sums.values())
        self.registers = sum(each.count for each in held) + len(self.sums) * columns // 4

    def emit(self) -> None:
        block, kernel = self.block, self.kernel
        for sums in self.sums.values():
            sums.clear()
        for stage, partials in self.partials.items():
            for half in HALVES:
                partials[half] = self.folds[stage].folder.identities
        with kernel.borrowing():
            streams, matrices = self._streams()
            with Pipeline(kernel, streams, block.steps, block.stages).run() as step:
                self._step(step, {s: x._replace(stage=step.stage) for s, x in matrices.items()})
        self._finish(self.sweep[-1])
        for stage, sums in self.sums.items():
            self._store_sums(stage, sums)
        kernel.barrier()

    def _streams(self) -> tuple[list[Stream], dict[RowStage, Matrix]]:
        """The panels that pass by, and each dot's view of one."""
        block, columns = self.block, self.block.schedule.tile[1]
        streams: list[Stream] = []
        matrices: dict[RowStage, Matrix] = {}
        known: dict[Hashable, Matrix] = {}
        for stage in (*self.tiles, *self.sums):
            # A maker's operand passes across its k, and a sum's along it.
            is_along = stage in self.sums
            operand, key = self.plan.passing(stage, block.is_turned)
            if key not in known:
                width, depth = _swapped(is_along, columns, self.plan.narrow_side(stage))
                panel = block.panel(operand, width, depth, block.stages)
                source = Source(operand, block.batch, ZERO, ZERO)
                streams.append(Stream(panel, source, _swapped(is_along, columns, 0)))
                known[key] = Matrix.of(panel).transposed if is_along else Matrix.of(panel)
            matrices[stage] = known[key].transposed if is_along else known[key]
        return streams, matrices

    def _step(self, step: Step, matrices: dict[RowStage, Matrix]) -> None:
        block, products = self.block, self.plan.products
        for maker, tile in self.tiles.items():
            tile.multiply(
                block.resident[maker], matrices[maker], products[maker].length, adds=False
            )
        step.fetch_ahead()
        for tile in self.tiles.values():
            tile.wait()
        for stages in self.sweep:
            for half, stage in product(HALVES, stages):
                take = self._fold if stage in self.folds else self._compute
                take(stage, half, step.number)
            dots = [stage for stage in stages if stage in self.sums]
            for dot in dots:
                self.sums[dot].multiply(self.fragments[dot], matrices[dot], block.swept, adds=True)
            for dot in dots:
                self.sums[dot].wait()
            if stages is not self.sweep[-1]:
                self._finish(stages)

    def _element(self, half: Expr, step: Expr, lane: Expr) -> tuple[Expr, list[Guard], Expr]:
        """Makes the tiles' values known, for a thread's element number `lane` in one of its lines.

        Gives its position, or beyond the end the last one; what holds if it exists; and its slot.
        """
        block, kernel, tile = self.block, self.kernel, self.block.tile
        position = step * tile.tile[1] + tile.column(lane // 2) + lane % 2
        i, j = block.lines[half][0], kernel.clamped(position, block.swept)
        slot = tile.slot(ZERO, half, lane // 2) + lane % 2
        for maker, sums in self.tiles.items():
            dot = self.plan.products[maker]
            value = convert(kernel.load(sums.sums, slot), element_of(dot.op.result))
            kernel.cache(
                dot.op.result,
                value,
                dot.result_index(block.batch, *_swapped(block.is_turned, i, j)),
            )
        return j, before(position, block.swept), slot

    def _fold(self, stage: RowStage, half: Expr, step: Expr) -> None:
        block, joint, partials = self.block, self.folds[stage], self.partials[stage]
        at, folder = stage.index(block.row(block.lines[half][0]), ZERO), joint.folder

        def element(lane: Expr) -> Scalars:
            j, exists, _ = self._element(half, step, lane)
            return either(exists, joint.element(at, j), folder.identities)

        partials[half] = replace(folder, lanes=self.lanes).along(
            self.lanes, partials[half], element
        )

    def _compute(self, stage: RowStage, half: Expr, step: Expr) -> None:
        """The wide operand of a dot, or a stage's wide results."""
        block, kernel, (i, is_own) = self.block, self.kernel, self.block.lines[half]
        with kernel.lanes(self.lanes) as lane:
            j, exists, slot = self._element(half, step, lane)
            if stage in self.sums:
                value = kernel[self.plan.products[stage].left.read(block.batch, i, j)[:2]]
                (value,) = either(exists, [value], [value.like(0)])
                kernel.store(value, self.fragments[stage], slot)
            else:
                block.store(stage, stage.index(block.row(i), j), exists + is_own)

    def _finish(self, stages: Sequence[RowStage]) -> None:
        """Joins the parts of each fold. Four neighbouring threads share a line."""
        for half, stage in product(HALVES, (stage for stage in stages if stage in self.folds)):
            joint, totals = self.folds[stage], self.partials[stage][half]
            for distance in (Expr(1), Expr(2)):
                others = [self.kernel.shuffle(total, "bfly", distance) for total in totals]
                totals = joint.folder.combine(totals, others)
            joint.finish(stage.index(self.block.row(self.block.lines[half][0]), ZERO), totals)

    def _store_sums(self, stage: RowStage, sums: TensorSums) -> None:
        block, dot = self.block, self.plan.products[stage]
        followers = [each for each, source in self.plan.followers.items() if source is stage]
        with sums.results(dot, (block.first, ZERO), element_of(dot.op.result)) as (i, j, total):
            at = dot.result_index(block.batch, i, j)
            self.kernel.cache(dot.op.result, total, at)
            for each in (stage, *followers):
                block.store(each, reshape_index(at, dot.shape, each.shape))
