"""Turns each bitcast into the logical ops that its layouts imply."""

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.hlo.layouts import logical_bitcast
from xhlo.passes.expand.rule import Expansion


class ExpandBitcastPass(Expansion):
    """Resolves layouts: a bitcast becomes transposes, reshapes and a bitcast-convert.

    f32[2,3]{0,1} -> f32[6]{0}   becomes   reshape(transpose(x))
    """

    name = "hlo-expand-bitcast"
    kind = hlo.BitcastOp

    def rule(self, op: hlo.BitcastOp, x: Tensor) -> Tensor:
        return logical_bitcast(op, x)
