"""Applies patterns in one walk in program order, so that each op sees simplified operands.

xDSL's `PatternRewriteWalker` can run the same patterns, but tries each of them on every op, and
walks again until nothing changes.
"""

from collections.abc import Hashable, Sequence
from functools import cache
from inspect import getclosurevars

from xdsl.dialects.builtin import UnknownLoc
from xdsl.ir import Block, Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import InsertPoint

from xhlo.dialects import hlo
from xhlo.dialects.ir.graph import all_ops, replace
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.ir.structural import structural_key
from xhlo.dialects.types.limits import MAX_NESTING
from xhlo.errors import ArgumentError
from xhlo.passes.simplify.patterns import PATTERNS


@cache
def _matched(pattern: type[RewritePattern]) -> type[Operation]:
    """The class of ops that a pattern gave to `op_type_rewrite_pattern`, or else all ops."""
    return getclosurevars(pattern.match_and_rewrite).nonlocals.get("expected_type", Operation)


class Driver(PatternRewriter):
    """Walks one function. It is also the patterns' rewriter, and so learns what they change."""

    def __init__(self, function: Operation, patterns: Sequence[RewritePattern]) -> None:
        super().__init__(function)
        self.patterns = patterns
        self.by_class: dict[type[Operation], list[RewritePattern]] = {}
        # Our patterns all settle. Added ones get this many rewrites to do so.
        self.rewrites_left = 1000 + 10 * len(all_ops(function))

    def simplify(self, block: Block, seen: dict[Hashable, Operation], depth: int = 0) -> None:
        """`seen` has the ops whose results the block may use, by their structural keys."""
        op = block.first_op
        while op is not None and op.next_op is not None:
            if self.rewrite(op, depth):
                op = self.previous.next_op if self.previous else block.first_op
                continue
            # The body of a planned fusion stays as the plan knows it.
            if not isinstance(op, hlo.FusionOp) or op.kind in ("given", "custom"):
                for region in op.regions:
                    # Only the regions of control flow share values with the code around them.
                    shares = isinstance(op, hlo.WhileOp | hlo.ConditionalOp)
                    self.simplify(region.block, dict(seen) if shares else {}, depth + 1)
            following = op.next_op
            if isinstance(op, hlo.IndexedOp | hlo.SortOp | hlo.TopKOp) and not op.has_effects:
                twin = seen.setdefault(key := structural_key(op), op)
                # A pattern may have erased or changed the twin since it was seen.
                if twin is not op and twin.parent and structural_key(twin) == key:
                    replace(op, twin.results)
            op = following

    def rewrite(self, op: Operation, depth: int) -> bool:
        """Applies the first pattern that matches. The walk then resumes after `self.previous`."""
        self.previous, self.location, self.has_done_action = op.prev_op, op.location, False
        self.current_operation, self.insertion_point = op, InsertPoint.before(op)
        if (kind := type(op)) not in self.by_class:
            self.by_class[kind] = [p for p in self.patterns if issubclass(kind, _matched(type(p)))]
        for pattern in self.by_class[kind]:
            pattern.match_and_rewrite(op, self)
            if self.has_done_action:
                self.rewrites_left -= 0 if pattern in PATTERNS else 1
                if self.rewrites_left < 0 or depth > MAX_NESTING:
                    message = f"the pattern {type(pattern).__name__} never stops rewriting"
                    raise ArgumentError(message, place_of(op))
                return True
        return False

    def handle_operation_insertion(self, op: Operation) -> None:
        for new in (op, *all_ops(op)):
            if isinstance(new.location, UnknownLoc):
                new.location = self.location

    def handle_operation_removal(self, op: Operation) -> None:
        if op is self.previous:
            self.previous = op.prev_op
