"""Has identical fusions compiled once."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import count

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region
from xdsl.passes import ModulePass

from xhlo.dialects import hlo
from xhlo.dialects.hlo.program import host_ops
from xhlo.dialects.ir.graph import insert_before, replace
from xhlo.dialects.ir.structural import region_key


@dataclass(frozen=True)
class MergeFusionsPass(ModulePass):
    """Fusions that differ only in their operands become calls of one function that holds one."""

    name = "hlo-merge-fusions"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        twins: dict[Hashable, list[hlo.FusionOp]] = defaultdict(list)
        for fusion in host_ops(hlo.entry_of(op).body.block):
            if isinstance(fusion, hlo.FusionOp):
                twins[
                    fusion.kind, fusion.rows, fusion.schedule, region_key(fusion.body, {})
                ].append(fusion)
        taken = set(hlo.functions_of(op))
        names = (name for k in count() if (name := f"fusion_{k}") not in taken)
        for fusions in twins.values():
            if len(fusions) > 1:
                op.body.block.add_op(_outline(fusions, next(names)))


def _outline(fusions: list[hlo.FusionOp], name: str) -> func.FuncOp:
    body = Block(arg_types=fusions[0].operand_types)
    shared = fusions[0].clone()
    shared.operands = body.args
    body.add_ops([shared, func.ReturnOp(*shared.results)])
    for fusion in fusions:
        call = hlo.CallOp.make(fusion.operands, fusion.result_types, callee=name)
        replace(fusion, insert_before(fusion, call))
    return func.FuncOp(name, (shared.operand_types, shared.result_types), Region(body), "private")
