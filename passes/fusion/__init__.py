"""Forms fusions: it plans on a light side graph, and then rewrites the IR once."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass

from xhlo.dialects import hlo
from xhlo.dialects.hlo.program import is_bufferized
from xhlo.dialects.ir.dead_code import remove_dead_ops
from xhlo.dialects.ir.graph import captured
from xhlo.machine.target import Target
from xhlo.passes.fusion.nests import plan_nests
from xhlo.passes.fusion.policy import FusionPolicy
from xhlo.passes.fusion.rewrite import rewrite
from xhlo.passes.fusion.rows import merge_rows
from xhlo.passes.fusion.siblings import merge_siblings


@dataclass(frozen=True)
class FusePass(ModulePass):
    """Puts every op that computes into a fusion.

    1. Each value is kept in memory or recomputed by its consumers, whichever costs less.
    2. Nests over one shape that share data become one nest with several outputs.
    3. Nests that pass data row by row become the stages of a row fusion.
    """

    name = "hlo-fuse"
    merge: bool = True
    """Without it, each op gets a fusion of its own."""
    explain: bool = False
    """Record why edges were not fused."""

    def policy(self, target: Target) -> FusionPolicy:
        """Override this to fuse differently."""
        return FusionPolicy.default(target)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        policy = self.policy(Target.of(op))
        for function in () if is_bufferized(op) else hlo.functions_of(op).values():
            self._fuse(function.body.block, policy)
            remove_dead_ops(function.body.block)

    def _fuse(self, block: Block, policy: FusionPolicy) -> None:
        for op in block.ops:
            if isinstance(op, hlo.WhileOp | hlo.ConditionalOp):
                for region in op.regions:
                    _sink_free_ops(region)
                    self._fuse(region.block, policy)
        nests = plan_nests(block, policy, self.merge)
        if self.merge:
            nests = merge_rows(merge_siblings(nests, policy), policy)
        rewrite(block, nests, self.explain)


def _sink_free_ops(region: Region) -> None:
    """Copies in what the region takes from outside but would rather fuse than read from memory."""
    block = region.block
    copies = {value: _copied(value, block) for value in captured(region) if _is_free(value)}
    # Going by the values' uses would be quadratic, since many loops may share one constant.
    users = [*block.ops] if copies else []
    for user in users:
        if not copies.keys().isdisjoint(user.operands):
            user.operands = [copies.get(value, value) for value in user.operands]
        users += [op for inner in user.regions for op in inner.block.ops]


def _is_free(value: SSAValue) -> bool:
    op = value.owner
    return (
        op.is_splat
        if isinstance(op, hlo.ConstantOp)
        else isinstance(op, hlo.IotaOp | hlo.BroadcastOp)
    )


def _copied(value: SSAValue, block: Block) -> SSAValue:
    """Puts a free op at the start of a block, after the free ops that feed it."""
    chain = [value]
    while isinstance(op := chain[-1].owner, hlo.BroadcastOp) and _is_free(op.operand):
        chain.append(op.operand)
    names: dict[SSAValue, SSAValue] = {}
    assert block.first_op is not None
    ops = (op for each in reversed(chain) if isinstance(op := each.owner, Operation))
    block.insert_ops_before([op.clone(names) for op in ops], block.first_op)
    return names[value]


__all__ = ["FusePass", "FusionPolicy"]
