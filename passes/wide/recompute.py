"""Computes a wide product again for the backward pass, so that it is never stored."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from xhlo.analysis.wide import Extents, widening_dots
from xhlo.dialects import hlo
from xhlo.dialects.ir.dead_code import remove_dead_ops
from xhlo.dialects.ir.graph import inputs_of, insert_before
from xhlo.dialects.types.arrays import bytes_of
from xhlo.machine.target import Target

LEAST_RATIO = 8
"""Of the product's size to its left operand's. Below it, other activations take more memory."""


@dataclass(frozen=True)
class RecomputeWidePass(ModulePass):
    """Computes a wide value again for the ops that have to wait for a dot of it.

        %p = exp(dot(q, k) - %max)                %p = exp(dot(q, k) - %max)
        %o = dot(%p, v)                    =>     %o = dot(%p, v)
        %dv = dot(%p, f(%o))                      %dv = dot(exp(dot(q, k) - %max), f(%o))

    Only the product and element-wise ops are copied. Reductions, such as `%max`, are kept.
    """

    name = "hlo-recompute-wide"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = Target.of(op)
        for dot in widening_dots(op):
            _, k, columns = Extents.of(dot)
            if columns >= LEAST_RATIO * k and bytes_of(dot.result) > target.uncached_bytes:
                _recompute(dot)
        for function in hlo.functions_of(op).values():
            remove_dead_ops(function.body.block)


def _recompute(dot: hlo.DotOp) -> None:
    early: dict[SSAValue, Operation] = {dot.result: dot}
    readers = {use.operation for use in dot.result.uses}
    late, copies = set[SSAValue](), dict[SSAValue, SSAValue]()
    op = dot.next_op
    while op and readers:
        if not late.isdisjoint(inputs_of(op)):
            late.update(op.results)
            if op in readers:
                # Those that no late op reads are dead.
                for value in [value for value in early if value not in copies]:
                    insert_before(op, early[value].clone(copies))
                op.operands = [copies.get(value, value) for value in op.operands]
        elif op in readers and isinstance(op, hlo.DotOp):
            late.add(op.result)
        elif op in readers and isinstance(op, hlo.ElementwiseOp):
            early[op.result] = op
            readers.update(use.operation for use in op.result.uses)
        readers.discard(op)
        op = op.next_op
