"""Puts the functions that were fused by themselves back among their callers."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.passes import ModulePass

from xhlo.dialects import hlo
from xhlo.dialects.hlo.program import roots_of
from xhlo.dialects.ir.graph import insert_before
from xhlo.passes.inliner import Inliner
from xhlo.passes.repeats.functions import unused_names

_IN_PLACE = hlo.FusionKind.UPDATE, hlo.FusionKind.SCATTER
"""The order of kernels depends on what these write over, which a call would hide."""


@dataclass(frozen=True)
class InlineLatePass(ModulePass):
    """Inlines the functions that were fused by themselves. Work that calls share is done once."""

    name = "hlo-inline-late"
    share: bool = False
    """Do not copy their fusions. Each becomes a function, which its places call."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if len(hlo.functions_of(op)) == 1:
            return
        shared = _wrap_fusions(op) if self.share else set[str]()

        def stays(call: hlo.CallOp) -> bool:
            """The fusions of a loop are scheduled together, so each loop has its own."""
            return call.callee in shared and not isinstance(call.parent_op(), hlo.WhileOp)

        inliner = Inliner(op)
        for name in inliner.roots:
            inliner.inline_in(name, stays)
        inliner.drop_unreached()


def _wrap_fusions(module: ModuleOp) -> set[str]:
    """Moves each fusion of a called function to a function of its own, and gives their names."""
    functions, wrappers = hlo.functions_of(module), set[str]()
    names, roots = unused_names(module, "shared"), roots_of(module)
    ops = [op for name, f in functions.items() if name not in roots for op in f.body.block.ops]
    for fusion in ops:
        if isinstance(fusion, hlo.FusionOp) and fusion.kind not in _IN_PLACE:
            wrappers.add(name := next(names))
            call = hlo.CallOp.make(fusion.operands, fusion.result_types, callee=name, pure=True)
            for old, new in zip(fusion.results, insert_before(fusion, call), strict=True):
                old.replace_all_uses_with(new)
            fusion.detach()
            fusion.operands = (body := Block(arg_types=call.operand_types)).args
            body.add_op(fusion)
            module.body.block.add_op(hlo.function_of(name, body, fusion.results))
    return wrappers
