"""The CPU's skeleton for row fusions.

    for block of rows, in parallel:
        for stage in stages:
            a loop nest or a dot over the block, into a result or a buffer that stays in cache

A stage that sums columns folds each block into partial results, one set for each task, which a
second kernel combines. A *group* is the rows that meet one matrix of a dot's right operand, such as
the queries of one head. No block and no task has rows of two.
"""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from xdsl.ir import SSAValue

from xhlo.analysis.demand import UNROLLED_STEPS
from xhlo.analysis.fusion import RowStage
from xhlo.analysis.rows import leading_rank, row_of
from xhlo.analysis.split import Split
from xhlo.dialects import hlo
from xhlo.dialects.hlo.monoids import accumulator_of
from xhlo.dialects.hlo.schedules.cpu import Nest, Rows
from xhlo.dialects.index import ZERO, Expr, Index, delinearize, linearize, reshape_index
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import (
    bytes_of,
    count_of,
    element_of,
    row_counts,
    shape_of,
    squeezed,
)
from xhlo.dialects.types.counts import ceil_div
from xhlo.dialects.types.elements import BF16, F16, F32, F64, Element
from xhlo.lowering.cpu.matmul.blocks import digits
from xhlo.lowering.cpu.matmul.consumers import give_totals
from xhlo.lowering.cpu.matmul.stage import DotStage
from xhlo.lowering.cpu.nest import LoopNest
from xhlo.lowering.cpu.spread import Span, combine
from xhlo.lowering.elemental.arithmetic import convert
from xhlo.lowering.elemental.folder import Folder
from xhlo.lowering.kernel.fusion import FusionLowering
from xhlo.lowering.kernel.joint import JointFold
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.kernel.records import Records
from xhlo.lowering.scalar.builder import Scalars
from xhlo.lowering.scalar.values import Scalar

VANISHING = -800
"""Below it, an exponential is zero even in f64."""


def rows_skeleton(fusion: FusionLowering, schedule: Rows) -> Sequence[SSAValue]:
    return RowFusion(fusion, schedule).lower()


class RowFusion:
    def __init__(self, fusion: FusionLowering, schedule: Rows) -> None:
        self.fusion, self.schedule, self.rows = fusion, schedule, fusion.op.rows
        self.block, self.kernel = min(schedule.block, fusion.group), Kernel(fusion)
        self.groups, self.blocks = self.rows // fusion.group, ceil_div(fusion.group, self.block)
        """There are so many blocks in each group."""
        self.dots = {stage: DotStage(stage, self.block) for stage in fusion.stages if stage.dot}
        others = (stage for stage in fusion.stages if not stage.dot)
        self.nests = {stage: LoopNest(stage, stage.scheduled(Nest)) for stage in others}
        results = set(map(fusion.resolve, fusion.outputs))
        stored = (v for stage in fusion.stages if not stage.sums_columns for v in stage.outputs)
        self.outputs = {v: self.kernel.output_like(v) for v in stored if v in results}
        """The kernel's buffer for each result that has rows."""
        self.buffers: dict[SSAValue, SSAValue] = {}

    def lower(self) -> Sequence[SSAValue]:
        fusion, kernel = self.fusion, self.kernel
        parts, share = Split.of(self.blocks, ceil_div(self.schedule.split, self.groups))
        with kernel.loop(tasks := self.groups * parts, "parallel") as task:
            group, part = digits(kernel, task, (self.groups, parts))
            rows = Span(0, (self.rows,)).tile(group, fusion.group)
            sums = {
                stage: ColumnSums(kernel, stage, task, tasks)
                for stage in fusion.stages
                if stage.sums_columns
            }
            with Span(0, (self.blocks,)).tile(part, share).loop(kernel) as k:
                block, number = rows.tile(k, self.block), group * self.blocks + k
                for stage in fusion.stages:
                    if stage not in sums:
                        self._run(stage, block, number)
                    elif stage in self.nests:
                        sums[stage].add_rows(self.nests[stage], block)
                    else:
                        with self._sums(stage, number) as (totals, at):
                            sums[stage].add(
                                totals, linearize(at, shape_of(stage.anchors[0].results[0]))
                            )
        launched = iter(kernel.launch())
        tensors = {value: next(launched) for value in self.outputs}
        for stage, each in sums.items():
            partials = [next(launched) for _ in each.partials.arrays]
            totals = combine(fusion, stage, partials, threads=bool(stage.dot) and tasks > 1)
            tensors.update(zip(stage.outputs, totals, strict=True))
        return [tensors[fusion.resolve(value)] for value in fusion.outputs]

    def _sums(self, stage: RowStage, number: Expr) -> AbstractContextManager[tuple[Scalars, Index]]:
        return self.dots[stage].sums(self.kernel, number, self.groups * self.blocks)

    def _run(self, stage: RowStage, block: Span, number: Expr) -> None:
        kernel, places = self.kernel, [self._place(stage, value, block) for value in stage.outputs]
        results = [self.outputs[value] for value in stage.outputs if value in self.outputs]
        if results and not stage.transpose:
            kernel.may_overwrite(results, self._last_read_by(stage))

        def store(at: Index) -> None:
            if self.schedule.skip_vanishing:
                _skip_vanishing(kernel, stage, at)
            elements = [(kernel[x, i], linearize(i, shape_of(x))) for x, i in stage.requests(at)]
            for (element, position), (buffer, origin) in zip(elements, places, strict=True):
                kernel.store(element, buffer, position - origin)
            if self.fusion.stages.index(stage) == self.schedule.prefetch:
                self._prefetch(stage, linearize(at, stage.shape))

        if stage.dot:
            with self._sums(stage, number) as (totals, at):
                give_totals(kernel, stage, totals, at)
                store(reshape_index(at, shape_of(stage.dot.result), stage.shape))
        else:
            nest = self.nests[stage]
            has_rows = 0 in nest.schedule.order and nest.loops[0] % self.rows == 0
            require(has_rows, f"a stage's first loop must run over a multiple of {self.rows} rows")
            scale = nest.loops[0] // self.rows
            steps = Span(block.start * scale, tuple(stop * scale for stop in block.stops))
            nest.emit(kernel, store, steps)
        for value, (buffer, origin) in zip(stage.outputs, places, strict=True):
            kernel.cache(value, buffer, origin)

    def _place(self, stage: RowStage, value: SSAValue, block: Span) -> tuple[SSAValue, Expr]:
        """The buffer for a stage's result, and the position in the result at which that starts."""
        if value in self.outputs:
            return self.outputs[value], ZERO
        if (owner := self.fusion.row_buffers[value]) not in self.buffers:
            self.buffers[owner] = self.kernel.alloc(self.block * stage.width, element_of(value))
        return self.buffers[owner], ZERO + block.start * stage.width

    def _prefetch(self, stage: RowStage, position: Expr) -> None:
        """Prefetches the same position of the next block, in all large arrays."""
        kernel, ahead = self.kernel, self.block * stage.width
        for value in (*self.fusion.op.block.args, *self.outputs):
            is_large = bytes_of(value) >= kernel.target.uncached_bytes
            if is_large and count_of(value) == math.prod(stage.shape):
                is_ahead = value not in self.outputs or value in stage.outputs
                array = self.outputs.get(value) or kernel.reach(value)
                kernel.prefetch(array, self._offset(value, position + ahead * is_ahead))

    def _offset(self, value: SSAValue, position: Expr) -> Expr:
        """Where a position of the rows lies in an array, which stages may see transposed."""
        resolve = self.fusion.resolve
        for stage in self.fusion.stages:
            footprint = stage.by_rows
            offsets = [
                load.offset for load in footprint.loads if resolve(load.value) is resolve(value)
            ]
            for offset in offsets + [footprint.store] * (value in stage.outputs):
                is_plain = set(offset.variables()) <= set(footprint.counters)
                if is_plain and math.prod(footprint.domain) == count_of(value):
                    return footprint.moved(offset, delinearize(position, footprint.domain))
        return position

    def _last_read_by(self, stage: RowStage) -> list[SSAValue]:
        """The inputs that earlier stages read row by row, this one in place, and none later."""
        stages, resolve = self.fusion.stages, self.fusion.resolve
        if not all(other.by_rows.trace.is_complete for other in stages):
            return []
        inputs, turn = dict.fromkeys(self.fusion.op.operands), stages.index(stage)
        for k, other in enumerate(stages):
            footprint = other.by_rows
            for load in (x for x in footprint.loads if resolve(x.value) in inputs):
                shape = shape_of(load.value)
                is_local = (
                    k < turn
                    and not other.sums_columns
                    and self.rows in row_counts(shape)
                    and row_of(load.at, shape, self.rows) == footprint.at[0]
                )
                if not is_local and not (k == turn and load.offset == footprint.store):
                    del inputs[resolve(load.value)]
        return list(inputs)


def _skip_vanishing(kernel: Kernel, stage: RowStage, at: Index) -> None:
    """Gives a stage its exponentials at one point, with a branch around those of masked scores."""

    def guarded(op: hlo.ExponentialOp, place: Index, element: Element) -> Scalar:
        vanishes = convert(kernel[op.operand, place], accumulator_of(element)) < VANISHING
        zero = kernel.constant(0, element)
        return kernel.choose(~vanishes, lambda: [kernel[op.result, place]], lambda: [zero])[0]

    for op in (op for op in stage.ops if isinstance(op, hlo.ExponentialOp)):
        shape, element = shape_of(op.result), element_of(op.result)
        if squeezed(shape) == stage.shape and element in (F16, BF16, F32, F64):
            place = reshape_index(at, stage.shape, shape)
            kernel.cache(op.result, guarded(op, place, element), place)


class ColumnSums:
    """What a stage that sums columns has made of one task's rows so far.

    The columns of a dot with a batch are those of one of its matrices, which some tasks share.
    """

    def __init__(self, kernel: Kernel, stage: RowStage, task: Expr, tasks: int) -> None:
        self.kernel, self.stage, self.joint = kernel, stage, JointFold(kernel, stage)
        parts, width = tasks // stage.batch, stage.width // stage.batch
        self.origin, folder = task % parts * stage.width, self.joint.folder
        self.partials = Records.outputs(kernel, [parts, stage.width], folder.accumulators)
        with kernel.loop(width, "vector") as k:
            self.partials[self.origin + task // parts * width + k] = folder.identities

    def add(self, values: Scalars, position: Expr) -> None:
        place = self.origin + position
        self.partials[place] = self.joint.folder.combine(self.partials[place], values)

    def add_rows(self, nest: LoopNest, block: Span) -> None:
        folder, shape = replace(self.joint.folder, lanes=nest.schedule.lanes), self.stage.shape

        def add(at: Index) -> None:
            self.add(self._fold(folder, at, block), linearize(at, shape))

        nest.emit(self.kernel, add, folds=False)

    def _fold(self, folder: Folder, at: Index, block: Span) -> Scalars:
        """Each block starts afresh, which keeps the rounding error of a long sum small."""
        steps = self.stage.reductions[0].reduction_shape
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
