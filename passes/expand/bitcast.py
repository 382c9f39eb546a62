"""Turns each bitcast into the logical ops that its layouts imply."""

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.types.arrays import Dims, element_of, shape_of
from xhlo.passes.expand.rule import Expansion


class ExpandBitcastPass(Expansion):
    """Resolves layouts: a bitcast becomes transposes, reshapes and a bitcast-convert.

    f32[2,3]{0,1} -> f32[6]{0}   becomes   reshape(transpose(x))
    """

    name = "hlo-expand-bitcast"
    kind = hlo.BitcastOp

    def rule(self, op: hlo.BitcastOp, x: Tensor) -> Tensor:
        element, shape = element_of(op.result), memory_shape(shape_of(op.result), op.result_layout)
        memory = to_memory(x, op.operand_layout)
        if (pieces := element.bits // x.element.bits) > 1:
            memory = memory.reshape(*shape, pieces)
        return from_memory(memory.bitcast_convert(element).reshape(*shape), op.result_layout)


def to_memory(x: Tensor, layout: Dims) -> Tensor:
    """The tensor that, in row-major order, has the memory of `x` under `layout`."""
    return x.transpose(*reversed(layout))


def memory_shape(shape: Dims, layout: Dims) -> Dims:
    return tuple(shape[d] for d in reversed(layout))


def from_memory(memory: Tensor, layout: Dims) -> Tensor:
    return memory.transpose(*map(layout[::-1].index, range(len(layout))))
