"""Local rewrites that change no value: folding, merging of views, and common subexpressions."""

from collections import ChainMap
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.passes import ModulePass

from xhlo.analysis.demand import generic_index
from xhlo.dialects import hlo
from xhlo.dialects.index import ZERO, linearize
from xhlo.dialects.ir.dead_code import remove_dead_ops
from xhlo.dialects.ir.graph import copy_before, insert_before, replace
from xhlo.dialects.ir.structural import structural_key
from xhlo.dialects.types.arrays import count_of, element_of, shape_of, tensor
from xhlo.passes.folding import constant_of, fold


@dataclass(frozen=True)
class SimplifyPass(ModulePass):
    """One sweep in program order, so that each op sees operands that are already simple.

    %a = hlo.reshape %x : tensor<8x1xf32>
    %b = hlo.reshape %a : tensor<8xf32>        =>     %y = hlo.exponential %x
    %y = hlo.exponential %b
    """

    name = "hlo-simplify"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in hlo.functions_of(op).values():
            simplify(function.body.block, ChainMap())
            remove_dead_ops(function.body.block)


def simplify(block: Block, seen: ChainMap[Hashable, Operation]) -> None:
    op = block.first_op
    while op is not None and op.next_op is not None:
        previous = op.prev_op
        if (values := _rewritten(op)) is not None:
            replace(op, values)
            op = previous.next_op if previous else block.first_op
            continue
        # Only the regions of control flow share values with the code around them.
        shares = isinstance(op, hlo.WhileOp | hlo.ConditionalOp)
        for region in op.regions:
            simplify(region.block, seen.new_child() if shares else ChainMap())
        following = op.next_op
        if isinstance(op, hlo.IndexedOp | hlo.SortOp | hlo.TopKOp) and not op.has_effects:
            twin = seen.setdefault(structural_key(op), op)
            if twin is not op:
                replace(op, twin.results)
        op = following


def _rewritten(op: Operation) -> Sequence[SSAValue] | None:
    """Simpler values for an op's results. New ops go before it."""
    if isinstance(op, hlo.ConditionalOp):
        return _known_branch(op)
    if not isinstance(op, hlo.IndexedOp) or isinstance(op, hlo.ConstantOp):
        return None
    if not any(map(count_of, op.results)):
        zeros = [(np.zeros((), element_of(r).dtype), shape_of(r)) for r in op.results]
        return [insert_before(op, hlo.ConstantOp.holding(*zero))[0] for zero in zeros]
    if (constant := fold(op)) is not None:
        return insert_before(op, constant)
    if isinstance(op, hlo.ViewOp):
        return _shorter_view(op) or _swapped_dot(op)
    if isinstance(op, hlo.ElementwiseOp):
        return _same_value(op) or _before_broadcast(op)
    if isinstance(op, hlo.ScatterOp | hlo.DynamicUpdateSliceOp):
        update = op.update if isinstance(op, hlo.DynamicUpdateSliceOp) else op.updates[0]
        if not count_of(update):
            return op.operands[: len(op.results)]
    return None


def _known_branch(op: hlo.ConditionalOp) -> Sequence[SSAValue] | None:
    if (selector := constant_of(op.selector)) is None:
        return None
    number = int(~selector if selector.dtype == bool else selector)
    return copy_before(op, op.branches[number if 0 <= number < len(op.branches) else -1], ())


def _same_value(op: hlo.ElementwiseOp) -> Sequence[SSAValue] | None:
    if isinstance(op, hlo.ConvertOp) and op.operand.type == op.result.type:
        return [op.operand]
    if isinstance(op, hlo.SelectOp) and isinstance(pred := op.pred.owner, hlo.ConstantOp):
        return [op.on_true if pred.array.flat[0] else op.on_false] if pred.is_splat else None
    return None


def _shorter_view(op: hlo.ViewOp) -> Sequence[SSAValue] | None:
    """Composes two indexing rules, and sees whether one op, or none, has the resulting one."""
    shape, inner = shape_of(op.result), op.operand.owner
    at = generic_index(shape)
    base, index = op.operand, op.source(at)
    if isinstance(inner, hlo.ViewOp):
        base, index = inner.operand, inner.source(index)
    is_shorter = base is not op.operand
    if count_of(base) == count_of(op.result):
        if linearize(index, shape_of(base)) == linearize(at, shape):
            if base.type == op.result.type:
                return [base]
            if is_shorter or not isinstance(op, hlo.ReshapeOp):
                return insert_before(op, hlo.ReshapeOp.of(base, types=[op.result.type]))
        return None
    sizes = list(zip(index, shape_of(base), strict=True))
    if is_shorter and all(i in at and i != ZERO and i.high == n - 1 for i, n in sizes):
        dimensions = [at.index(i) for i in index]
        return insert_before(
            op, hlo.BroadcastOp.of(base, types=[op.result.type], dimensions=dimensions)
        )
    return None


def _swapped_dot(op: hlo.ViewOp) -> Sequence[SSAValue] | None:
    """`(a @ b).T` is `b.T @ a.T`, as the gradient of every weight matrix is."""
    dot = op.operand.owner
    if not (
        isinstance(op, hlo.TransposeOp) and isinstance(dot, hlo.DotOp) and dot.result.has_one_use()
    ):
        return None
    batch, rank = len(dot.lhs_batch_dims), len(op.dimensions)
    split = batch + len(dot.lhs_free_dims)
    if op.dimensions != (*range(batch), *range(split, rank), *range(batch, split)):
        return None
    swapped = hlo.DotOp.of(
        dot.rhs,
        dot.lhs,
        types=[op.result.type],
        lhs_batch_dims=dot.rhs_batch_dims,
        lhs_contracting_dims=dot.rhs_contracting_dims,
        rhs_batch_dims=dot.lhs_batch_dims,
        rhs_contracting_dims=dot.lhs_contracting_dims,
    )
    return insert_before(op, swapped)


def _before_broadcast(op: hlo.ElementwiseOp) -> Sequence[SSAValue] | None:
    """`f(broadcast(x))` is `broadcast(f(x))`, which computes each element once."""
    sources = [operand.op for operand in op.operands if isinstance(operand, OpResult)]
    model = next((source for source in sources if isinstance(source, hlo.BroadcastOp)), None)
    if model is None or len(sources) < len(op.operands) or op.regions:
        return None
    if count_of(model.operand) == count_of(op.result):
        return None
    shape = shape_of(model.operand)
    for source in sources:
        if isinstance(source, hlo.BroadcastOp):
            if (source.dimensions, shape_of(source.operand)) != (model.dimensions, shape):
                return None
        elif not (isinstance(source, hlo.ConstantOp) and source.is_splat):
            return None
    operands = [
        insert_before(op, hlo.ConstantOp.holding(source.array.flat[0], shape))[0]
        if isinstance(source, hlo.ConstantOp)
        else source.operands[0]
        for source in sources
    ]
    types = [tensor(shape, element_of(op.result))]
    (small,) = insert_before(op, op.of(*operands, types=types, **op.settings))
    return insert_before(op, hlo.BroadcastOp.of(small, types=[op.result.type], **model.settings))
