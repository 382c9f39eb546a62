"""Applies patterns in one walk in program order, so that each op sees simplified operands.

xDSL's `PatternRewriteWalker` can run the same patterns, but tries each of them on every op, and
walks again until nothing changes.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import cast

from xdsl.dialects.builtin import UnknownLoc
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import InsertPoint

from xhlo.dialects import hlo
from xhlo.dialects.hlo.fusion import UNPLANNED
from xhlo.dialects.ir.forms import form_of
from xhlo.dialects.ir.graph import all_ops, insert_before, replace
from xhlo.dialects.ir.notes import hand_over
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.ir.structural import structural_key
from xhlo.dialects.types.limits import MAX_NESTING
from xhlo.errors import ArgumentError
from xhlo.passes.simplify.base import ANY, Pattern, Replacement, commit, is_fast
from xhlo.passes.simplify.dispatch import dispatch_for
from xhlo.passes.simplify.twins import Twins
from xhlo.passes.statistics import tally

_MERGED = hlo.IndexedOp, hlo.SortOp, hlo.TopKOp, hlo.MatrixOp, hlo.FftOp, hlo.SegmentSumOp
"""By default, two such ops that are equal become one."""

FREE_REWRITES, REWRITES_PER_OP = 1000, 10
"""How often one pattern may rewrite a function. It keeps the time linear, whatever the program."""


class _Foreign(Pattern):
    """A pattern in xDSL's own style, which sees every op and makes its changes itself."""

    def __init__(self, pattern: RewritePattern, rewriter: PatternRewriter) -> None:
        self.pattern, self.rewriter = pattern, rewriter

    def rewrite(self, op: Operation) -> Replacement:
        rewriter = self.rewriter
        rewriter.current_operation, rewriter.insertion_point = op, InsertPoint.before(op)
        rewriter.has_done_action = False
        self.pattern.match_and_rewrite(op, rewriter)
        return op if rewriter.has_done_action else None


class Driver(PatternRewriter):
    """Walks one function. It is also the patterns' rewriter, and so learns what they change."""

    def __init__(
        self,
        function: Operation,
        patterns: Sequence[RewritePattern],
        merged: tuple[type[hlo.HloOp], ...] = _MERGED,
    ) -> None:
        super().__init__(function)
        self.function, self.patterns, self.merged = function, patterns, merged
        table = [each if isinstance(each, Pattern) else _Foreign(each, self) for each in patterns]
        self.dispatch = dispatch_for(tuple(map(type, table)), is_fast(function))
        self.rules: list[Callable[..., Replacement]] = [each.rewrite for each in table]
        self.counts = Counter[int]()
        """Of the rewrites by each pattern."""
        self.twins = Twins()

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
        if isinstance(op, hlo.IndexedOp) and not op.regions:
            return form_of(op), op.operands[:]
        return structural_key(op) if isinstance(op, self.merged) and not op.has_effects else None

    def merge(self, op: Operation, key: Hashable) -> bool:
        """Replaces an op with what an equal one gave, if there was one."""
        if values := self.twins.find(key):
            self.handle_operation_replacement(op, values)
            replace(op, values)
        return bool(values)

    def rewrite(self, op: Operation, depth: int) -> bool:
        """Applies the first pattern that matches. The walk then resumes after `self.previous`."""
        makers = [x.owner for x in op.operands[: len(ANY)]]
        self.previous, self.location = op.prev_op, op.location
        for position, k in self.dispatch[type(op), *map(type, makers)]:
            rule = self.rules[position]
            if (new := rule(op) if k is None else rule(op, makers[k])) is not None:
                commit(op, new, self)
                self.count(position, op, depth)
                return True
        return False

    def count(self, position: int, op: Operation, depth: int) -> None:
        """Retires one of our patterns that has used up its rewrites. A user's must be wrong."""
        tally((pattern := type(self.patterns[position])).__name__)
        self.counts[position] = count = self.counts[position] + 1
        if (count < FREE_REWRITES or count < self.most_rewrites) and depth <= MAX_NESTING:
            return
        if not pattern.__module__.startswith("xhlo."):
            message = f"the pattern {pattern.__name__} never stops rewriting"
            raise ArgumentError(message, place_of(op))
        self.rules[position] = lambda *_: None

    @cached_property
    def most_rewrites(self) -> int:
        return FREE_REWRITES + REWRITES_PER_OP * len(all_ops(self.function))

    def replace(
        self,
        op: Operation,
        new_ops: Operation | Sequence[Operation],
        new_results: Sequence[SSAValue | None] | None = None,
        safe_erase: bool = True,
    ) -> None:
        """Takes a short way for the commonest rewrites: into one op, or into values that exist."""
        if new_results is None and isinstance(new_ops, hlo.ArrayOp) and not new_ops.regions:
            new_ops, new_results = (), insert_before(op, new_ops)
        if new_ops or new_results is None or None in new_results:
            return super().replace(op, new_ops, new_results, safe_erase)
        self.has_done_action = True
        self.handle_operation_removal(op)
        self.handle_operation_replacement(op, new_results)
        replace(op, cast("Sequence[SSAValue]", new_results))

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
