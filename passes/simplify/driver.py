"""Applies patterns in one walk in program order, so that each op sees simplified operands.

xDSL's `PatternRewriteWalker` can run the same patterns, but tries each of them on every op, and
walks again until nothing changes.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache
from inspect import getclosurevars
from typing import TypeAlias

from xdsl.dialects.builtin import UnknownLoc
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import InsertPoint

from xhlo.dialects import hlo
from xhlo.dialects.hlo.fusion import UNPLANNED
from xhlo.dialects.ir.graph import all_ops, insert_before, replace
from xhlo.dialects.ir.notes import hand_over
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.limits import MAX_NESTING
from xhlo.errors import ArgumentError
from xhlo.passes.simplify.twins import Twins, key_of
from xhlo.passes.statistics import tally

Rule: TypeAlias = Callable[[RewritePattern, Operation, PatternRewriter], None]

_MERGED = hlo.IndexedOp, hlo.SortOp, hlo.TopKOp
"""By default, two such ops that are equal become one."""


@cache
def _rule_of(pattern: type[RewritePattern]) -> tuple[type[Operation], Rule]:
    """The class of ops that a pattern gave to `op_type_rewrite_pattern`, and what it wrapped."""
    wrapped = getclosurevars(pattern.match_and_rewrite).nonlocals
    if set(wrapped) == {"expected_type", "func"}:
        return wrapped["expected_type"], wrapped["func"]
    return Operation, pattern.match_and_rewrite


@lru_cache(maxsize=1024)
def _rules_for(kind: type[Operation], *patterns: type[RewritePattern]) -> list[tuple[int, Rule]]:
    """The positions and the rules of the patterns that may match an op of some class."""
    rules = enumerate(map(_rule_of, patterns))
    return [(k, rule) for k, (matched, rule) in rules if issubclass(kind, matched)]


def _is_ours(pattern: RewritePattern) -> bool:
    return type(pattern).__module__.startswith("xhlo.")


class Driver(PatternRewriter):
    """Walks one function. It is also the patterns' rewriter, and so learns what they change."""

    def __init__(
        self,
        function: Operation,
        patterns: Sequence[RewritePattern],
        merged: tuple[type[hlo.HloOp], ...] = _MERGED,
    ) -> None:
        super().__init__(function)
        self.patterns, self.merged = patterns, merged
        self.rules: dict[type[Operation], list[tuple[int, Rule]]] = {}
        self.twins = Twins()
        # Our patterns all settle. Added ones get this many rewrites to do so.
        self.rewrites_left = 1000 + (
            0 if all(map(_is_ours, patterns)) else 10 * len(all_ops(function))
        )

    def simplify(self, block: Block, depth: int = 0) -> None:
        op = block.first_op
        while op is not None and (following := op.next_op) is not None:
            # A twin is looked for first, so that equal ops go through the patterns only once.
            key = None if op.regions else self.key_of(op)
            if key and self.merge(op, key):
                op = following
            elif self.rewrite(op, depth):
                if key and op.parent is None:
                    self.twins.add(key, op)
                op = self.previous.next_op if self.previous else block.first_op
            else:
                if key:
                    self.twins.add(key, op)
                elif op.regions:
                    self.simplify_regions(op, depth + 1)
                op = following

    def simplify_regions(self, op: Operation, depth: int) -> None:
        # The body of a planned fusion stays as the plan knows it.
        is_planned = isinstance(op, hlo.FusionOp) and op.kind not in UNPLANNED
        for region in () if is_planned else op.regions:
            with self.twins.scope(is_open=isinstance(op, hlo.WhileOp | hlo.ConditionalOp)):
                self.simplify(region.block, depth)
        if (key := self.key_of(op)) and not self.merge(op, key):
            self.twins.add(key, op)

    def key_of(self, op: Operation) -> Hashable:
        """What equal ops share, or None for an op that is never merged."""
        return key_of(op) if isinstance(op, self.merged) and not op.has_effects else None

    def merge(self, op: Operation, key: Hashable) -> bool:
        """Replaces an op with what an equal one gave, if there was one."""
        if values := self.twins.find(key):
            self.handle_operation_replacement(op, values)
            replace(op, values)
        return bool(values)

    def rewrite(self, op: Operation, depth: int) -> bool:
        """Applies the first pattern that matches. The walk then resumes after `self.previous`."""
        if (rules := self.rules.get(kind := type(op))) is None:
            rules = self.rules[kind] = _rules_for(kind, *map(type, self.patterns))
        self.previous, self.location, self.has_done_action = op.prev_op, op.location, False
        self.current_operation, self.insertion_point = op, InsertPoint.before(op)
        for position, rule in rules:
            rule(pattern := self.patterns[position], op, self)
            if self.has_done_action:
                tally(type(pattern).__name__)
                self.rewrites_left -= not _is_ours(pattern)
                if self.rewrites_left < 0 or depth > MAX_NESTING:
                    message = f"the pattern {type(pattern).__name__} never stops rewriting"
                    raise ArgumentError(message, place_of(op))
                return True
        return False

    def replace(
        self,
        op: Operation,
        new_ops: Operation | Sequence[Operation],
        new_results: Sequence[SSAValue | None] | None = None,
        safe_erase: bool = True,
    ) -> None:
        """Takes a short way for the commonest rewrite, of one op into one."""
        if new_results is not None or not isinstance(new_ops, hlo.ArrayOp) or new_ops.regions:
            return super().replace(op, new_ops, new_results, safe_erase)
        self.has_done_action = True
        self.handle_operation_removal(op)
        self.handle_operation_replacement(op, new_ops.results)
        replace(op, insert_before(op, new_ops))

    def handle_operation_replacement(
        self, op: Operation, new_results: Sequence[SSAValue | None]
    ) -> None:
        hand_over(op, new_results)
        for old, new in zip(op.results, new_results, strict=True):
            if new is not None and new is not old:
                self.twins.successors[old] = new

    def handle_operation_insertion(self, op: Operation) -> None:
        for new in (op, *all_ops(op)):
            if isinstance(new.location, UnknownLoc):
                new.location = self.location

    def handle_operation_removal(self, op: Operation) -> None:
        if op is self.previous:
            self.previous = op.prev_op
