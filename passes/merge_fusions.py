"""Has identical fusions compiled once."""

from collections import defaultdict
from collections.abc import Hashable

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.passes import ModulePass

from xhlo.dialects import hlo
from xhlo.dialects.hlo.program import host_ops, roots_of
from xhlo.dialects.ir.graph import insert_before, replace
from xhlo.passes.repeats.functions import unused_names


class MergeFusionsPass(ModulePass):
    """Turns fusions that differ only in their operands into calls of one function."""

    name = "hlo-merge-fusions"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        twins: dict[Hashable, list[hlo.FusionOp]] = defaultdict(list)
        for fusion in (x for root in roots_of(op).values() for x in host_ops(root.body.block)):
            if isinstance(fusion, hlo.FusionOp):
                twins[fusion.form].append(fusion)
        names = unused_names(op, "fusion")
        for fusions in twins.values():
            if len(fusions) > 1:
                op.body.block.add_op(_outline(fusions, next(names)))


def _outline(fusions: list[hlo.FusionOp], name: str) -> func.FuncOp:
    body = Block(arg_types=fusions[0].operand_types)
    shared = fusions[0].clone()
    shared.operands = body.args
    body.add_op(shared)
    for fusion in fusions:
        call = hlo.CallOp.make(fusion.operands, fusion.result_types, callee=name)
        replace(fusion, insert_before(fusion, call))
    return hlo.function_of(name, body, shared.results)
