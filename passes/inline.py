"""Replaces calls with the bodies of the functions that they call."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xhlo.dialects import hlo
from xhlo.machine.target import Target
from xhlo.passes.inliner import Inliner


@dataclass(frozen=True)
class InlinePass(ModulePass):
    """Inlines all calls, and drops the functions that are not called from outside."""

    name = "hlo-inline"
    heavy: bool = True
    """Without it, the calls of a heavy function that is called often stay."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if len(hlo.functions_of(op)) == 1:
            return
        inliner = Inliner(op)
        if self.heavy or max(inliner.callers.values(), default=0) <= 1:
            for name in inliner.roots:
                inliner.inline_in(name)
            inliner.drop_unreached()
        else:
            # It needs the simplifier, which a command that only inlines should not have to load.
            from xhlo.passes.repeats.calls import inline_light_calls

            inline_light_calls(inliner, Target.of(op))
