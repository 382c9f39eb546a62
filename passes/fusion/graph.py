"""Merges nests without making cycles, and puts them in an order in which they can run."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise

from xdsl.ir import SSAValue

from xhlo.passes.fusion.cones import KEPT
from xhlo.passes.fusion.nests import PlannedNest

SEARCH_BUDGET = 100
"""Nests to visit before assuming that a path exists. It keeps merging linear."""

SIBLINGS = 4
"""How many of a value's latest readers are tried as partners."""


def _predecessors(nests: Sequence[PlannedNest]) -> dict[PlannedNest, list[PlannedNest]]:
    """Producers, and for a side effect the one before it."""
    makers = {value: nest for nest in nests for value in nest.results}
    before = {nest: dict.fromkeys(map(makers.get, nest.reads)) for nest in nests}
    effects = sorted((nest for nest in nests if nest.has_effects), key=lambda nest: nest.position)
    for earlier, later in pairwise(effects):
        before[later][earlier] = None
    return {nest: [p for p in found if p and p is not nest] for nest, found in before.items()}


def schedule(
    nests: Sequence[PlannedNest], is_late: Callable[[PlannedNest], bool] = lambda _: False
) -> list[PlannedNest]:
    """Sorts nests into program order where it can. A late one waits while another is ready."""
    before = _predecessors(nests)
    waiting = {nest: len(found) for nest, found in before.items()}
    after: dict[PlannedNest, list[PlannedNest]] = defaultdict(list)
    for nest, found in before.items():
        for predecessor in found:
            after[predecessor].append(nest)
    by_position = {nest.position: nest for nest in nests}
    ready = sorted((is_late(nest), nest.position) for nest in nests if not waiting[nest])
    order: list[PlannedNest] = []
    while ready:
        order.append(by_position[heapq.heappop(ready)[1]])
        for nest in after[order[-1]]:
            waiting[nest] -= 1
            if not waiting[nest]:
                heapq.heappush(ready, (is_late(nest), nest.position))
    assert len(order) == len(nests), "fusion made a cycle"
    return order


def coalesce(
    nests: Sequence[PlannedNest],
    join: Callable[[PlannedNest, PlannedNest], PlannedNest | str],
    is_worth_sharing: Callable[[SSAValue], bool],
) -> list[PlannedNest]:
    """Offers each nest, in order, to its producers and to the other readers of its inputs.

    `join(earlier, later)` gives the nest that does the work of both, or why there is none.
    """
    successor: dict[PlannedNest, PlannedNest] = {}
    consumers: dict[PlannedNest, list[PlannedNest]] = defaultdict(list)
    readers: dict[SSAValue, list[PlannedNest]] = defaultdict(list)

    def current(nest: PlannedNest) -> PlannedNest:
        while following := successor.get(nest):
            successor[nest] = nest = successor.get(following, following)
        return nest

    def has_detour(source: PlannedNest, target: PlannedNest) -> bool:
        """Whether data gets from `source` to `target` through a third nest."""
        found, seen = [source], {source}
        for nest in found:
            for each in map(current, consumers[nest]):
                if each is target and nest is not source:
                    return True
                if each is not target and each not in seen:
                    if len(seen) >= SEARCH_BUDGET:
                        return True
                    seen.add(each)
                    found.append(each)
        return False

    for nest, producers in _predecessors(nests).items():
        shared = list(filter(is_worth_sharing, nest.reads))
        siblings = [reader for value in shared for reader in readers[value][-SIBLINGS:]]
        for producer in producers:
            consumers[current(producer)].append(nest)
        for value in shared:
            readers[value].append(nest)
        if nest.kind == KEPT:
            continue
        tried: set[tuple[PlannedNest, PlannedNest]] = set()
        for candidate in sorted(producers, key=lambda each: -each.position) + siblings[::-1]:
            other, mine = current(candidate), current(nest)
            if other is mine or other.kind == KEPT or (other, mine) in tried:
                continue
            tried.add((other, mine))
            is_fed = not other.reads.keys().isdisjoint(mine.results)
            producer, consumer = (mine, other) if is_fed else (other, mine)
            joined = join(producer, consumer)
            if not isinstance(joined, str) and (has_detour(other, mine) or has_detour(mine, other)):
                joined = "another kernel must run in between"
            if isinstance(joined, str):
                for value in filter(consumer.reads.__contains__, producer.results):
                    consumer.refusals[value] = {**consumer.refusals.get(value, {}), joined: None}
            else:
                successor[other] = successor[mine] = joined
                consumers[joined] = consumers.pop(other, []) + consumers.pop(mine, [])
    return schedule(list(dict.fromkeys(map(current, nests))))


def union(kind: str, a: PlannedNest, b: PlannedNest) -> PlannedNest:
    """A nest that does the work of two."""
    reads, ops = a.reads | b.reads, a.ops | b.ops
    for value in a.reads.keys() & b.reads:
        reads[value] = a.reads[value] | b.reads[value]
    for value in a.results + b.results:
        reads.pop(value, None)
    return PlannedNest(
        kind,
        a.roots + b.roots,
        max(a.position, b.position),
        ops,
        sum(ops.values()),
        reads,
        a.reasons | b.reasons,
        a.refusals | b.refusals,
    )
