"""Merges nests without making cycles, and puts them in an order in which they can run."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

from xdsl.ir import SSAValue

from xhlo.dialects.hlo.base import has_effects
from xhlo.passes.fusion.nests import KEPT, PlannedNest

SEARCH_BUDGET = 100
"""Nests to visit before assuming that a path exists. It keeps merging linear."""

SIBLINGS = 4
"""How many of a value's latest readers are tried as partners."""


def _predecessors(nests: Sequence[PlannedNest]) -> dict[PlannedNest, list[PlannedNest]]:
    """Producers, and for a side effect the one before it."""
    makers = {value: nest for nest in nests for value in nest.results}
    before = {nest: [makers[value] for value in nest.reads if value in makers] for nest in nests}
    effects = [nest for nest in nests if nest.kind == KEPT and has_effects(nest.roots[0])]
    effects.sort(key=lambda nest: nest.position)
    for earlier, later in pairwise(effects):
        before[later].append(earlier)
    return {
        nest: [p for p in dict.fromkeys(found) if p is not nest] for nest, found in before.items()
    }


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
        path: list[PlannedNest] = []
        while nest in successor:
            path.append(nest)
            nest = successor[nest]
        successor.update(dict.fromkeys(path, nest))
        return nest

    def fed_by(nest: PlannedNest) -> Iterable[PlannedNest]:
        return dict.fromkeys(map(current, consumers[nest]))

    def has_detour(source: PlannedNest, target: PlannedNest) -> bool:
        """Whether data gets from `source` to `target` through a third nest."""
        found = [nest for nest in fed_by(source) if nest not in (source, target)]
        seen = {source, *found}
        for nest in found:
            fresh = [each for each in fed_by(nest) if each not in seen]
            if target in fresh or len(seen) > SEARCH_BUDGET:
                return True
            seen.update(fresh)
            found += fresh
        return False

    for nest, producers in _predecessors(nests).items():
        shared = list(filter(is_worth_sharing, nest.reads))
        siblings = [reader for value in shared for reader in readers[value][-SIBLINGS:]]
        for producer in producers:
            consumers[current(producer)].append(nest)
        for value in shared:
            readers[value].append(nest)
        latest_first = sorted(producers, key=lambda each: -each.position) + siblings[::-1]
        for candidate in latest_first if nest.kind != KEPT else ():
            other, mine = current(candidate), current(nest)
            if other is mine or other.kind == KEPT:
                continue
            producer, consumer = (mine, other) if other in fed_by(mine) else (other, mine)
            is_direct = not has_detour(other, mine) and not has_detour(mine, other)
            joined = join(producer, consumer) if is_direct else "another kernel must run in between"
            if isinstance(joined, str):
                for value in filter(consumer.reads.__contains__, producer.results):
                    consumer.refusals[value] = {**consumer.refusals.get(value, {}), joined: None}
            else:
                successor[other] = successor[mine] = joined
                consumers[joined] = consumers.pop(other) + consumers.pop(mine)
    return schedule(list(dict.fromkeys(map(current, nests))))


def union(kind: str, a: PlannedNest, b: PlannedNest) -> PlannedNest:
    """A nest that does the work of two."""
    made = {*a.results, *b.results}
    reads = {
        value: a.reads.get(value, set()) | b.reads.get(value, set())
        for value in a.reads | b.reads
        if value not in made
    }
    return PlannedNest(
        kind,
        a.roots + b.roots,
        max(a.position, b.position),
        a.inlined | b.inlined,
        reads,
        a.reasons | b.reasons,
        a.refusals | b.refusals,
    )
