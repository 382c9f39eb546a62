"""What a layout means, in ops that know none. A layout lists dimensions from minor to major."""

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.types.arrays import Dims, element_of, shape_of
from xhlo.dialects.types.elements import Element


def to_memory(x: Tensor, layout: Dims) -> Tensor:
    """The tensor that, in row-major order, has the memory of `x` under `layout`."""
    return x.transpose(*reversed(layout))


def memory_shape(shape: Dims, layout: Dims) -> Dims:
    return tuple(shape[d] for d in reversed(layout))


def from_memory(memory: Tensor, layout: Dims) -> Tensor:
    return memory.transpose(*map(layout[::-1].index, range(len(layout))))


def reinterpreted(x: Tensor, element: Element, shape: Dims) -> Tensor:
    """The same row-major bytes as an array of another type."""
    if (pieces := element.bits // x.element.bits) > 1:
        x = x.reshape(*shape, pieces)
    return x.bitcast_convert(element).reshape(*shape)


def logical_bitcast(op: hlo.BitcastOp, x: Tensor) -> Tensor:
    element, shape = element_of(op.result), memory_shape(shape_of(op.result), op.result_layout)
    memory = reinterpreted(to_memory(x, op.operand_layout), element, shape)
    return from_memory(memory, op.result_layout)
