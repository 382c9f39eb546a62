"""A GPU's skeleton for row fusions with dots, such as attention and its gradient.

Wide values are never stored. A block takes some rows, and *sweeps* along them a tile at a time:
a dot makes the tile, each thread takes its elements through the other stages in
registers, and they end in a fold or as the left operand of another dot. What needs a fold's result
waits for another sweep, which makes the tiles again. So every op rounds as it would alone.

    sweep: scores = q @ k;  peak = max(scores)
    sweep: scores = q @ k;  total = sum(exp(scores - peak))
    sweep: scores = q @ k;  result += exp(scores - peak) / total @ v

Dots that sum over the rows get a second kernel, in which a block takes some columns and sweeps
down the rows. It loads the results of the folds, and needs no atomics.

Dots of 16-bit floats run on the tensor cores, and those of f32 with FMAs.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import chain, product
from typing import TypeVar

from xdsl.ir import SSAValue

from xhlo.analysis.fusion import RowStage
from xhlo.dialects.hlo.schedules.gpu import Sweeps
from xhlo.dialects.index import ZERO, Expr, Guard, Index, delinearize, reshape_index
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import element_of, shape_of
from xhlo.dialects.types.counts import ceil_div
from xhlo.dialects.types.elements import F32, PRED
from xhlo.lowering.elemental.arithmetic import convert
from xhlo.lowering.kernel.fusion import FusionLowering, Tensors
from xhlo.lowering.kernel.joint import JointFold
from xhlo.lowering.kernel.parts import feed
from xhlo.lowering.kernel.records import Records
from xhlo.lowering.nvptx.grid import GpuKernel
from xhlo.lowering.nvptx.matmul.fma import FmaSums
from xhlo.lowering.nvptx.matmul.panels import Matrix, Panel, Source, Swizzled, swizzled
from xhlo.lowering.nvptx.matmul.pipeline import Pipeline, Step, Stream
from xhlo.lowering.nvptx.matmul.product import FlatOperand, FlatProduct
from xhlo.lowering.nvptx.matmul.sweep_plan import Sweep, SweepPlan
from xhlo.lowering.nvptx.matmul.tensor_cores import TensorSums
from xhlo.lowering.nvptx.matmul.warp_sums import BAND, WarpSums
from xhlo.lowering.nvptx.serial import before, either
from xhlo.lowering.scalar.values import Scalar, Scalars
from xhlo.runtime.cuda.abi import WARP_SIZE

T = TypeVar("T")

SPARE_REGISTERS = 56
"""What a thread needs beside tiles and sums."""


def sweeps_skeleton(fusion: FusionLowering, schedule: Sweeps) -> Tensors:
    plan = SweepPlan(fusion)
    require(plan.is_whole, "the stages are not dots, folds and loops along one wide side")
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
        self.kernel, self.plan = GpuKernel(fusion, "sweep"), plan
        self.side, self.columns = schedule.turned_tile if is_turned else schedule.tile
        self.is_turned, self.group = is_turned, fusion.group
        self.own, self.swept = _swapped(is_turned, self.group, plan.width)
        self.steps = ceil_div(self.swept, self.columns)
        self.stages = min(schedule.stages, self.steps)
        self.outputs: dict[SSAValue, SSAValue] = {}
        self.resident: dict[RowStage, Matrix] = {}
        """Of each maker, the operand that belongs to the block's own lines."""

    def launch(self, results: Sequence[SSAValue]) -> Tensors:
        kernel, plan, side = self.kernel, self.plan, self.side
        self.outputs = {result: kernel.output_like(result) for result in results}
        stored = [stage for stage in plan.stages if self._stores(stage)]
        wide = [stage for stage in stored if stage in plan.makers + plan.loops and stage.width > 1]
        sinks = plan.column_sums if self.is_turned else plan.folds + plan.sums + wide
        grid = kernel.fusion.op.rows // self.group, ceil_div(self.own, side)
        with kernel.grid(math.prod(grid), side // BAND * WARP_SIZE) as (block, self.thread):
            self.batch, number = delinearize(block, grid)
            self.first = number * side
            self.tile = tile = self.sums(plan.makers[0])
            lines = ((n, self.first + tile.row(ZERO, n)) for n in map(Expr, range(tile.rows)))
            self.lines = {n: (kernel.clamped(i, self.own), before(i, self.own)) for n, i in lines}
            """The thread's, by their numbers, each with what holds if it exists."""
            for maker in plan.makers_of(sinks):
                dot = plan.products[maker]
                operand = dot.right if self.is_turned else dot.left
                panel = self.panel(maker, operand, side, 1)
                panel.fetch(Source(operand, self.batch, self.first, ZERO), ZERO)
                if not panel.is_copied:
                    panel.stash(ZERO)
                self.resident[maker] = Matrix.of(panel)
            for sweep in plan.sweeps(sinks, self.steps):
                SweepRun(self, sweep).emit()
            for stage in (stage for stage in stored if stage.width == 1):
                for i, exists in self.lines.values():
                    is_first = before(self.thread % tile.sharing, 1)
                    self.store(stage, stage.index(self.row(i), ZERO), exists + is_first)
        kernel.fit_blocks(plan.registers(self.columns, self.is_turned) + SPARE_REGISTERS)
        return kernel.launch()

    def row(self, i: Expr) -> Expr:
        return self.batch * self.group + i

    def index(self, maker: FlatProduct, own: Expr, swept: Expr) -> Index:
        return maker.result_index(self.batch, *_swapped(self.is_turned, own, swept))

    def sums(self, dot: RowStage) -> WarpSums:
        """Registers for a block's part of a dot's result."""
        plan, side = self.plan, self.side
        tile = side, self.columns if dot in plan.makers else plan.narrow_side(dot)
        common = self.kernel, self.thread, (side // BAND, 1), tile, F32, plan.arrangement(dot)
        if plan.products[dot].is_narrow:
            return TensorSums(*common)
        return FmaSums(*common, held_left=plan.wide)

    def panel(self, dot: RowStage, operand: FlatOperand, lines: int, stages: int) -> Panel:
        """Shared memory for so many lines of a dot's operand, each as long as its narrow side."""
        is_maker = dot in self.plan.makers
        width, depth = _swapped(not is_maker, lines, self.plan.narrow_side(dot))
        layout = Swizzled(self.plan.element(dot), width, depth, is_along_k=is_maker)
        if self.plan.products[dot].is_narrow and lines >= layout.piece:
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
        self.stages, columns = list(chain(*sweep)), block.columns
        self.lanes = columns // block.tile.sharing
        """A thread's elements in a line of the tile. They are one vector."""
        self.tiles = {maker: block.sums(maker) for maker in self.plan.makers_of(self.stages)}
        self.sums = {
            stage: block.sums(stage)
            for stage in self.stages
            if stage.dot and stage not in self.plan.makers
        }
        self.fragments = {
            stage: self.kernel.alloc(block.tile.count, self.plan.element(stage))
            for stage in self.sums
        }
        self.folds = {s: JointFold(self.kernel, s) for s in self.stages if s in self.plan.folds}
        self.partials = {
            stage: Records.scratch(self.kernel, len(block.lines), joint.folder.accumulators)
            for stage, joint in self.folds.items()
        }
        """For each of a thread's lines."""

    def emit(self) -> None:
        block, kernel = self.block, self.kernel
        for sums in self.sums.values():
            sums.clear()
        for stage, partials in self.partials.items():
            for line in block.lines:
                partials[line] = self.folds[stage].folder.identities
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
        block, columns = self.block, self.block.columns
        streams: list[Stream] = []
        matrices: dict[RowStage, Matrix] = {}
        known: dict[Hashable, Matrix] = {}
        for stage in (*self.tiles, *self.sums):
            # A maker's operand passes across its k, and a sum's along it.
            is_along = stage in self.sums
            operand, key = self.plan.passing(stage, block.is_turned)
            if key not in known:
                panel = block.panel(stage, operand, columns, block.stages)
                source = Source(operand, block.batch, ZERO, ZERO)
                streams.append(Stream(panel, source, _swapped(is_along, columns, 0)))
                known[key] = Matrix.of(panel).transposed if is_along else Matrix.of(panel)
            matrices[stage] = known[key].transposed if is_along else known[key]
        return streams, matrices

    def _step(self, step: Step, matrices: dict[RowStage, Matrix]) -> None:
        block = self.block
        for maker, tile in self.tiles.items():
            self._make(maker, tile, matrices[maker], step.number)
        step.fetch_ahead()
        for tile in self.tiles.values():
            tile.wait()
        for stages in self.sweep:
            for line, stage in product(block.lines, stages):
                take = self._fold if stage in self.folds else self._compute
                take(stage, line, step.number)
            dots = [stage for stage in stages if stage in self.sums]
            for dot in dots:
                self.sums[dot].multiply(self.fragments[dot], matrices[dot], block.swept, adds=True)
            for dot in dots:
                self.sums[dot].wait()
            if stages is not self.sweep[-1]:
                self._finish(stages)

    def _make(self, maker: RowStage, tile: WarpSums, passing: Matrix, step: Expr) -> None:
        """Multiplies for a tile. A warp skips that if masks drop all of its part."""
        block, kernel, dot = self.block, self.kernel, self.plan.products[maker]
        multiply = partial(tile.multiply, block.resident[maker], passing, dot.length)
        # With `wgmma`, four warps would have to agree.
        if tile.uses_groups or block.steps == 1 or not (masks := self.plan.masks(maker)):
            return multiply(adds=False)

        def is_kept(lane: Expr) -> Scalars:
            j = kernel.clamped(self._position(step, lane), block.swept)
            points = (block.index(dot, i, j) for i, _ in block.lines.values())
            bits = (
                kernel[mask, reshape_index(at, dot.shape, shape_of(mask))].eq(keeps)
                for at, (mask, keeps) in product(points, masks)
            )
            return [reduce(Scalar.__or__, bits)]

        no = [kernel.constant(False, PRED)]
        (is_needed,) = kernel.fold(
            self.lanes, no, lambda n, so_far: [so_far[0] | is_kept(n)[0]], "unrolled"
        )
        tile.clear()
        with kernel.when(kernel.ballot(is_needed).ne(0)):
            return multiply(adds=True)

    def _position(self, step: Expr, lane: Expr) -> Expr:
        """Where a thread's element number `lane` of a line lies along the sweep."""
        tile = self.block.tile
        return step * self.block.columns + tile.column(lane // tile.run) + lane % tile.run

    def _element(self, line: Expr, step: Expr, lane: Expr) -> tuple[Expr, list[Guard], Expr]:
        """Makes the tiles' values known, for a thread's element number `lane` in one of its lines.

        Gives its position, or beyond the end the last one; what holds if it exists; and its slot.
        """
        block, kernel, tile = self.block, self.kernel, self.block.tile
        position = self._position(step, lane)
        i, j = block.lines[line][0], kernel.clamped(position, block.swept)
        slot = tile.slot(ZERO, line, lane // tile.run) + lane % tile.run
        for maker, sums in self.tiles.items():
            dot = self.plan.products[maker]
            value = convert(kernel.load(sums.sums, slot), element_of(dot.op.result))
            kernel.cache(dot.op.result, value, block.index(dot, i, j))
        return j, before(position, block.swept), slot

    def _fold(self, stage: RowStage, line: Expr, step: Expr) -> None:
        block, joint, partials = self.block, self.folds[stage], self.partials[stage]
        at, folder = stage.index(block.row(block.lines[line][0]), ZERO), joint.folder

        def element(lane: Expr) -> Scalars:
            j, exists, _ = self._element(line, step, lane)
            return either(exists, joint.element(at, j), folder.identities)

        partials[line] = replace(folder, lanes=self.lanes).along(
            self.lanes, partials[line], element
        )

    def _compute(self, stage: RowStage, line: Expr, step: Expr) -> None:
        """The wide operand of a dot, or a stage's wide results."""
        block, kernel, (i, is_own) = self.block, self.kernel, self.block.lines[line]
        with kernel.lanes(self.lanes) as lane:
            j, exists, slot = self._element(line, step, lane)
            if stage in self.sums:
                value = kernel[self.plan.products[stage].left.read(block.batch, i, j)[:2]]
                value = convert(value, self.plan.element(stage))
                (value,) = either(exists, [value], [value.like(0)])
                kernel.store(value, self.fragments[stage], slot)
            else:
                block.store(stage, stage.index(block.row(i), j), exists + is_own)

    def _finish(self, stages: Sequence[RowStage]) -> None:
        """Joins the parts of each fold, which the threads that share a line have."""
        for line, stage in product(
            self.block.lines, (stage for stage in stages if stage in self.folds)
        ):
            joint, totals = self.folds[stage], self.partials[stage][line]
            for level in range(self.block.tile.sharing.bit_length() - 1):
                others = [self.kernel.shuffle(total, "bfly", Expr(1 << level)) for total in totals]
                totals = joint.folder.combine(totals, others)
            joint.finish(stage.index(self.block.row(self.block.lines[line][0]), ZERO), totals)

    def _store_sums(self, stage: RowStage, sums: WarpSums) -> None:
        block, dot = self.block, self.plan.products[stage]
        followers = [each for each, source in self.plan.followers.items() if source is stage]
        with sums.results(dot, (block.first, ZERO), element_of(dot.op.result)) as (i, j, total):
            at = dot.result_index(block.batch, i, j)
            self.kernel.cache(dot.op.result, total, at)
            for each in (stage, *followers):
                block.store(each, reshape_index(at, dot.shape, each.shape))
