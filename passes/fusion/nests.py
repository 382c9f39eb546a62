"""Decides which values live in memory. Each is the root of a nest, which recomputes the rest."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from xdsl.ir import Block, Operation, SSAValue

from xhlo.analysis.anchors import TINY, anchor_kind
from xhlo.analysis.demand import (
    DEEPEST_NESTING,
    UNROLLED_STEPS,
    cost_of,
    demands,
    generic_index,
    nesting_of,
    share_of,
    trips_of,
)
from xhlo.dialects import hlo, loop
from xhlo.dialects.index import Index
from xhlo.dialects.ir.graph import body_of, inputs_of
from xhlo.dialects.types.arrays import Dims, count_of, shape_of, squeezed
from xhlo.passes.fusion.policy import FusionPolicy
from xhlo.passes.fusion.updates import Updates

KEPT = ""
"""The kind of a nest that is no fusion: control flow, a custom call, a constant in memory."""

PATTERN_COST, SMALLEST_PATTERN = 16, 1 << 19
"""To compute a larger one again and again costs about as much as to fetch it, and no memory."""


@dataclass(eq=False)
class PlannedNest:
    """A future kernel."""

    kind: str
    roots: list[Operation]
    """The ops whose results it makes."""
    position: int
    """Of its last root, in the block."""
    inlined: set[Operation] = field(default_factory=set[Operation])
    reads: dict[SSAValue, set[Index]] = field(default_factory=dict[SSAValue, set[Index]])
    """The elements that it loads, in terms of the generic index of its shape."""
    reasons: dict[Operation, str] = field(default_factory=dict[Operation, str])
    """Why each root is not fused into its consumers."""
    refusals: dict[SSAValue, dict[str, None]] = field(default_factory=dict[SSAValue, Any])
    """Why it was not merged with the nest that makes each value it reads."""
    stages: list[PlannedNest] = field(default_factory=list["PlannedNest"])
    rows: set[int] = field(default_factory=set[int])
    """For a row fusion: into how many rows its stages can agree to cut their work."""

    @property
    def shape(self) -> Dims:
        return squeezed(shape_of(self.roots[0].results[0]))

    @property
    def is_uniform(self) -> bool:
        """Whether all roots have its shape, as they do unless they are tiny."""
        return all(squeezed(shape_of(root.results[0])) == self.shape for root in self.roots)

    @property
    def results(self) -> list[SSAValue]:
        return [result for root in self.roots for result in root.results]

    @property
    def anchors(self) -> list[Operation]:
        return [root for root in self.roots if anchor_kind(root) == self.kind]


def plan_nests(block: Block, policy: FusionPolicy, may_inline: bool) -> list[PlannedNest]:
    return Planner(block, policy, may_inline).run()


def _is_free(op: Operation) -> bool:
    """Whether an op leaves no instruction behind in a kernel."""
    return isinstance(op, hlo.ViewOp) or (isinstance(op, hlo.ConstantOp) and op.is_splat)


def _distinct_sources(op: Operation) -> list[SSAValue]:
    """Slices of one value count once: neighbouring elements of a stencil share what they read."""
    sources: dict[object, SSAValue] = {}
    for k, operand in enumerate(op.operands):
        sources[operand.owner.operand if isinstance(operand.owner, hlo.SliceOp) else k] = operand
    return list(sources.values())


def _is_streamed(op: Operation, operand: SSAValue) -> bool:
    """Whether each element of an operand takes part in so few products that it is read in place."""
    assert isinstance(op, hlo.ProductOp)
    return count_of(op.result) * math.prod(op.reduction_shape) <= TINY * count_of(operand)


def _copies(op: Operation) -> range:
    """How often the code of a read is emitted: once a step, if its reduction is unrolled."""
    steps = math.prod(op.reduction_shape) if isinstance(op, hlo.IndexedOp) else 1
    return range(steps if steps <= UNROLLED_STEPS else 1)


class Planner:
    """Goes from consumers to producers, so that each op knows all that is asked of it."""

    def __init__(self, block: Block, policy: FusionPolicy, may_inline: bool) -> None:
        self.block, self.policy, self.may_inline = block, policy, may_inline
        self.ops = body_of(block)
        self.asked: dict[SSAValue, dict[tuple[PlannedNest, Index], float]] = defaultdict(dict)
        """For each value, who needs which element, and how often each time its index changes."""
        self.inputs: dict[PlannedNest, set[SSAValue]] = defaultdict(set)
        """The values that each nest is already sure to read from memory."""
        self.depths: dict[SSAValue, int] = defaultdict(int)
        """How deeply nested in its consumers each value is needed."""
        self.arms: dict[SSAValue, set[Hashable]] = defaultdict(set)
        """The arms of branches in which each value is needed. Each has a copy of its code."""
        self.pinned: dict[SSAValue, str] = {}
        """The values that must be in memory, and why."""
        self.kinds = {op: self._kind_of(op) for op in self.ops}
        self.updates = Updates({op: inputs_of(op) for op in self.ops})
        self.costs, self.largest_inputs = self._cone_costs(), self._largest_inputs()
        self.epilogues: set[Operation] = set()
        """Ops that are all that a wide product feeds. To store one of them costs no more."""
        for op in self.ops:
            sources = (x.owner for x in op.operands if x.has_one_use())
            follows = isinstance(op, hlo.ElementwiseOp) and not self.epilogues.isdisjoint(sources)
            if follows or policy.wide_side(op):
                self.epilogues.add(op)
        self.generated: set[object] = set()
        """The ops that load only small arrays, and so cost the same in any order of loops."""
        for op in self.ops:
            if self.kinds[op] is None and all(
                x.owner in self.generated or TINY * count_of(x) < count_of(op.results[0])
                for x in op.operands
            ):
                self.generated.add(op)

    def _kind_of(self, op: Operation) -> str | None:
        """The kind of nest that an op roots whatever its users are."""
        if isinstance(op, hlo.ConstantOp):
            return None if op.is_splat else KEPT
        kind = anchor_kind(op)
        if isinstance(op, hlo.ScatterOp) and op.reduction_shape in ((), (1,)):
            # With nothing in memory to update, finding each element's update is cheaper.
            return None if isinstance(op.inputs[0].owner, hlo.ConstantOp) else kind
        if isinstance(op, hlo.SelectAndScatterOp):
            return "loop"
        return kind or (None if isinstance(op, hlo.IndexedOp | loop.FillOp) else KEPT)

    def _cone_costs(self) -> dict[Operation, float]:
        """What computing an op again costs, with its share of the ops that feed it."""
        costs: dict[Operation, float] = {}
        for op in self.ops:
            if self.kinds[op] is not None:
                # An anchor's result need not be stored if all that it feeds is stored instead.
                costs[op] = self.policy.store_cost + self.policy.load_cost
                continue
            cost = cost_of(op)
            for operand in _distinct_sources(op):
                owner = operand.owner
                fed = costs.get(owner, 1) if isinstance(owner, Operation) else 1
                once = min(count_of(operand) / max(count_of(op.results[0]), 1), 1)
                cost += fed * once if operand.has_one_use() else min(fed, 1 + fed / 2) * once
            costs[op] = cost
        return costs

    def _largest_inputs(self) -> dict[Operation | Block, int]:
        """For each op that could be recomputed, the elements of the largest array under it."""
        largest: dict[Operation | Block, int] = {}
        for op in (op for op in self.ops if self.kinds[op] is None):
            sizes = (largest.get(x.owner, count_of(x)) for x in inputs_of(op))
            largest[op] = max(sizes, default=0)
        return largest

    def _is_pattern(self, op: Operation) -> bool:
        """Whether an op is cheap and made of indices and small arrays, as a causal mask is."""
        count, largest = count_of(op.results[0]), self.largest_inputs[op]
        is_large = count >= max(SMALLEST_PATTERN, PATTERN_COST * largest)
        return self.costs[op] <= PATTERN_COST and (is_large or not largest) and not nesting_of(op)

    def run(self) -> list[PlannedNest]:
        assert self.block.last_op is not None
        self.pinned.update(dict.fromkeys(self.block.last_op.operands, "it is a result"))
        nests: list[PlannedNest] = []
        for position, op in reversed(list(enumerate(self.ops))):
            if (nest := self._visit(op, position)) is not None:
                nests.append(nest)
        for value, asked in self.asked.items():
            for nest, at in asked:
                nest.reads.setdefault(value, set()).add(at)
        return nests[::-1]

    def _visit(self, op: Operation, position: int) -> PlannedNest | None:
        kind, reason = self.kinds[op], self._reason_to_store(op)
        # A reshape or a constant that is needed in memory costs nothing to fuse as well.
        if reason is None or isinstance(op, hlo.ReshapeOp) or (_is_free(op) and not op.operands):
            for result in op.results:
                for (nest, at), weight in self.asked.pop(result, {}).items():
                    nest.inlined.add(op)
                    self._ask(nest, op, at, weight)
        if reason is None:
            return None
        is_small_constant = isinstance(op, hlo.ConstantOp) and count_of(op.result) <= TINY
        if kind == KEPT or isinstance(op, hlo.ReshapeOp) or is_small_constant:
            reads = {value: set[Index]() for value in inputs_of(op)}
            why = reason if isinstance(op, hlo.ReshapeOp) else f"{op.name} needs it in memory"
            self.pinned.update(dict.fromkeys(reads, why))
            return PlannedNest(KEPT, [op], position, reads=reads)
        nest = PlannedNest(kind or "loop", [op], position, reasons={op: reason})
        self._ask_as_root(nest, op)
        return nest

    def _ask(self, nest: PlannedNest, op: Operation, at: Index, weight: float) -> None:
        depth = nesting_of(op) + (op in nest.inlined) * max(
            map(self.depths.__getitem__, op.results)
        )
        arms = self.arms[op.results[0]] if op in nest.inlined else set[Hashable]([None])
        for k, (value, index, guards) in enumerate(demands(op, at)):
            if not any(guard.never for guard in guards):
                self.arms[value] |= set(product(arms, [(op, k)], _copies(op))) if guards else arms
            self.depths[value] = max(self.depths[value], depth)
            if (
                not isinstance(value.owner, Operation)
                or self.kinds.get(value.owner, KEPT) is not None
            ):
                self.inputs[nest].add(value)
            asked = self.asked[value]
            asked[nest, index] = max(asked.get((nest, index), 0), weight * share_of(guards))

    def _ask_as_root(self, nest: PlannedNest, op: Operation) -> None:
        if nest.kind == "loop" or nest.kind == "reduce":
            return self._ask(nest, op, generic_index(shape_of(op.results[0])), 1)
        # The other skeletons read each element of an operand once; a dot may pack it twice.
        for k, value in enumerate(inputs_of(op)):
            at = generic_index(shape_of(value), (op, k) if nest.kind == "dot" else value)
            self.asked[value][nest, at] = 1 + (nest.kind == "dot" and not _is_streamed(op, value))
        if nest.kind in ("update", "scatter"):
            self.pinned.update(
                dict.fromkeys(op.operands[: len(op.results)], "it is updated in place")
            )

    def _reason_to_store(self, op: Operation) -> str | None:
        policy, kind = self.policy, self.kinds[op]
        if kind is not None:
            return f"it is the anchor of a {kind} kernel"
        for result in op.results:
            if result in self.pinned:
                return self.pinned[result]
        asked = {key: w for result in op.results for key, w in self.asked.get(result, {}).items()}
        if not asked or (_is_free(op) and not op.operands):
            return None
        if not self.may_inline or policy.keeps_in_memory(op):
            return "the policy says so"
        count = count_of(op.results[0])
        is_part = op.operands and count < count_of(op.operands[0])
        if is_part and any(self.updates.precede(op.operands[0], n.roots[0]) for n, _ in asked):
            return "it reads an array that is then updated in place"
        if nesting_of(op) and self.depths[op.results[0]] >= DEEPEST_NESTING:
            return f"its consumers already nest {DEEPEST_NESTING} levels deep"
        if _is_free(op) or self._is_pattern(op):
            return None
        if any(len(nest.inlined) >= policy.most_ops for nest, _ in asked):
            return f"its consumer's kernel has {policy.most_ops} ops"
        if (
            any(len(self.inputs[nest]) >= policy.most_inputs for nest, _ in asked)
            and len(op.operands) > 1
        ):
            return f"its consumer's kernel has {policy.most_inputs} inputs"
        if len(asked) > 1 and op in self.epilogues:
            return "it is made along with a product"
        if len(asked) > policy.most_copies:
            return f"it is needed at {len(asked)} indices"
        if nesting_of(op) and len(arms := self.arms[op.results[0]]) > policy.most_arms:
            return f"it is needed in {len(arms)} branches"
        # A tiny nest has no loop, and so computes each element at most once.
        times = sum(
            min(weight * trips_of(at), count)
            if is_tiny(nest)
            else weight * policy.evaluations(nest.shape, trips_of(at), self.costs[op])
            for (nest, at), weight in asked.items()
        )
        is_gathered = op in self.generated and any(_is_read_across(*key) for key in asked)
        load_cost = policy.gather_cost if is_gathered else policy.load_cost
        stored = count * policy.store_cost + times * load_cost + policy.kernel_cost
        if (times - count) * self.costs[op] > stored:
            return f"each element would be computed {times / count:.3g} times"
        return None


def _is_read_across(nest: PlannedNest, at: Index) -> bool:
    """Whether a loop nest's last counter picks the row of what it reads, and not the column."""
    if nest.kind != "loop" or len(nest.shape) < 2:
        return False
    last = generic_index(nest.shape)[-1].variables()[0]
    moving = [last in i.variables() for i in at if i.terms]
    return any(moving) and not moving[-1]


def is_tiny(nest: PlannedNest) -> bool:
    return nest.kind == "loop" and count_of(nest.roots[0].results[0]) <= TINY
