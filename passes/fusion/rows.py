"""Merges nests that pass data row by row, so that each row goes through all while it is in cache.

A row is a slice along leading dimensions, and `rows` is their number. Softmax of `f32[8,64,1000]`
has three stages (the maximum, the sum, the quotient) that agree on 8 or on 512 rows. A dot with a
wide side is a stage too, so attention adds one before those and one after.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

from xdsl.ir import SSAValue

from xhlo.analysis.anchors import TINY
from xhlo.analysis.demand import generic_index
from xhlo.analysis.footprint import regroup
from xhlo.analysis.rows import row_of
from xhlo.dialects import hlo
from xhlo.dialects.index import ZERO, Expr, linearize
from xhlo.dialects.types.arrays import bytes_of, count_of, row_counts, shape_of, squeezed
from xhlo.passes.fusion.graph import coalesce, union
from xhlo.passes.fusion.nests import PlannedNest
from xhlo.passes.fusion.policy import FusionPolicy
from xhlo.passes.fusion.siblings import MOST_ARRAYS
from xhlo.passes.fusion.sweeps import pays, refusal_to_sweep

MOST_STAGES = 16


def merge_rows(nests: Sequence[PlannedNest], policy: FusionPolicy) -> list[PlannedNest]:
    if policy.sweeper and any(nest.kind == "dot" for nest in nests):
        # Only at the end does it show whether a sweep pays. The stages of the others start again.
        tried = _merged(nests, replace(policy, machine=policy.sweeper))
        nests = [
            each for nest in tried for each in ([nest] if pays(nest) else nest.stages or [nest])
        ]
    merged = _merged(nests, policy)
    return [_as_row(nest, policy) if nest.kind == "reduce" else nest for nest in merged]


def _merged(nests: Sequence[PlannedNest], policy: FusionPolicy) -> list[PlannedNest]:
    join = partial(_join, policy, cache(partial(_rows_of, policy=policy)))
    return coalesce(nests, join, lambda value: count_of(value) > policy.smallest_shared)


def _join(
    policy: FusionPolicy,
    rows_of: Callable[[PlannedNest], set[int]],
    producer: PlannedNest,
    consumer: PlannedNest,
) -> PlannedNest | str:
    rows = rows_of(producer) & rows_of(consumer)
    earlier, later = producer.stages or [producer], consumer.stages or [consumer]
    stages = earlier + later
    if not rows:
        return "the two cannot be cut into the same rows"
    if (
        len(stages) > MOST_STAGES
        or sum(stage.size for stage in stages) > policy.most_merged_ops
        or len(producer.reads.keys() | consumer.reads) > policy.most_inputs
    ):
        return "their row fusion would be too large"
    made = {value: stage for stage in earlier for value in stage.results}
    edges = [(value, stage) for stage in later for value in stage.reads if value in made]
    if any(_crosses_rows(made[value], policy) for value, _ in edges):
        return "it is known only after the last row"
    if any(_turned(made[value], policy) for value, _ in edges):
        return "it is stored in another order than it is made"
    if not edges:
        if sum(stage.kind == "dot" for stage in stages) == 1:
            return "a dot gains too little from sharing an input"
        if len(producer.roots) + len(consumer.roots) > MOST_ARRAYS:
            return "beside so many results, a shared input saves too little"
        shared = max((value for value in producer.reads if value in consumer.reads), key=count_of)
        edges = [(shared, stage) for stage in stages if shared in stage.reads]
    for dot in (nest for nest in (producer, consumer) if nest.kind == "dot"):
        if max(count_of(value) for value, _ in edges) < policy.wide_side(dot.anchors[0]):
            return "it is too narrow to be worth a dot's stage"
    rows = {n for n in rows if all(_is_local(value, stage, n, policy) for value, stage in edges)}
    if not rows:
        return "a row of the consumer needs other rows of it"
    has_dots = any(stage.kind == "dot" for stage in stages)
    if policy.sweeper and (has_dots or policy.machine):
        refusal = refusal_to_sweep(stages, max(rows), policy.sweeper)
        return refusal or replace(union("row", producer, consumer), stages=stages, rows=rows)
    passed = {value for s in stages for value in s.results if any(value in t.reads for t in stages)}
    # Wide values that were not fused would take memory that grows as a square.
    room = policy.row_bytes * (2 if has_dots else 1)
    rows = {count for count in rows if sum(map(bytes_of, passed)) <= room * count}
    if not rows:
        return "its rows are too long to stay in cache"
    moved = {value for stage in stages for value in (*stage.reads, *stage.results)} - passed
    rows = {count for count in rows if policy.suits_traffic(sum(map(bytes_of, moved)), count)}
    if not rows:
        return "its few rows would leave most of the GPU idle"
    return replace(union("row", producer, consumer), stages=stages, rows=rows)


def _crosses_rows(nest: PlannedNest, policy: FusionPolicy) -> bool:
    if nest.kind == "dot":
        return isinstance(dot := nest.anchors[0], hlo.DotOp) and dot.sums_rows
    return nest.kind == "reduce" and all(map(policy.sums_columns, nest.anchors))


def _turned(nest: PlannedNest, policy: FusionPolicy) -> hlo.TransposeOp | None:
    """The transpose that a nest ends in, if it moves whole runs. Its operand then has the rows."""
    last, *others = nest.roots
    if others or not (policy.machine and isinstance(last, hlo.TransposeOp)):
        return None
    return last if last.dimensions[-1:] == (len(last.dimensions) - 1,) else None


def _as_row(nest: PlannedNest, policy: FusionPolicy) -> PlannedNest:
    """Even alone, a column sum is best done a block of rows at a time."""
    is_wanted = policy.lone_sums_in_rows and _crosses_rows(nest, policy)
    if not (is_wanted and (rows := _rows_of(nest, policy))):
        return nest
    return replace(nest, kind="row", stages=[nest], rows=rows)


def _rows_of(nest: PlannedNest, policy: FusionPolicy) -> set[int]:
    if nest.kind == "dot" and isinstance(dot := nest.anchors[0], hlo.DotOp):
        return {dot.rows} if policy.row_bytes and policy.wide_side(dot) else set()
    if nest.kind not in ("loop", "reduce") or not policy.row_bytes:
        return nest.rows
    anchor = nest.anchors[0] if nest.kind == "reduce" else None
    if isinstance(anchor, hlo.ReduceOp) and _crosses_rows(nest, policy):
        counts = {
            count
            for count in row_counts(anchor.reduction_shape)
            if policy.suits_sums(anchor, count)
        }
        return (
            counts - {math.prod(anchor.reduction_shape)} or counts
            if _needs_last_index(nest, anchor)
            else counts
        )
    if _reads_transposed(nest) or not nest.is_uniform:
        return set()
    counts = row_counts(shape_of(last.operand) if (last := _turned(nest, policy)) else nest.shape)
    return {count for count in counts if all(policy.suits_rows(op, count) for op in nest.roots)}


def _needs_last_index(nest: PlannedNest, anchor: hlo.ReduceOp) -> bool:
    """Whether lanes along a flattened reduction would have to divide to find their elements."""
    if (columns := math.prod(nest.shape)) > TINY:
        return False
    step = generic_index(anchor.reduction_shape, anchor, columns)
    offsets = [linearize(at, shape_of(x)) for x, reads in nest.reads.items() for at in reads]
    counters = [var for i in step for var in i.variables()]
    is_flat = len(regroup(squeezed(anchor.reduction_shape), counters, offsets)) == 1
    return not is_flat or any(isinstance(op, hlo.IotaOp) for op in nest.ops)


def _reads_transposed(nest: PlannedNest) -> bool:
    """Such a nest wants square tiles, which a block of rows is too flat for."""
    at = generic_index(nest.shape)
    if nest.kind != "loop" or len(at) < 2:
        return False
    last = at[-1].variables()[0]
    return any(
        abs(linearize(index, shape_of(value)).stride(last) or 0) >= 16
        for value, indices in nest.reads.items()
        if bytes_of(value) > 1 << 16
        for index in indices
    )


def _is_local(value: SSAValue, stage: PlannedNest, rows: int, policy: FusionPolicy) -> bool:
    """Whether each row of a stage reads only the same row of `value`."""
    if rows not in row_counts(shape_of(value)):
        return False
    is_in_step = stage.kind == "loop" and stage.reads[value] == {generic_index(shape_of(value))}
    if is_in_step and squeezed(shape_of(value)) == stage.shape and not _turned(stage, policy):
        return True
    own: list[Expr] = []
    if last := _turned(stage, policy):
        own.append(
            row_of(last.source(generic_index(shape_of(last.result))), shape_of(last.operand), rows)
        )
    elif not _crosses_rows(stage, policy):
        own.append(row_of(generic_index(stage.shape), stage.shape, rows))
    for op in stage.anchors:
        if isinstance(op, hlo.DotOp):
            # Where a dot sums the rows, they are the k of its right operand too.
            shape, (left, right, _) = shape_of(op.lhs), op.dimension_roles
            own.append(row_of(generic_index(shape, (op, 0)), shape, rows))
            if op.sums_rows:
                at = dict(zip(right, generic_index(shape_of(op.rhs), (op, 1)), strict=True))
                own.append(row_of(tuple(at.get(d, ZERO) for d in left), shape, rows))
        elif isinstance(op, hlo.ReduceOp) and _crosses_rows(stage, policy):
            steps = generic_index(op.reduction_shape, op, math.prod(stage.shape))
            own.append(row_of(steps, op.reduction_shape, rows))
    return all(row_of(index, shape_of(value), rows) in own for index in stage.reads[value])
