"""Merges nests that run over one shape, so that they share loads and pass values in registers."""

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from xhlo.analysis.anchors import TINY
from xhlo.analysis.demand import generic_index, symbols_in
from xhlo.dialects import hlo
from xhlo.dialects.hlo.fusion import STREAMING, keeps_places
from xhlo.dialects.types.arrays import count_of, shape_of
from xhlo.passes.fusion.graph import coalesce, union
from xhlo.passes.fusion.nests import PlannedNest
from xhlo.passes.fusion.policy import FusionPolicy
from xhlo.passes.fusion.updates import Updates

MOST_ARRAYS = 24
"""For one nest. More streams than that outrun the registers and the prefetchers."""

TOO_LARGE = "their kernel would be too large"


def merge_siblings(nests: Sequence[PlannedNest], policy: FusionPolicy) -> list[PlannedNest]:
    updates = Updates({nest.roots[0]: nest.reads for nest in nests})
    awaited = updates.awaiting()

    def must_precede(first: PlannedNest, second: PlannedNest) -> bool:
        """Whether an update in place must come after the first nest, and before the second."""
        return any(awaited[a] & updates.before[b] for a in first.roots for b in second.roots)

    def join(producer: PlannedNest, consumer: PlannedNest) -> PlannedNest | str:
        if updates.bits and (must_precede(producer, consumer) or must_precede(consumer, producer)):
            return "an update in place must run in between"
        joined = _join(producer, consumer, policy)
        return (
            joined
            if isinstance(joined, str) or joined.size <= policy.most_merged_ops
            else TOO_LARGE
        )

    return coalesce(nests, join, lambda value: True)


def _join(producer: PlannedNest, consumer: PlannedNest, policy: FusionPolicy) -> PlannedNest | str:
    passed = [value for value in producer.results if value in consumer.reads]
    is_in_step = all(consumer.reads[value] == {generic_index(shape_of(value))} for value in passed)
    if producer.is_tiny and consumer.is_tiny:
        # With no loops, any element at a fixed index is at hand.
        symbols = symbols_in(i for value in passed for at in consumer.reads[value] for i in at)
        if any(symbol.source is not None for symbol in symbols):
            return "it is read at a computed index"
        is_few = len(producer.roots) + len(consumer.roots) <= 2 * MOST_ARRAYS
        return _tiny_union(producer, consumer, is_in_step) if is_few else TOO_LARGE

    if producer.kind in STREAMING:
        is_in_step = _is_epilogue(consumer, producer, passed)
    elif not (producer.is_uniform and consumer.is_uniform and producer.shape == consumer.shape):
        return "their shapes differ"
    if not _shares_loops(producer, consumer, bool(passed), policy):
        return f"a {producer.kind} and a {consumer.kind} kernel cannot share loops"
    if not is_in_step:
        return "it is read at another index than it is made at"
    joined = union(consumer.kind if producer.kind == "loop" else producer.kind, producer, consumer)
    streams = sum(count_of(value) > TINY for value in joined.reads) + len(joined.roots)
    return joined if streams < MOST_ARRAYS else TOO_LARGE


def _is_epilogue(nest: PlannedNest, producer: PlannedNest, passed: Sequence[SSAValue]) -> bool:
    """Whether each element of a nest needs the producer's at its own row-major position alone."""
    pending, seen = list(passed), set[Operation]()
    while pending:
        for use in pending.pop().uses:
            if (op := use.operation) not in seen and op in nest.ops:
                seen.add(op)
                pending += op.results
    counts = {count_of(value) for value in (*producer.results, *nest.results)}
    has_regions = any(op.regions for op in nest.ops)  # A region may read a value from within.
    return len(counts) == 1 and not has_regions and all(map(keeps_places, seen))


def _tiny_union(producer: PlannedNest, consumer: PlannedNest, is_in_step: bool) -> PlannedNest:
    joined = union("loop", producer, consumer)
    # A point that needs other points of the producer reads what those do, which may lie anywhere.
    for value in () if is_in_step else joined.reads.keys() & producer.reads:
        joined.reads[value] = {*joined.reads[value], generic_index(shape_of(value), value)}
    return joined


def _shares_loops(
    producer: PlannedNest, consumer: PlannedNest, is_fed: bool, policy: FusionPolicy
) -> bool:
    shares_input = any(
        count_of(v) >= count_of(producer.results[0]) for v in producer.reads if v in consumer.reads
    )
    match producer.kind, consumer.kind:
        case "loop", "loop":
            return is_fed or shares_input
        case "reduce" | "dot" | "fft" | "segments", "loop":
            return is_fed
        case "reduce", "reduce":
            return hlo.are_alike(producer.anchors[0], consumer.anchors[0]) and not is_fed
        case "dot", "dot":
            return policy.runs_as_one([*producer.anchors, *consumer.anchors])
        case _:
            return False
