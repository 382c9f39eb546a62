"""Keeps the gradient of a loop that reads `x[i]` linear: each step adds only its own slice."""

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, Operation, SSAValue
from xdsl.passes import ModulePass

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.hlo.program import is_host_op
from xhlo.dialects.ir.graph import replace
from xhlo.dialects.ir.search import ops_in
from xhlo.dialects.types.arrays import count_of
from xhlo.machine.target import Target
from xhlo.passes.accumulate import sparse
from xhlo.passes.accumulate.finder import as_sparse
from xhlo.passes.accumulate.signs import without_negative_zero
from xhlo.passes.accumulate.until_clean import add_until_clean, only_grows
from xhlo.passes.simplify_loops import drop_unused_values, simplify_loops


class AccumulateWindowsPass(ModulePass):
    """Where a loop adds to its state an array that is mostly zeros, updates only the rest.

        %g = hlo.dynamic_update_slice %zeros, %u, %i      %old = hlo.dynamic_slice %s, %i
        %t = hlo.add %s, %g                           =>  %new = hlo.add %old, %u
                                                          %t = hlo.dynamic_update_slice %s, %new, %i

    That is exact if the state holds no -0, as a sum that starts at +0 never does. On the CPU, a
    sum with any other start is added to in full until it holds none.
    """

    name = "hlo-accumulate-windows"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        may_choose = not Target.of(op).is_gpu  # The host would wait for the GPU in each step.
        for function in hlo.functions_of(op).values():
            # Inner loops come later, and so are still as written when an outer sum looks into them.
            sides = [
                (each, side)
                for each in ops_in(function, hlo.AddOp, hlo.SubtractOp)
                if each.parent is not function.body.block and _is_large(each)
                for side in ((0, 1) if isinstance(each, hlo.AddOp) else (0,))
            ]
            clean = without_negative_zero([each.operands[side] for each, side in sides])
            candidates = [
                (each, side, each.operands[side] in clean)
                for each, side in sides
                if each.operands[side] in clean or (may_choose and only_grows(each, side))
            ]
            for each, side, is_clean in candidates:
                if each.parent and _is_state(each.operands[side]):
                    _add_in_place(each, side, is_clean)
            if candidates:
                drop_unused_values(function.body.block)
                simplify_loops(function)


def _is_large(op: Operation) -> bool:
    return count_of(op.results[0]) > sparse.WINDOW_COST and is_host_op(op)


def _is_state(value: SSAValue) -> bool:
    """Whether a value is a loop's state, or that after updates in place."""
    while isinstance(op := value.owner, hlo.DynamicUpdateSliceOp | hlo.ScatterOp | hlo.ReshapeOp):
        value = op.operands[0]
    return isinstance(op, hlo.WhileOp | hlo.ConditionalOp) or (
        isinstance(value, BlockArgument) and isinstance(value.block.parent_op(), hlo.WhileOp)
    )


def _add_in_place(op: Operation, side: int, is_clean: bool) -> None:
    addend = as_sparse(op.operands[1 - side])
    if addend and sparse.cost_of(addend) <= count_of(op.results[0]):
        builder = Builder.before(op)
        if isinstance(op, hlo.SubtractOp):
            addend = sparse.map_values(addend, builder, Tensor.__neg__)
        if is_clean:
            replace(op, [sparse.add(Tensor(builder, op.operands[side]), addend).value])
        else:
            add_until_clean(op, side, addend)
