"""The patterns of `hlo-simplify`, and at the end the table that lists them all."""

import math
import operator

import numpy as np
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from xhlo.dialects import hlo
from xhlo.dialects.ir.graph import copy_before
from xhlo.dialects.types.arrays import count_of, element_of, shape_of, tensor
from xhlo.dialects.types.elements import Kind
from xhlo.passes.simplify import division, fields, folding, products, stacks, views
from xhlo.passes.simplify.bounds import bounds_of
from xhlo.passes.simplify.folding import splat_of


class KnownBranch(RewritePattern):
    """conditional(constant, a, b) -> the ops of the branch that is taken."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: hlo.ConditionalOp, rewriter: PatternRewriter) -> None:
        if (selector := splat_of(op.selector)) is not None:
            number = int(not selector) if selector.dtype == bool else selector.item()
            branch = op.branches[number if 0 <= number < len(op.branches) else -1]
            rewriter.replace(op, [], copy_before(op, branch, ()))


class EmptyResult(RewritePattern):
    """f(x) -> constant, where the result has no elements."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: hlo.IndexedOp, rewriter: PatternRewriter) -> None:
        if 0 in shape_of(op.results[0]) and not isinstance(op, hlo.ConstantOp):
            arrays = [np.zeros(shape_of(result), element_of(result).dtype) for result in op.results]
            constants = list(map(hlo.ConstantOp.holding, arrays))
            rewriter.replace(op, constants, [constant.result for constant in constants])


class EmptyUpdate(RewritePattern):
    """dynamic_update_slice(x, update) -> x, where the update has no elements. So too scatter."""

    @op_type_rewrite_pattern
    def match_and_rewrite(
        self, op: hlo.DynamicUpdateSliceOp | hlo.ScatterOp, rewriter: PatternRewriter
    ) -> None:
        if not count_of(op.updates[0] if isinstance(op, hlo.ScatterOp) else op.update):
            rewriter.replace(op, [], op.operands[: len(op.results)])


class ConvertToSameType(RewritePattern):
    """convert(x) -> x, where x already has the result's type."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: hlo.ConvertOp, rewriter: PatternRewriter) -> None:
        if element_of(op.operand) is element_of(op.result):
            rewriter.replace(op, [], [op.operand])


class KnownComparison(RewritePattern):
    """i < 0 -> false, where the bounds of integers decide, as those of a loop's counter do."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: hlo.CompareOp, rewriter: PatternRewriter) -> None:
        if element_of(op.lhs).kind in Kind.INTEGER and op.direction not in ("EQ", "NE"):
            (a, b), (c, d) = map(bounds_of, op.operands)
            holds = getattr(operator, op.direction.lower())
            if holds(a, d) == holds(b, c):
                rewriter.replace(op, hlo.ConstantOp.holding(holds(a, d), shape_of(op.result)))


class KnownSelect(RewritePattern):
    """select(true, a, b) -> a, and select(false, a, b) -> b."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: hlo.SelectOp, rewriter: PatternRewriter) -> None:
        if (pred := splat_of(op.pred)) is not None:
            rewriter.replace(op, [], [op.on_true if pred else op.on_false])


class ElementwiseOfBroadcasts(RewritePattern):
    """f(broadcast(x), splat) -> broadcast(f(x, splat)), which computes each element once."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: hlo.ElementwiseOp, rewriter: PatternRewriter) -> None:
        wide: dict[SSAValue, hlo.BroadcastOp] = {}
        for x in op.operands:
            if type(x.owner) is hlo.BroadcastOp:
                wide[x] = x.owner
            elif splat_of(x) is None:
                return
        forms = {(each.dimensions, shape_of(each.operand)) for each in wide.values()}
        if len(forms) != 1:
            return
        dims, shape = forms.pop()
        if op.regions or math.prod(shape) == count_of(op.result):
            return
        operands = [
            wide[x].operand
            if x in wide
            else rewriter.insert(hlo.ConstantOp.holding(np.asarray(splat_of(x)), shape)).result
            for x in op.operands
        ]
        types = [tensor(shape, element_of(op.result))]
        small = rewriter.insert(op.of(*operands, types=types, **op.settings)).result
        rewriter.replace(op, hlo.BroadcastOp.of(small, types=op.result_types, dimensions=dims))


PATTERNS: tuple[RewritePattern, ...] = (
    KnownBranch(),
    EmptyResult(),
    EmptyUpdate(),
    folding.ViewOfSplat(),
    folding.MovementOfConstants(),
    folding.ArithmeticOnConstants(),
    views.ViewsThatKeepOrder(),
    views.ViewsThatBroadcast(),
    products.TransposeOfDot(),
    products.DotWithoutSum(),
    fields.ConcatenateOfFields(),
    ConvertToSameType(),
    KnownComparison(),
    KnownSelect(),
    ElementwiseOfBroadcasts(),
    division.DivisionInHalfWords(),
    division.DivisionInFloats(),
    stacks.RowPutBack(),
    stacks.RowsStackedAgain(),
    stacks.ScanOfUpdatedRows(),
)
"""The first that matches an op rewrites it. Each has a test in tests/filecheck/passes/simplify/."""
