"""The CPU's skeleton for row fusions.

    for block of rows, in parallel:
        for stage in stages:
            a loop nest over the block, into a result or a buffer that stays in cache

A stage that sums columns folds each block into partial results, one set for each task, which a
second kernel combines.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from xhlo.analysis.demand import UNROLLED_STEPS
from xhlo.analysis.fusion import RowStage
from xhlo.analysis.rows import leading_rank, row_of
from xhlo.analysis.split import Split
from xhlo.dialects.hlo.schedules.cpu import Nest, Rows
from xhlo.dialects.index import ZERO, Expr, Index, delinearize, linearize
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import bytes_of, count_of, element_of, row_counts, shape_of
from xhlo.dialects.types.counts import ceil_div
from xhlo.lowering.cpu.nest import LoopNest
from xhlo.lowering.cpu.spread import Span, combine
from xhlo.lowering.kernel.fusion import FusionLowering
from xhlo.lowering.kernel.joint import JointFold
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.kernel.records import Records
from xhlo.lowering.scalar.builder import Scalars


def rows_skeleton(fusion: FusionLowering, schedule: Rows) -> Sequence[SSAValue]:
    return RowFusion(fusion, schedule).lower()


class RowFusion:
    def __init__(self, fusion: FusionLowering, schedule: Rows) -> None:
        self.fusion, self.schedule, self.rows = fusion, schedule, fusion.op.rows
        self.block, self.kernel = min(schedule.block, self.rows), Kernel(fusion)
        self.nests = {stage: LoopNest(stage, stage.scheduled(Nest)) for stage in fusion.stages}
        results = set(map(fusion.resolve, fusion.outputs))
        stored = (v for stage in fusion.stages if not stage.sums_columns for v in stage.outputs)
        self.outputs = {v: self.kernel.output_like(v) for v in stored if v in results}
        """The kernel's buffer for each result that has rows."""

    def lower(self) -> Sequence[SSAValue]:
        fusion, kernel, blocks = self.fusion, self.kernel, ceil_div(self.rows, self.block)
        tasks, share = Split.of(blocks, self.schedule.split)
        with kernel.loop(tasks, "parallel") as task:
            sums = {
                stage: ColumnSums(kernel, stage, self.nests[stage], task, tasks)
                for stage in fusion.stages
                if stage.sums_columns
            }
            with Span(0, (blocks,)).tile(task, share).loop(kernel) as number:
                block = Span(0, (self.rows,)).tile(number, self.block)
                for stage in fusion.stages:
                    sums[stage].add(block) if stage.sums_columns else self._run(stage, block)
        launched = iter(kernel.launch())
        tensors = {value: next(launched) for value in self.outputs}
        for stage, each in sums.items():
            totals = combine(fusion, stage, [next(launched) for _ in each.partials.arrays])
            tensors.update(zip(stage.outputs, totals, strict=True))
        return [tensors[fusion.resolve(value)] for value in fusion.outputs]

    def _run(self, stage: RowStage, block: Span) -> None:
        kernel, nest = self.kernel, self.nests[stage]
        has_rows = 0 in nest.schedule.order and nest.loops[0] % self.rows == 0
        require(has_rows, f"the first loop of a stage must run over a multiple of {self.rows} rows")
        places: list[tuple[SSAValue, Expr]] = []
        for value in stage.outputs:
            if value in self.outputs:
                kernel.may_overwrite(self.outputs[value], self._last_read_by(stage))
                places.append((self.outputs[value], ZERO))
            else:
                buffer = kernel.alloc(self.block * stage.width, element_of(value))
                places.append((buffer, ZERO + block.start * stage.width))

        def store(at: Index) -> None:
            elements = [kernel[request] for request in nest.footprint.requests(at)]
            for element, (buffer, origin) in zip(elements, places, strict=True):
                kernel.store(element, buffer, linearize(at, stage.shape) - origin)
            if self.fusion.stages.index(stage) == self.schedule.prefetch:
                self._prefetch(stage, linearize(at, stage.shape))

        scale = nest.loops[0] // self.rows
        steps = Span(block.start * scale, tuple(stop * scale for stop in block.stops))
        nest.emit(kernel, nest.folding(kernel, store), steps)
        for value, (buffer, origin) in zip(stage.outputs, places, strict=True):
            kernel.cache(value, buffer, origin)

    def _prefetch(self, stage: RowStage, position: Expr) -> None:
        """Prefetches the same position of the next block, in all large arrays."""
        kernel, ahead = self.kernel, self.block * stage.width
        for value in (*self.fusion.op.block.args, *self.outputs):
            is_large = bytes_of(value) >= kernel.target.uncached_bytes
            if is_large and count_of(value) == math.prod(stage.shape):
                is_ahead = value not in self.outputs or value in stage.outputs
                array = self.outputs.get(value) or kernel.reach(value)
                kernel.prefetch(array, position + ahead * is_ahead)

    def _last_read_by(self, stage: RowStage) -> list[SSAValue]:
        """The inputs that earlier stages read row by row, this one in place, and none later."""
        if not all(nest.footprint.trace.is_complete for nest in self.nests.values()):
            return []
        inputs, is_earlier = dict.fromkeys(self.fusion.op.operands), True
        for other, nest in self.nests.items():
            is_earlier &= other is not stage
            for load in nest.footprint.loads:
                shape = shape_of(load.value)
                is_local = (
                    is_earlier
                    and not other.sums_columns
                    and self.rows in row_counts(shape)
                    and row_of(load.at, shape, self.rows)
                    == nest.footprint.at[0] // (nest.loops[0] // self.rows)
                )
                if not is_local and not (other is stage and load.offset == nest.footprint.store):
                    inputs.pop(self.fusion.resolve(load.value), None)
        return list(inputs)


class ColumnSums:
    """What a stage that sums columns has made of one task's rows so far."""

    def __init__(
        self, kernel: Kernel, stage: RowStage, nest: LoopNest, task: Expr, tasks: int
    ) -> None:
        self.kernel, self.stage, self.nest, self.origin = kernel, stage, nest, task * stage.width
        self.joint = JointFold(kernel, stage)
        self.folder = replace(self.joint.folder, lanes=nest.schedule.lanes)
        self.partials = Records.outputs(kernel, [tasks, stage.width], self.folder.accumulators)
        with kernel.loop(stage.width, "vector") as k:
            self.partials[self.origin + k] = self.folder.identities

    def add(self, block: Span) -> None:
        def add_column(at: Index) -> None:
            place = self.origin + linearize(at, self.stage.shape)
            self.partials[place] = self.folder.combine(self.partials[place], self._fold(at, block))

        self.nest.emit(self.kernel, add_column)

    def _fold(self, at: Index, block: Span) -> Scalars:
        """Each block starts afresh, which keeps the rounding error of a long sum small."""
        folder, steps = self.folder, self.stage.reductions[0].reduction_shape
        rank, nothing = leading_rank(steps, self.stage.rows), folder.identities
        outer, inner = steps[:rank], steps[rank:]

        def row(number: Expr) -> Scalars:
            def element(step: Index) -> Scalars:
                return self.joint.element_at(at, (*delinearize(number, outer), *step))

            if math.prod(inner) == 1:
                return element((ZERO,) * len(inner))
            return folder.over(inner, nothing, lambda step: ((), lambda: element(step)))

        kind, lanes = (
            ("vector", folder.lanes) if math.prod(inner) <= UNROLLED_STEPS else ("serial", 0)
        )
        return self.kernel.reduce(
            block.stops, nothing, nothing, row, folder.combine, kind, block.start, lanes
        )
