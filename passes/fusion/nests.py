"""Decides which values live in memory. Each is the root of a nest, which recomputes the rest."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, TypeAlias

from xdsl.ir import Block, Operation, SSAValue

from xhlo.analysis.anchors import TINY, anchor_kind
from xhlo.analysis.demand import (
    DEEPEST_NESTING,
    copies_of,
    demands,
    generic_index,
    share_of,
    trips_of,
)
from xhlo.analysis.storage import origin
from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import has_effects
from xhlo.dialects.index import Index, reshape_index
from xhlo.dialects.ir.graph import body_of, inputs_of
from xhlo.dialects.types.arrays import Dims, bytes_of, count_of, shape_of, squeezed
from xhlo.passes.fusion.cones import KEPT, Cone, cones_of
from xhlo.passes.fusion.policy import FusionPolicy
from xhlo.passes.fusion.updates import Updates


@dataclass(eq=False)
class PlannedNest:
    """A future kernel."""

    kind: str
    roots: list[Operation]
    """The ops whose results it makes."""
    position: int
    """Of its last root, in the block."""
    ops: dict[Operation, float] = field(default_factory=dict[Operation, float])
    """Its roots and all that it recomputes, each with the size of all copies of its code."""
    size: float = 0
    """The sum of those."""
    reads: dict[SSAValue, set[Index]] = field(default_factory=dict[SSAValue, set[Index]])
    """The elements that it loads, in terms of the generic index of its shape."""
    reasons: dict[Operation, str] = field(default_factory=dict[Operation, str])
    """Why each root is not fused into its consumers."""
    refusals: dict[SSAValue, dict[str, None]] = field(default_factory=dict[SSAValue, Any])
    """Why it was not merged with the nest that makes each value it reads."""
    stages: list[PlannedNest] = field(default_factory=list["PlannedNest"])
    rows: set[int] = field(default_factory=set[int])
    """For a row fusion: into how many rows its stages can agree to cut their work."""

    @cached_property
    def shape(self) -> Dims:
        return squeezed(shape_of(self.roots[0].results[0]))

    @cached_property
    def is_uniform(self) -> bool:
        """Whether all roots have its shape, as they do unless they are tiny."""
        return all(squeezed(shape_of(root.results[0])) == self.shape for root in self.roots)

    @cached_property
    def results(self) -> list[SSAValue]:
        return [result for root in self.roots for result in root.results]

    @cached_property
    def anchors(self) -> list[Operation]:
        return [root for root in self.roots if anchor_kind(root) == self.kind]

    @cached_property
    def is_tiny(self) -> bool:
        """Whether it has no loop, and so computes each element at most once."""
        return self.kind == "loop" and count_of(self.roots[0].results[0]) <= TINY

    @cached_property
    def has_effects(self) -> bool:
        return self.kind == KEPT and has_effects(self.roots[0])


class _Place:
    """An index at which a nest needs elements. The planner makes one object for each."""

    __slots__ = ("at", "copies", "nest", "trips")

    def __init__(self, nest: PlannedNest, at: Index) -> None:
        self.nest, self.at, self.trips, self.copies = nest, at, trips_of(at), copies_of(at)


_Need: TypeAlias = tuple[float, frozenset[Hashable]]
"""How often an element is needed each time its index changes, and in which arms of branches."""

CONVERSION_COST = 2
"""Of an op on what is in memory, with its load."""

_UNGUARDED = frozenset[Hashable]([None])


def plan_nests(block: Block, policy: FusionPolicy, may_inline: bool) -> list[PlannedNest]:
    return Planner(block, policy, may_inline).run()


def _is_splat(op: Operation) -> bool:
    return isinstance(op, hlo.ConstantOp) and op.is_splat


def _copies(place: _Place, need: _Need, cone: Cone) -> float:
    """How often the code of an op is emitted for one place."""
    weight, arms = need
    if place.nest.is_tiny:
        return min(weight * place.trips, cone.elements)
    return len(arms) * place.copies


def _is_streamed(op: Operation, operand: SSAValue) -> bool:
    """Whether each element of an operand takes part in so few products that it is read in place."""
    assert isinstance(op, hlo.ProductOp)
    return count_of(op.result) * math.prod(op.reduction_shape) <= TINY * count_of(operand)


def _product_of(op: Operation, nest: PlannedNest) -> hlo.ProductOp | None:
    """The nest's product, if the op makes a whole operand that it takes in tiles."""
    product, value = nest.roots[0], op.results[0]
    if nest.kind != "dot" or not isinstance(product, hlo.ProductOp):
        return None
    # The product widens its operands for free.
    is_widened = isinstance(op, hlo.ConvertOp) and bytes_of(op.operand) < bytes_of(value)
    is_whole = count_of(value) in map(count_of, product.operands)
    return product if is_whole and not (is_widened or _is_streamed(product, value)) else None


class Planner:
    """Goes from consumers to producers, so that each op knows all that is asked of it."""

    def __init__(self, block: Block, policy: FusionPolicy, may_inline: bool) -> None:
        self.block, self.policy, self.may_inline = block, policy, may_inline
        self.inputs = {op: inputs_of(op) for op in body_of(block)}
        self.cones, self.updates = cones_of(self.inputs, policy), Updates(self.inputs)
        self.places: dict[tuple[PlannedNest, Index], _Place] = {}
        self.reshape_index = cache(reshape_index)
        """The one indexing rule that takes long, and layers ask the same of it again and again."""
        self.asked: dict[SSAValue, dict[_Place, _Need]] = defaultdict(dict)
        self.loaded: dict[PlannedNest, set[SSAValue]] = defaultdict(set)
        """The values that each nest is already sure to read from memory."""
        self.depths: dict[object, int] = defaultdict(int)
        """How deeply nested in its consumers each op is needed."""
        self.pinned: dict[SSAValue, str] = {}
        """The values that must be in memory, and why."""

    def run(self) -> list[PlannedNest]:
        assert self.block.last_op is not None
        self.pinned.update(dict.fromkeys(self.block.last_op.operands, "it is a result"))
        nests: list[PlannedNest] = []
        for position, op in reversed(list(enumerate(self.inputs))):
            if (nest := self._visit(op, position)) is not None:
                nests.append(nest)
        for value, asked in self.asked.items():
            for place in asked:
                place.nest.reads.setdefault(value, set()).add(place.at)
        return nests[::-1]

    def _visit(self, op: Operation, position: int) -> PlannedNest | None:
        cone = self.cones[op]
        reason = self._reason_to_store(op, cone)
        # A reshape or a constant that is needed in memory costs nothing to fuse as well.
        if reason is None or isinstance(op, hlo.ReshapeOp) or _is_splat(op):
            for result in op.results:
                for place, need in self.asked.pop(result, {}).items():
                    self._compute(op, place, need, self.depths[op])
        if reason is None:
            return None
        if cone.kind == KEPT or self._needs_no_kernel(op):
            reads = {value: set[Index]() for value in self.inputs[op]}
            why = reason if isinstance(op, hlo.ReshapeOp) else f"{op.name} needs it in memory"
            self.pinned.update(dict.fromkeys(reads, why))
            return PlannedNest(KEPT, [op], position, reads=reads)
        nest = PlannedNest(cone.kind or "loop", [op], position, {op: 0}, reasons={op: reason})
        self._ask_as_root(nest, op)
        return nest

    def _needs_no_kernel(self, op: Operation) -> bool:
        """Whether the host function can put an op's result in memory by itself."""
        if isinstance(op, hlo.SliceOp):
            return self._is_in_memory(origin(op.operand)) and self.policy.copies_slice(op)
        is_small_constant = isinstance(op, hlo.ConstantOp) and count_of(op.result) <= TINY
        return is_small_constant or isinstance(op, hlo.ReshapeOp)

    def _place(self, nest: PlannedNest, at: Index) -> _Place:
        if (place := self.places.get((nest, at))) is None:
            place = self.places[nest, at] = _Place(nest, at)
        return place

    def _compute(self, op: Operation, place: _Place, need: _Need, depth: int) -> None:
        """Has a nest compute an element of an op, and so ask for what that reads."""
        nest, cone, (weight, arms) = place.nest, self.cones[op], need
        size = cone.size and cone.size * _copies(place, need, cone)
        nest.ops[op], nest.size = nest.ops.get(op, 0) + size, nest.size + size
        depth += cone.nesting
        if isinstance(op, hlo.ElementwiseOp) and not op.regions:
            for value in op.operands:
                self._ask(value, place, need, depth)
            return
        if isinstance(op, hlo.ReshapeOp):
            at = self.reshape_index(place.at, shape_of(op.result), shape_of(op.operand))
            self._ask(op.operand, self._place(nest, at), need, depth)
            return
        for k, (value, at, guards) in enumerate(demands(op, place.at)):
            need = weight, arms
            if guards:
                share = share_of(guards)
                need = weight * share, frozenset([(arm, place, op, k) for arm in arms if share])
            self._ask(value, self._place(nest, at), need, depth)

    def _ask(self, value: SSAValue, place: _Place, need: _Need, depth: int) -> None:
        if self._is_in_memory(value):
            self.loaded[place.nest].add(value)
        elif depth > self.depths[value.owner]:
            self.depths[value.owner] = depth
        asked = self.asked[value]
        if (other := asked.setdefault(place, need)) is not need:
            asked[place] = max(need[0], other[0]), need[1] | other[1]

    def _is_in_memory(self, value: SSAValue) -> bool:
        """Whether a value is there whatever its users are."""
        cone = self.cones.get(value.owner)
        return cone is None or cone.kind is not None

    def _ask_as_root(self, nest: PlannedNest, op: Operation) -> None:
        if nest.kind == "loop" or nest.kind == "reduce":
            place = self._place(nest, generic_index(shape_of(op.results[0])))
            return self._compute(op, place, (1, _UNGUARDED), 0)
        # The other skeletons read each element of an operand once; a dot may pack it twice.
        for k, value in enumerate(self.inputs[op]):
            at = generic_index(shape_of(value), (op, k) if nest.kind == "dot" else value)
            weight = 1 + (nest.kind == "dot" and not _is_streamed(op, value))
            self.asked[value][self._place(nest, at)] = weight, _UNGUARDED
        if nest.kind in ("update", "scatter"):
            self.pinned.update(
                dict.fromkeys(op.operands[: len(op.results)], "it is updated in place")
            )

    def _reason_to_store(self, op: Operation, cone: Cone) -> str | None:
        if cone.kind is not None:
            return f"it is the anchor of a {cone.kind} kernel"
        asked: dict[_Place, _Need] = {}
        for result in op.results:
            if result in self.pinned:
                return self.pinned[result]
            asked.update(self.asked.get(result, ()))
        if not asked or _is_splat(op):
            return None
        if not self.may_inline or self.policy.keeps_in_memory(op):
            return "the policy says so"
        is_part = self.updates.bits and op.operands and cone.elements < count_of(op.operands[0])
        if is_part and any(self.updates.precede(op.operands[0], p.nest.roots[0]) for p in asked):
            return "it reads an array that is then updated in place"
        if cone.nesting and self.depths[op] >= DEEPEST_NESTING:
            return f"its consumers already nest {DEEPEST_NESTING} levels deep"
        if isinstance(op, hlo.ViewOp) or cone.is_pattern:
            return None
        products = [each for place in asked if (each := _product_of(op, place.nest))]
        if cone.is_epilogue and self.policy.ends_epilogue(len(asked), bool(products)):
            return "it is made along with a product"
        if cone.cost > CONVERSION_COST and any(self.policy.stores_for(x, op) for x in products):
            return "a product is better off with it in memory"
        return self._too_much_code(op, cone, asked) or self._too_much_work(cone, asked)

    def _too_much_code(self, op: Operation, cone: Cone, asked: dict[_Place, _Need]) -> str | None:
        policy, in_loops = self.policy, 0
        for place, need in asked.items():
            nest, copies = place.nest, _copies(place, need, cone)
            if nest.size + cone.size * copies > policy.most_ops:
                return f"its consumer's kernel has {policy.most_ops} ops"
            if len(self.loaded[nest]) >= policy.most_inputs and len(op.operands) > 1:
                return f"its consumer's kernel has {policy.most_inputs} inputs"
            in_loops += 0 if nest.is_tiny else copies
        if len(asked) > policy.most_copies:
            return f"it is needed at {len(asked)} indices"
        if cone.nesting and in_loops > policy.most_arms:
            return f"it is needed in {in_loops} branches"
        return None

    def _too_much_work(self, cone: Cone, asked: dict[_Place, _Need]) -> str | None:
        policy, count, times = self.policy, cone.elements, 0
        for place, (weight, _) in asked.items():
            if place.nest.is_tiny:
                times += min(weight * place.trips, count)
            else:
                times += weight * policy.evaluations(place.nest.shape, place.trips, cone.cost)
        if times <= count:
            return None
        is_gathered = cone.is_generated and any(_is_read_across(p.nest, p.at) for p in asked)
        load_cost = policy.gather_cost if is_gathered else policy.load_cost
        stored = count * policy.store_cost + times * load_cost + policy.kernel_cost
        if (times - count) * cone.cost > stored:
            return f"each element would be computed {times / count:.3g} times"
        return None


def _is_read_across(nest: PlannedNest, at: Index) -> bool:
    """Whether a loop nest's last counter picks the row of what it reads, and not the column."""
    if nest.kind != "loop" or len(nest.shape) < 2:
        return False
    last = generic_index(nest.shape)[-1].variables()[0]
    moving = [last in i.variables() for i in at if i.terms]
    return any(moving) and not moving[-1]
