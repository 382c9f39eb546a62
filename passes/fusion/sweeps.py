"""Which row fusions with dots a GPU can run well.

It keeps no wide value, but makes each again in registers, a tile at a time. So every stage must
read those in place, and only one element a row can pass from one sweep along the rows to the next.
"""

import math
from collections.abc import Sequence

from xdsl.ir import SSAValue

from xhlo.analysis.demand import generic_index
from xhlo.analysis.wide import Extents, wide_side
from xhlo.dialects import hlo
from xhlo.dialects.hlo.monoids import monoids_of
from xhlo.dialects.index import Expr, Index, linearize
from xhlo.dialects.types.arrays import count_of, shape_of
from xhlo.machine.target import Target
from xhlo.passes.fusion.nests import PlannedNest

FEWEST_LINES = 64
"""Of a block."""

SHORT_SWEEP = 512
"""Elements. A block is through so many before a second kernel would have started."""


def pays(nest: PlannedNest) -> bool:
    """Whether dots both make and contract its wide values, which then need no memory."""
    dots = [(dot, Extents.of(dot)) for dot in _dots(nest.stages)]
    return len({not dot.sums_rows and each.k < each.columns for dot, each in dots}) == 2


def refusal_to_sweep(stages: Sequence[PlannedNest], rows: int, target: Target) -> str | None:
    dots = _dots(stages)
    forms = {(wide_side(dot, target), _batch(dot)) for dot in dots}
    if len(forms) != 1:
        return "a sweep needs dots with one wide side and one batch"
    ((wide, batch),) = forms
    lines, length = rows // batch, wide // rows
    for own, swept in {(length, lines) if dot.sums_rows else (lines, length) for dot in dots}:
        if swept > SHORT_SWEEP and 4 * batch * own < FEWEST_LINES * target.gpu_processors:
            return "its sweeps would leave most of the GPU idle"
    made = {value: stage for stage in stages for value in stage.results}
    for stage in stages:
        passed = [value for value in stage.reads if value in made and count_of(value) != rows]
        narrow = [made[value].kind for value in passed if count_of(value) != wide]
        if not (
            narrow == ["dot"] and stage.kind == "loop" if narrow else _is_swept(stage, wide, rows)
        ):
            return "a sweep takes only wide values, and one element a row"
        reads = (linearize(at, shape_of(value)) for value in passed for at in stage.reads[value])
        if not set(reads) <= set(_own_positions(stage)):
            return "in a sweep, a wide value is at hand only where it is made"
    return None


def _dots(stages: Sequence[PlannedNest]) -> list[hlo.DotOp]:
    dots = (stage.anchors[0] for stage in stages if stage.kind == "dot")
    return [dot for dot in dots if isinstance(dot, hlo.DotOp)]


def _batch(dot: hlo.DotOp) -> int:
    return math.prod(shape_of(dot.result)[: len(dot.lhs_batch_dims)])


def _is_swept(stage: PlannedNest, wide: int, rows: int) -> bool:
    if stage.kind != "reduce":
        return stage.kind == "dot" or math.prod(stage.shape) in (wide, rows)
    return math.prod(stage.shape) == rows and all(
        isinstance(op, hlo.ReduceOp) and count_of(op.inputs[0]) == wide and monoids_of(op.combiner)
        for op in stage.anchors
    )


def _own_positions(stage: PlannedNest) -> list[Expr]:
    """Of the elements that a point of the stage makes or takes in, as its `reads` name them."""
    at, last = generic_index(shape_of(stage.roots[0].results[0])), stage.roots[0]
    reads: list[tuple[SSAValue, Index]] = [(last.results[0], at)]
    if isinstance(last, hlo.TransposeOp) and len(stage.roots) == 1:
        reads.append((last.operand, last.source(at)))
    for op in stage.anchors:
        if isinstance(op, hlo.DotOp):
            reads.append((op.lhs, generic_index(shape_of(op.lhs), (op, 0))))
        elif isinstance(op, hlo.ReduceOp):
            step = generic_index(op.reduction_shape, op, math.prod(stage.shape))
            reads.append((op.inputs[0], op.source(generic_index(shape_of(op.results[0])), step).at))
    return [linearize(at, shape_of(value)) for value, at in reads]
