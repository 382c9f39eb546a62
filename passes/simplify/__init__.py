"""Local rewrites that change no value: a table of patterns, and the pass that applies them."""

from collections.abc import Sequence

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import RewritePattern

from xhlo.dialects import hlo
from xhlo.dialects.ir.dead_code import remove_dead_ops
from xhlo.passes.simplify.driver import Driver
from xhlo.passes.simplify.patterns import PATTERNS


class SimplifyPass(ModulePass):
    """Applies rewrite patterns, computes equal ops once, and removes unused ones.

    %a = hlo.reshape %x : tensor<8x1xf32>
    %b = hlo.reshape %a : tensor<8xf32>        =>     %y = hlo.exponential %x
    %y = hlo.exponential %b
    """

    name = "hlo-simplify"

    def patterns(self) -> Sequence[RewritePattern]:
        """The patterns, in the order in which they are tried. A subclass may add its own."""
        return PATTERNS

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in hlo.functions_of(op).values():
            simplify(function, self.patterns())


def simplify(function: FuncOp, patterns: Sequence[RewritePattern] = PATTERNS) -> None:
    Driver(function, patterns).simplify(function.body.block)
    remove_dead_ops(function.body.block)
