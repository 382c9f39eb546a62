"""The CPU's skeleton for row fusions.

    for block of rows, in parallel:
        for stage in stages:
            a loop nest over the block, into a result or a buffer that stays in cache

A stage that reduces across the rows folds each block into partial results, one set for each task,
which a second kernel combines.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from xdsl.ir import SSAValue

from xhlo.analysis.anchors import anchor_kind, sums_columns
from xhlo.analysis.demand import UNROLLED_STEPS, squeezed
from xhlo.analysis.footprint import Footprint, elements_at
from xhlo.analysis.rows import leading_rank, row_counts, row_of
from xhlo.dialects import hlo
from xhlo.dialects.index import ZERO, Expr, Index, delinearize, linearize, reshape_index
from xhlo.dialects.ir.graph import body_of, yielded
from xhlo.dialects.types.arrays import bytes_of, count_of, element_of, shape_of
from xhlo.dialects.types.counts import ceil_div, power_of_two_below
from xhlo.lowering.cpu.nest import LoopNest
from xhlo.lowering.cpu.spread import Span
from xhlo.lowering.cpu.threads import task_count
from xhlo.lowering.elemental.folder import Folder
from xhlo.lowering.elemental.folds import inits_at
from xhlo.lowering.kernel.kernel import FusionLowering, Kernel
from xhlo.lowering.kernel.nests import store_elements
from xhlo.lowering.kernel.records import Records
from xhlo.lowering.scalar.builder import Scalars

BLOCK_BYTES = 24 << 10
"""What the stages touch for one block of rows. It is to stay in the first-level cache."""

SMALLEST_PREFETCHED = 1 << 20

PARTIAL_BYTES, MOST_PARTIALS = 512 << 10, 64


class Stage:
    def __init__(self, fusion: hlo.FusionOp, rows: int, lanes: int) -> None:
        self.fusion, self.rows, self.lanes = fusion, rows, lanes
        self.ops, self.outputs = body_of(fusion.block), list(yielded(fusion.body))
        self.shape = squeezed(shape_of(self.outputs[0]))
        self.requests = elements_at(self.outputs, self.shape)
        anchors = [op for op in self.ops if isinstance(op, hlo.ReduceOp) and anchor_kind(op)]
        self.sums = anchors if all(map(sums_columns, anchors)) else []
        """The reductions across the rows."""
        domain = None if self.sums else (rows, *self.shape[leading_rank(self.shape, rows) :])
        self.footprint = Footprint(self.shape, self.requests, self.ops, domain)


def row_skeleton(fusion: FusionLowering) -> Sequence[SSAValue]:
    return RowFusion(fusion).lower()


class RowFusion:
    def __init__(self, fusion: FusionLowering) -> None:
        self.fusion, self.rows = fusion, fusion.op.rows
        lanes = fusion.target.lanes
        self.stages = [
            Stage(op, self.rows, lanes) for op in fusion.ops if isinstance(op, hlo.FusionOp)
        ]
        self.kernel = Kernel(fusion)
        self.results = {fusion.resolve(value): value for value in fusion.outputs}
        self.outputs = {
            value: self.kernel.output_like(value)
            for stage in self.stages
            for value in stage.outputs
            if value in self.results and not stage.sums
        }
        """The kernel's buffer for each result."""
        self.partials: dict[hlo.ReduceOp, Records] = {}
        """The accumulators of each reduction across the rows, with a row for each task."""

        widest = max(math.prod(stage.shape) for stage in self.stages)
        wide = (stage for stage in self.stages if math.prod(stage.shape) == widest)
        self.busiest = max(wide, key=lambda stage: stage.footprint.work)

        touched = {fusion.resolve(load.value) for s in self.stages for load in s.footprint.loads}
        touched |= {value for stage in self.stages for value in stage.outputs}
        row_bytes = sum(bytes_of(v) // self.rows for v in touched if count_of(v) % self.rows == 0)
        sums = sum(bytes_of(r) for stage in self.stages for op in stage.sums for r in op.results)
        tasks = task_count(sum(stage.footprint.work for stage in self.stages))
        tasks = min(tasks, MOST_PARTIALS, max(PARTIAL_BYTES // sums, 4)) if sums else tasks
        # Each block costs a sum a load and a store, so a sum wants a few rows at least.
        fitting = max(BLOCK_BYTES // max(row_bytes, 1), 4 if sums and row_bytes < 1 << 16 else 1)
        self.block = power_of_two_below(min(fitting, ceil_div(self.rows, tasks)))
        self.blocks = ceil_div(self.rows, self.block)
        self.blocks_a_task = ceil_div(self.blocks, tasks)
        self.tasks = ceil_div(self.blocks, self.blocks_a_task)

    def lower(self) -> Sequence[SSAValue]:
        kernel = self.kernel
        with kernel.loop(self.tasks, "parallel") as task:
            for stage in self.stages:
                self._start_sums(stage, task)
            first, stops = Span(0, (self.blocks,)).tile(task, self.blocks_a_task)
            with kernel.loop(stops, start=first) as number:
                block = Span(0, (self.rows,)).tile(number, self.block)
                for stage in self.stages:
                    self._add_block(stage, task, block) if stage.sums else self._run(stage, block)
        launched = iter(kernel.launch())
        tensors = {value: next(launched) for value in self.outputs}
        partials = {op: [next(launched) for _ in each.arrays] for op, each in self.partials.items()}
        for stage in self.stages:
            if stage.sums:
                tensors.update(zip(stage.outputs, self._finish_sums(stage, partials), strict=True))
        return [tensors[self.fusion.resolve(value)] for value in self.fusion.outputs]

    def _run(self, stage: Stage, block: Span) -> None:
        kernel = self.kernel
        places: list[tuple[SSAValue, Expr]] = []
        for value in stage.outputs:
            if value in self.results:
                kernel.may_overwrite(self.outputs[value], self._last_read_by(stage))
                places.append((self.outputs[value], ZERO))
            else:
                width = count_of(value) // self.rows
                buffer = kernel.alloc(self.block * width, element_of(value))
                places.append((buffer, ZERO + block.start * width))

        def store(at: Index) -> None:
            elements = [kernel[request] for request in stage.requests(at)]
            for element, (buffer, origin) in zip(elements, places, strict=True):
                kernel.store(element, buffer, linearize(at, stage.shape) - origin)
            if stage is self.busiest:
                self._prefetch(linearize(at, stage.shape), math.prod(stage.shape))

        LoopNest(stage.footprint, stage.lanes, self.block).emit(kernel, store, window=block)
        for value, (buffer, origin) in zip(stage.outputs, places, strict=True):
            kernel.cache(value, buffer, origin)

    def _prefetch(self, position: Expr, count: int) -> None:
        """Stages take turns at memory and at arithmetic, so the busiest fetches for the rest."""
        ahead = self.block * count // self.rows
        for value in self.fusion.op.block.args:
            if count_of(value) == count and bytes_of(value) >= SMALLEST_PREFETCHED:
                self.kernel.prefetch(self.kernel.reach(value), position + ahead)
        for value, output in self.outputs.items():
            if count_of(value) == count and bytes_of(value) >= SMALLEST_PREFETCHED:
                self.kernel.prefetch(output, position + ahead * (value in self.busiest.outputs))

    def _last_read_by(self, stage: Stage) -> list[SSAValue]:
        """The inputs that earlier stages read row by row, this one in place, and none later."""
        if not all(other.footprint.trace.is_complete for other in self.stages):
            return []
        inputs = dict.fromkeys(self.fusion.op.operands)
        for k, other in enumerate(self.stages):
            for load in other.footprint.loads:
                shape = shape_of(load.value)
                is_local = (
                    not other.sums
                    and self.rows in row_counts(shape)
                    and row_of(load.at, shape, self.rows) == other.footprint.at[0]
                )
                is_in_place = other is stage and load.offset == stage.footprint.store
                if not is_in_place and not (is_local and k < self.stages.index(stage)):
                    inputs.pop(self.fusion.resolve(load.value), None)
        return list(inputs)

    def _start_sums(self, stage: Stage, task: Expr) -> None:
        kernel, count = self.kernel, math.prod(stage.shape)
        for op in stage.sums:
            folder = Folder.of(op.combiner, kernel)
            self.partials[op] = Records.outputs(kernel, [self.tasks, count], folder.accumulators)
            with kernel.loop(count, "vector") as k:
                self.partials[op][task * count + k] = folder.identities

    def _add_block(self, stage: Stage, task: Expr, block: Span) -> None:
        kernel = self.kernel

        def add(at: Index) -> None:
            for op in stage.sums:
                place = task * math.prod(stage.shape) + linearize(at, stage.shape)
                partials = self.partials[op]
                index = reshape_index(at, stage.shape, shape_of(op.results[0]))
                partials[place] = self._fold_block(op, index, block, partials[place])

        LoopNest(stage.footprint, stage.lanes).emit(kernel, add, may_fork=False)

    def _fold_block(self, op: hlo.ReduceOp, at: Index, block: Span, so_far: Scalars) -> Scalars:
        kernel, folder = self.kernel, Folder.of(op.combiner, self.kernel)
        rank = leading_rank(op.reduction_shape, self.rows)
        outer, inner = op.reduction_shape[:rank], op.reduction_shape[rank:]

        def row(number: Expr) -> Scalars:
            def element(step: Index) -> Scalars:
                index = op.source(at, (*delinearize(number, outer), *step)).at
                return folder.widen([kernel[operand, index] for operand in op.inputs])

            if math.prod(inner) == 1:
                return element((ZERO,) * len(inner))
            return folder.over(inner, folder.identities, lambda step: ((), lambda: element(step)))

        kind = "vector" if math.prod(inner) <= UNROLLED_STEPS else "serial"
        # Each block starts afresh, which keeps the rounding error of a long sum small.
        fresh = folder.identities
        total = kernel.reduce(block.stops, fresh, fresh, row, folder.combine, kind, block.start)
        return folder.combine(so_far, total)

    def _finish_sums(
        self, stage: Stage, partials: Mapping[hlo.ReduceOp, Sequence[SSAValue]]
    ) -> Sequence[SSAValue]:
        """Folds the partial results into the init values, and computes what follows from them."""
        kernel = Kernel(self.fusion, "combine")
        outputs = [kernel.output_like(value) for value in stage.outputs]

        def combine(op: hlo.ReduceOp, k: Expr) -> None:
            folder, at = Folder.of(op.combiner, kernel), delinearize(k, shape_of(op.results[0]))
            totals = folder.along(
                self.tasks,
                folder.widen(inits_at(op, at, kernel)),
                lambda task: [kernel[tensor, (task, k)] for tensor in partials[op]],
                "serial",
            )
            for result, total in zip(op.results, folder.narrow(totals), strict=True):
                kernel.cache(result, total, at)

        with kernel.loop(math.prod(stage.shape), "vector") as k:
            for op in stage.sums:
                combine(op, k)
            store_elements(kernel, stage.requests, outputs, delinearize(k, stage.shape))
        return kernel.launch()
