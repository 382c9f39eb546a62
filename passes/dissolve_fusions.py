"""Puts the ops of a fusion back among those around it."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xhlo.analysis.demand import DEEPEST_NESTING, nesting_of
from xhlo.dialects import hlo
from xhlo.dialects.hlo.program import OPTIMIZED, is_host_op
from xhlo.dialects.ir.graph import body_of, copy_before, replace
from xhlo.dialects.ir.search import ops_in

_MOST_ARMS = 64
"""Of the branches behind one element. Arms share no code, so a chain of them can double it."""


@dataclass(frozen=True)
class DissolveFusionsPass(ModulePass):
    """Dissolves the input's fusions that cannot be kernels of their own.

    Those are XLA's wrappers of library calls, fusions inside a fusion or a computation on scalars,
    fusions that hold an op with no indexing rule, such as `while`, or one that is best expanded, as
    select-and-scatter is, and those whose code would nest too deeply or branch too widely.
    In a module with the attribute `hlo.optimized`, all go.
    """

    name = "hlo-dissolve-fusions"
    all: bool = False
    """Dissolve every fusion."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        takes_all = self.all or OPTIMIZED in op.attributes
        for fusion in reversed(ops_in(op, hlo.FusionOp)):
            if takes_all or not _can_stay(fusion):
                replace(fusion, copy_before(fusion, fusion.body, fusion.arguments))


def _can_stay(fusion: hlo.FusionOp) -> bool:
    if fusion.kind != "given":
        return fusion.kind != "custom"
    ops = body_of(fusion.block)
    if not is_host_op(fusion) or not all(isinstance(op, hlo.IndexedOp) for op in ops):
        return False
    if any(isinstance(op, hlo.SelectAndScatterOp) for op in ops):
        return False
    depths: dict[object, int] = {}
    arms: dict[object, int] = {}
    for op in ops:
        depths[op] = nesting_of(op) + max((depths.get(v.owner, 0) for v in op.operands), default=0)
        below = [arms.get(operand.owner, 1) for operand in op.operands]
        arms[op] = sum(below) if isinstance(op, hlo.ConcatenateOp) else max(below, default=1)
    return all(depths[op] <= 3 * DEEPEST_NESTING and arms[op] <= _MOST_ARMS for op in ops)
