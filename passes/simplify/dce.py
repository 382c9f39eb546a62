"""Dead code elimination alone."""

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xhlo.dialects import hlo
from xhlo.dialects.hlo.program import drop_unreached
from xhlo.dialects.ir.dead_code import remove_dead_ops


class DcePass(ModulePass):
    """Removes unused ops that have no effects, and the functions that are never called."""

    name = "hlo-dce"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in hlo.functions_of(op).values():
            remove_dead_ops(function.body.block)
        drop_unreached(op)
