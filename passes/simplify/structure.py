"""Patterns for branches, tuples and arrays with no elements."""

import numpy as np

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder
from xhlo.dialects.ir.graph import copy_before
from xhlo.dialects.types.arrays import count_of, element_of, shape_of
from xhlo.passes.simplify.base import Pattern, Replacement, splat
from xhlo.passes.simplify.folding import number_of


class KnownBranch(Pattern):
    """conditional(constant, a, b) -> the ops of the branch that is taken."""

    def rewrite(self, op: hlo.ConditionalOp, selector: hlo.ConstantOp) -> Replacement:
        k = number_of(selector.result)
        k = int(not k) if isinstance(k, bool) else k
        return [*copy_before(op, op.branches[k if 0 <= k < len(op.branches) else -1], ())]


class ElementOfTuple(Pattern):
    """get_tuple_element(tuple(a, b), 1) -> b."""

    def rewrite(self, op: hlo.GetTupleElementOp, whole: hlo.TupleOp) -> Replacement:
        return whole.items[op.index]


class TupleOfElements(Pattern):
    """tuple(get_tuple_element(t, 0), get_tuple_element(t, 1)) -> t, where those are all."""

    def rewrite(self, op: hlo.TupleOp, first: hlo.GetTupleElementOp) -> Replacement:
        are_in_place = all(
            isinstance(item := x.owner, hlo.GetTupleElementOp)
            and (item.operand, item.index) == (first.operand, k)
            for k, x in enumerate(op.items)
        )
        return first.operand if are_in_place and first.operand.type == op.result.type else None


class EmptyResult(Pattern):
    """f(x) -> constant, where the result has no elements."""

    def rewrite(self, op: hlo.IndexedOp) -> Replacement:
        if 0 not in shape_of(op.results[0]) or isinstance(op, hlo.ConstantOp):
            return None
        arrays = (np.zeros(shape_of(x), element_of(x).dtype) for x in op.results)
        return [Builder.before(op).insert(hlo.ConstantOp.holding(each))[0] for each in arrays]


class EmptyUpdate(Pattern):
    """dynamic_update_slice(x, update) -> x, where the update has no elements. So too scatter."""

    def rewrite(self, op: hlo.DynamicUpdateSliceOp | hlo.ScatterOp) -> Replacement:
        update = op.updates[0] if isinstance(op, hlo.ScatterOp) else op.update
        return None if count_of(update) else list(op.operands[: len(op.results)])


class EmptyProduct(Pattern):
    """dot(a, b) -> 0, where a contracted dimension is empty. So too convolution."""

    def rewrite(self, op: hlo.ProductOp) -> Replacement:
        return splat(op, 0) if 0 in op.reduction_shape else None
