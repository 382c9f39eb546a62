"""Common subexpression elimination alone, as `hlo-simplify` does it among its rewrites."""

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xhlo.dialects import hlo
from xhlo.passes.simplify.driver import Driver


class CsePass(ModulePass):
    """Computes equal ops once, unless they have effects.

    %a = hlo.sine %x                 %a = hlo.sine %x
    %b = hlo.sine %x          =>     %y = hlo.add %a, %a
    %y = hlo.add %a, %b
    """

    name = "hlo-cse"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in hlo.functions_of(op).values():
            Driver(function, patterns=(), merged=(hlo.HloOp,)).simplify(function.body.block)
