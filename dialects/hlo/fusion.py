"""A fusion: a computation that is to become one kernel, and the schedule that says how."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, ClassVar

from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import (
    irdl_attr_definition,
    opt_prop_def,
    region_def,
    var_operand_def,
    var_result_def,
)
from xdsl.utils.exceptions import VerifyException

from xhlo.dialects.hlo.base import HloOp, IndexedOp, require_signature
from xhlo.dialects.hlo.composite import MatrixOp
from xhlo.dialects.hlo.elementwise import ElementwiseOp
from xhlo.dialects.hlo.fourier import DftOp
from xhlo.dialects.hlo.indexed import ScatterOp, SegmentSumOp
from xhlo.dialects.hlo.movement import DynamicUpdateSliceOp, ReshapeOp, TransposeOp
from xhlo.dialects.hlo.ordering import SortOp, TopKOp
from xhlo.dialects.hlo.products import DotOp, ProductOp
from xhlo.dialects.hlo.reductions import ReduceOp, ReduceWindowOp
from xhlo.dialects.ir.graph import body_of, inputs_of, yielded
from xhlo.dialects.ir.op import operation, require, setting
from xhlo.dialects.ir.records import RecordAttr
from xhlo.dialects.ir.structural import region_key
from xhlo.dialects.types.arrays import count_of, is_array, row_counts, shape_of, squeezed


class FusionKind(StrEnum):
    """What a fusion is built around. That op is its *anchor*; the others compute its operands."""

    GIVEN = "given"
    """As the input had it, with anything in it."""
    CUSTOM = "custom"
    """One of XLA's wrappers of library calls."""
    LOOP = "loop"
    """No anchor. Each element of each result is computed by itself."""
    REDUCE = "reduce"
    """Reductions that are all alike, and what follows from them element by element."""
    DOT = "dot"
    """A convolution, or dots that are all alike, and what follows element by element."""
    ROW = "row"
    """Fusions, its *stages*, which each of `rows` slices of the data goes through in turn."""
    UPDATE = "update"
    SCATTER = "scatter"
    SCAN = "scan"
    SORT = "sort"
    TOPK = "topk"
    FFT = "fft"
    """A transform, and what follows from it element by element."""
    SEGMENTS = "segments"
    """Sums of segments, and what follows from them element by element."""
    MATRIX = "matrix"


ANCHORS: dict[str, type[Operation]] = {
    FusionKind.REDUCE: ReduceOp,
    FusionKind.DOT: ProductOp,
    FusionKind.UPDATE: DynamicUpdateSliceOp,
    FusionKind.SCATTER: ScatterOp,
    FusionKind.SCAN: ReduceWindowOp,
    FusionKind.SORT: SortOp,
    FusionKind.TOPK: TopKOp,
    FusionKind.FFT: DftOp,
    FusionKind.SEGMENTS: SegmentSumOp,
    FusionKind.MATRIX: MatrixOp,
}

UNPLANNED = FusionKind.GIVEN, FusionKind.CUSTOM

STREAMING = FusionKind.FFT, FusionKind.SEGMENTS
"""The kinds whose anchor has no indexing rule, but hands on each element once it has it."""


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """All that was chosen about how a fusion runs. Its class names the skeleton that obeys it.

    A schedule that passes `check` gives the right values, however slowly.
    """

    attribute: ClassVar[type[ScheduleAttr]]
    kinds: ClassVar[Collection[FusionKind]]
    """Of the fusions that it suits."""
    for_gpu: ClassVar[bool | None]
    """None if it serves both platforms."""
    for_stages: ClassVar[bool] = False
    """Whether a stage of a row fusion may have it."""

    def __init_subclass__(cls, name: str = "") -> None:
        if name:
            members = {"name": f"hlo.{name}", "record": cls}
            attribute: Any = type(f"{cls.__name__}Attr", (ScheduleAttr,), members)
            cls.attribute = irdl_attr_definition(attribute)

    def check(self, fusion: FusionOp) -> None:
        """The rules of legality that go beyond the values of single fields."""


class ScheduleAttr(RecordAttr[Schedule]):
    """Each class of schedules has a subclass, such as `#hlo.tiled<...>`."""


@operation
class FusionOp(HloOp):
    """A computation that is to become one kernel. Its body sees nothing but its arguments.

    `hlo-fuse` gives it a `kind`, and `hlo-choose-schedules` a `schedule`.
    """

    name = "hlo.fusion"
    arguments = var_operand_def()
    outputs = var_result_def()
    body = region_def("single_block")
    kind = setting(str, FusionKind.GIVEN)
    rows = setting(int, 0)
    schedule = opt_prop_def(ScheduleAttr)

    @property
    def form(self) -> Hashable:
        """Equal for fusions that differ only in their operands, and so can share their kernels."""
        return self.kind, self.rows, self.schedule, region_key(self.body, {})

    @property
    def stages(self) -> list[FusionOp]:
        is_row = self.kind == FusionKind.ROW
        return [op for op in self.block.ops if isinstance(op, FusionOp)] if is_row else []

    @property
    def is_stage(self) -> bool:
        return isinstance(parent := self.parent_op(), FusionOp) and parent.kind == FusionKind.ROW

    @property
    def anchors(self) -> list[Operation]:
        """The ops that it is built around. Shorter ones of their class may feed or follow them."""
        if self.kind not in ANCHORS or not self.results:
            return []
        if self.kind in STREAMING:
            return [op for op in self.block.ops if isinstance(op, ANCHORS[self.kind])][:1]
        if self.kind not in (FusionKind.REDUCE, FusionKind.DOT):
            last = yielded(self.body)[0].owner
            return [last] if isinstance(last, ANCHORS[self.kind]) else []
        shape = squeezed(shape_of(self.results[0]))
        folds = [
            op
            for op in self.block.ops
            if isinstance(op, ReduceOp | ProductOp)
            and isinstance(op, ANCHORS[self.kind])
            and squeezed(shape_of(op.results[0])) == shape
        ]
        longest = max(folds, key=lambda op: math.prod(op.reduction_shape), default=None)
        return [op for op in folds if op is longest or are_alike(op, longest)]

    @property
    def is_uniform(self) -> bool:
        """Whether its results have one shape, but for dimensions of size 1."""
        return len({squeezed(shape_of(result)) for result in self.results}) == 1

    @property
    def row_counts(self) -> set[int]:
        """Into how many rows the leading dimensions of its results, or of a reduction, cut it."""
        if self.kind == FusionKind.DOT:
            # A sum over the rows is complete only after the last, so no stage can read it.
            dots = (op for op in self.anchors if isinstance(op, DotOp) and self.anchors == [op])
            return {op.rows for op in dots if not (op.sums_rows and self._feeds_stage)} - {0}
        shapes = [op.reduction_shape for op in self.anchors if isinstance(op, ReduceOp)]
        shapes += [shape_of(self.turned.operand)] if self.turned else []
        return row_counts(shape_of(self.results[0])).union(*map(row_counts, shapes))

    @property
    def turned(self) -> TransposeOp | None:
        """The transpose that makes a last stage's only result. The rows may be its operand's."""
        last = yielded(self.body)[0].owner if len(self.results) == 1 else None
        is_free = self.kind == FusionKind.LOOP and not self._feeds_stage
        return last if is_free and isinstance(last, TransposeOp) else None

    @property
    def _feeds_stage(self) -> bool:
        return any(isinstance(use.operation, FusionOp) for x in self.results for use in x.uses)

    def infer(self) -> Sequence[Attribute]:
        return require_signature("the fused computation", self.body, self.operand_types, None)

    def check(self) -> None:
        super().check()
        kinds = list(FusionKind)
        require(self.kind in kinds, f"kind is {self.kind!r}, expected one of {', '.join(kinds)}")
        require(self.rows >= 0, "rows must not be negative")
        if self.kind not in UNPLANNED:
            self._check_kind()
        if self.schedule:
            self.check_schedule()

    def _check_kind(self) -> None:
        what, anchors, ops = f"a {self.kind} fusion", self.anchors, body_of(self.block)
        require(all(map(is_array, self.result_types)), f"{what} gives only arrays")
        if self.kind == FusionKind.ROW:
            are_stages = all(
                isinstance(op, FusionOp) and op.kind in ("loop", "reduce", "dot") and op.is_uniform
                for op in ops
            )
            require(
                ops and are_stages, f"{what} holds loop, reduce and dot fusions of one shape each"
            )
            return require(
                all(self.rows in op.row_counts for op in self.stages),
                f"the stages cannot all be cut into {self.rows} rows",
            )
        if self.kind in (FusionKind.REDUCE, FusionKind.DOT):
            has_anchor = anchors and self.is_uniform
            require(has_anchor, f"{what} must hold a {self.kind} with the shape of all its results")
        elif self.kind in STREAMING:
            made = anchors[0].results if anchors else ()
            is_whole = made and all(count_of(x) == count_of(made[0]) for x in self.results)
            require(
                is_whole and all(map(keeps_places, followers(made, ops))),
                f"the results of {what} must follow from one {ANCHORS[self.kind].name}",
            )
        elif self.kind in ANCHORS:
            is_last = anchors and all(value.owner is anchors[0] for value in yielded(self.body))
            require(
                is_last, f"the results of {what} must be those of one {ANCHORS[self.kind].name}"
            )
            is_scan = not isinstance(anchors[0], ReduceWindowOp) or anchors[0].scan
            require(is_scan, f"the windows of {what} must be all prefixes, or all suffixes")
        for op in ops:
            if isinstance(op, HloOp) and not isinstance(op, IndexedOp) and op not in anchors:
                require(False, f"{what} cannot hold {op.name}, which has no indexing rule")

    def check_schedule(self) -> None:
        assert self.schedule is not None
        schedule = self.schedule.data
        try:
            kinds = ", ".join(schedule.kinds)
            require(self.kind in schedule.kinds, f"it suits the kinds {kinds}, but not {self.kind}")
            require(schedule.for_stages or not self.is_stage, "a stage of a row cannot have it")
            self.schedule.check_fields()
            schedule.check(self)
        except VerifyException as reason:
            raise VerifyException(
                f"the schedule {self.schedule.name} is illegal: {reason}"
            ) from None


def followers(values: Iterable[SSAValue], ops: Iterable[Operation]) -> list[Operation]:
    """Those of `ops`, which must be in order, that depend on any of the `values`."""
    fed, found = set(values), list[Operation]()
    for op in ops:
        if not fed.isdisjoint(inputs_of(op)):
            fed.update(op.results)
            found.append(op)
    return found


def keeps_places(op: Operation) -> bool:
    """Whether each element needs only those of the operands at its own row-major position."""
    if isinstance(op, ElementwiseOp):
        return not op.regions and len(set(map(shape_of, op.operands))) == 1
    return isinstance(op, ReshapeOp)


def are_alike(a: Operation, b: Operation | None) -> bool:
    """Whether two reductions, or two dots that share an operand, can run in the same loops."""
    if isinstance(a, DotOp) and isinstance(b, DotOp):
        is_shared = a.lhs is b.lhs or a.rhs is b.rhs
        types = [(*op.operand_types, op.result.type) for op in (a, b)]
        return is_shared and a.settings == b.settings and types[0] == types[1]
    if not (isinstance(a, ReduceOp) and isinstance(b, ReduceOp)):
        return False
    return (a.reduction_shape, a.dimensions) == (b.reduction_shape, b.dimensions)
