"""A fusion as choosers and skeletons see it, and the stages of a row fusion."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TypeVar

from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue

from xhlo.analysis.demand import generic_index
from xhlo.analysis.footprint import Footprint, elements_at
from xhlo.analysis.rows import folds_leading_rows, leading_rank, row_of
from xhlo.dialects import hlo, loop
from xhlo.dialects.hlo.fusion import Schedule
from xhlo.dialects.index import Expr, Index, delinearize, reshape_index
from xhlo.dialects.ir.graph import body_of, inputs_of, yielded
from xhlo.dialects.ir.op import OpT
from xhlo.dialects.types.arrays import (
    Dims,
    count_of,
    element_of,
    rank_of,
    row_counts,
    shape_of,
    squeezed,
)
from xhlo.machine.target import Target

ScheduleT = TypeVar("ScheduleT", bound=Schedule)


class Fusion:
    """Facts about a fusion's body. The function around the fusion is called the host."""

    def __init__(self, op: hlo.FusionOp, target: Target) -> None:
        self.op, self.target, self.kind, self.anchors = op, target, op.kind, op.anchors
        if target.is_gpu and op.kind == hlo.FusionKind.DOT:
            del self.anchors[1:]  # Its skeletons take one product. Any other is a consumer's.

    @property
    def ops(self) -> list[Operation]:
        return body_of(self.op.block)

    @property
    def outputs(self) -> list[SSAValue]:
        return list(yielded(self.op.body))

    @property
    def shape(self) -> Dims:
        """The shape of the first result, without its dimensions of size 1."""
        return squeezed(shape_of(self.op.results[0]))

    def anchor(self, kind: type[OpT]) -> OpT:
        op = self.anchors[0]
        assert isinstance(op, kind)
        return op

    @cached_property
    def stages(self) -> list[RowStage]:
        return [RowStage(op, self) for op in self.op.stages]

    @cached_property
    def group(self) -> int:
        """Of a row fusion, the rows that meet the same right matrix in each of its dots."""
        return self.op.rows // math.lcm(*(stage.batch for stage in self.stages))

    @cached_property
    def row_buffers(self) -> dict[SSAValue, SSAValue]:
        """For each value that stays inside a row fusion, the first value to use its buffer.

        A stage takes over a buffer that no later one reads, and that it reads only in place.
        """
        results, owners = set(map(self.resolve, self.outputs)), dict[SSAValue, SSAValue]()
        last = {self.resolve(x): stage for stage in self.stages for x in stage.op.operands}
        live: list[SSAValue] = []
        for k, stage in enumerate(self.stages):
            read_elsewhere = set(map(self.resolve, stage.op.operands))
            in_place = set(map(self.resolve, stage.by_rows.read_in_place()))
            loads = (x for x in stage.by_rows.loads if x.offset != stage.by_rows.store)
            read_elsewhere -= in_place - {self.resolve(load.value) for load in loads}
            spare = [x for x in live if last.get(x) not in self.stages[k + 1 :]]
            spare = [x for x in spare if x not in read_elsewhere]
            for value in () if stage.sums_columns else dict.fromkeys(stage.outputs):
                if value not in results:
                    form = count_of(value), element_of(value)
                    old = next((x for x in spare if (count_of(x), element_of(x)) == form), None)
                    owners[value] = owners[old] if old else value
                    live = [x for x in (*live, value) if x is not old]
                    spare = [x for x in spare if x is not old]
        return owners

    def footprint(self, loops: Dims | None = None) -> Footprint:
        """What a loop nest over the results reads. An update in place loops over the update."""
        if self.kind != hlo.FusionKind.UPDATE:
            return Footprint(self.shape, elements_at(self.outputs, self.shape), self.ops, loops)
        op = self.anchor(hlo.DynamicUpdateSliceOp)
        shape = shape_of(op.update)
        return Footprint(
            shape, elements_at([op.update], shape), self.ops, loops, shape_of(op.result)
        )

    def resolve(self, value: SSAValue) -> SSAValue:
        """Looks through the arguments and results of the fusion and its stages."""
        members = self._members
        while True:
            if isinstance(value, OpResult):
                if value.op not in members:
                    return value
                value = yielded(value.op.regions[0])[value.index]
            elif isinstance(value, BlockArgument) and value.block in members:
                value = members[value.block].operands[value.index]
            else:
                return value

    @cached_property
    def _members(self) -> dict[Operation | Block | None, hlo.FusionOp]:
        """The fusion and its stages, each under itself and under its body."""
        return {key: op for op in (self.op, *self.op.stages) for key in (op, op.block)}

    def computes(self, value: SSAValue) -> bool:
        return isinstance(value, OpResult) and value.op.parent in self._members

    def in_memory(self, value: SSAValue) -> SSAValue | None:
        """The host's tensor that has the bytes of `value`, if they need no computing."""
        while self.computes(value := self.resolve(value)):
            op = value.owner
            if isinstance(op, loop.FillOp) and rank_of(inputs_of(op)[0]) == rank_of(value):
                value = inputs_of(op)[0]
            elif isinstance(op, hlo.ReshapeOp | hlo.CopyOp):
                value = op.operand
            else:
                return None
        return value


class RowStage(Fusion):
    """A stage of a row fusion. It gives results for each row, or sums columns over all rows."""

    def __init__(self, op: hlo.FusionOp, whole: Fusion) -> None:
        super().__init__(op, whole.target)
        self.whole, self.rows = whole, whole.op.rows
        self._footprints: dict[Dims | None, Footprint] = {}
        self.reductions = [anchor for anchor in self.anchors if isinstance(anchor, hlo.ReduceOp)]
        self.length = math.prod(self.reductions[0].reduction_shape) if self.reductions else 1
        """Of its reductions."""
        self.passed = [
            output
            for output, result in zip(self.outputs, op.results, strict=True)
            if any(isinstance(use.operation, hlo.FusionOp) for use in result.uses)
        ]
        """The results that later stages read."""
        self.transpose = None
        """The last op, if the stage has rows only before that."""
        if op.turned and not self._has_own_rows():
            self.transpose, self._footprints = op.turned, {}
        self.dot = next((anchor for anchor in self.anchors if isinstance(anchor, hlo.DotOp)), None)
        self.batch = (
            math.prod(shape_of(dot.lhs)[: len(dot.lhs_batch_dims)]) if (dot := self.dot) else 1
        )
        self.sums_columns = self.dot.sums_rows if self.dot else self._sums_columns()
        self.width = math.prod(self.shape) // (1 if self.sums_columns else self.rows)
        """The results that a row has, or adds to."""

    @property
    def shape(self) -> Dims:
        return squeezed(shape_of(self.transpose.operand)) if self.transpose else super().shape

    def requests(self, at: Index) -> list[tuple[SSAValue, Index]]:
        """The element of each result that a point of its shape makes."""
        if not (op := self.transpose):
            return list(elements_at(self.outputs, self.shape)(at))
        index = reshape_index(at, self.shape, shape_of(op.operand))
        return [(op.result, tuple(index[d] for d in op.dimensions))]

    def footprint(self, loops: Dims | None = None) -> Footprint:
        if loops not in self._footprints:
            stored = shape_of(self.outputs[0])
            self._footprints[loops] = Footprint(self.shape, self.requests, self.ops, loops, stored)
        return self._footprints[loops]

    @property
    def row_shape(self) -> Dims:
        """The shape of one row's results."""
        return self.shape[leading_rank(self.shape, self.rows) :]

    def index(self, row: Expr, position: Expr) -> Index:
        """The point of its shape that is so far into a row."""
        shape, inner = self.shape, self.row_shape
        return delinearize(row, shape[: len(shape) - len(inner)]) + delinearize(position, inner)

    @cached_property
    def by_rows(self) -> Footprint:
        """The footprint of a nest whose first loop runs over the rows, if the results have any."""
        return self.footprint(None if self.sums_columns else (self.rows, *self.row_shape))

    def scheduled(self, kind: type[ScheduleT]) -> ScheduleT:
        assert self.op.schedule is not None and isinstance(self.op.schedule.data, kind)
        return self.op.schedule.data

    def _has_own_rows(self) -> bool:
        """Whether a row of its results takes only that row from earlier stages."""
        if self.rows not in row_counts(self.shape):
            return False
        return self._takes_only([row_of(generic_index(self.shape), self.shape, self.rows)])

    def _sums_columns(self) -> bool:
        if self.passed or self.rows == 1 or not self.reductions:
            return False
        if not all(map(folds_leading_rows, self.reductions)):
            return False
        rows, steps = self.rows, self.reductions[0].reduction_shape
        if rows not in row_counts(steps) or rows not in row_counts(self.shape):
            return rows in row_counts(steps)
        # Of a square, the rows could be either dimension. What it takes from earlier stages tells.
        count = math.prod(self.shape)
        own = [row_of(generic_index(steps, op, count), steps, rows) for op in self.reductions]
        return self._takes_only(own)

    def _takes_only(self, rows: list[Expr]) -> bool:
        return all(
            self.rows in row_counts(shape := shape_of(load.value))
            and row_of(load.at, shape, self.rows) in rows
            for load in self.footprint().loads
            if self.whole.computes(self.whole.resolve(load.value))
        )
