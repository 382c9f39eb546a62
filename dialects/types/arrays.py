"""The shape and the element type of a tensor or a buffer, as plain Python values."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from xdsl.dialects.builtin import ArrayAttr, IntAttr, MemRefType, NoneAttr, TensorType, TupleType
from xdsl.ir import Attribute, SSAValue

from xhlo.dialects.ir.shortcuts import unchecked
from xhlo.dialects.types.elements import BY_TYPE, Element
from xhlo.dialects.types.limits import check_shape

Dims: TypeAlias = tuple[int, ...]

_UNUSED: dict[type, dict[str, Attribute]] = {
    TensorType: {"encoding": NoneAttr()},
    MemRefType: {"layout": NoneAttr(), "memory_space": NoneAttr()},
}


def tensor(shape: Sequence[int], element: Element) -> Attribute:
    return _array_type(TensorType, tuple(shape), element)


def buffer(shape: Sequence[int], element: Element) -> Attribute:
    return _array_type(MemRefType, tuple(shape), element)


@lru_cache(maxsize=4096)
def _array_type(kind: type[Attribute], shape: Dims, element: Element) -> Attribute:
    check_shape(shape, element.size)
    sizes = unchecked(ArrayAttr, data=tuple([unchecked(IntAttr, data=int(n)) for n in shape]))
    fields = _UNUSED[kind] | {"shape": sizes, "element_type": element.type}
    return unchecked(kind, **fields, plain_element=element)


# Every pass asks for shapes and elements all the time, and to hash an xDSL type is slow. So the
# answers are kept on the type, as `cached_property` would keep them.


def shape_of(array: SSAValue | Attribute) -> Dims:
    type: Any = getattr(array, "type", array)
    try:
        return type.plain_shape
    except AttributeError:
        shape = type.__dict__["plain_shape"] = tuple([size.data for size in type.shape.data])
        return shape


def element_of(array: SSAValue | Attribute) -> Element:
    type: Any = getattr(array, "type", array)
    try:
        return type.plain_element
    except AttributeError:
        element = type.__dict__["plain_element"] = BY_TYPE[type.element_type]
        return element


def rank_of(array: SSAValue | Attribute) -> int:
    return len(shape_of(array))


def count_of(array: SSAValue | Attribute) -> int:
    return math.prod(shape_of(array))


def bytes_of(array: SSAValue | Attribute) -> int:
    return count_of(array) * element_of(array).size


def describe(value: SSAValue | Attribute) -> str:
    """A type as HLO text spells it, for messages: `f32[4,8]`."""
    type: Any = getattr(value, "type", value)
    if is_array(type) or (type.name == "tensor" and type.element_type in BY_TYPE):
        return f"{element_of(type).name}[{spell_shape(shape_of(type))}]"
    if isinstance(type, TupleType):
        return f"({', '.join(map(describe, type.types))})"
    return "token[]" if type.name == "hlo.token" else str(type)


def spell_shape(shape: Dims, bounded: Dims = ()) -> str:
    """A size that is open is negative."""
    return ",".join("?" if n < 0 else "<=" * (d in bounded) + str(n) for d, n in enumerate(shape))


def row_major(rank: int) -> Dims:
    """The usual layout. A layout lists the dimensions from minor to major."""
    return tuple(reversed(range(rank)))


def spell_layout(layout: Sequence[int], even_row_major: bool = False) -> str:
    """As in HLO text, where the usual one may be left out: `{0,1}`."""
    is_implied = not even_row_major and tuple(layout) == row_major(len(layout))
    return "" if is_implied else f"{{{','.join(map(str, layout))}}}"


def is_array(type: Attribute) -> bool:
    """Whether `type` is a tensor or a buffer with a static shape and elements that we know."""
    fields = vars(type)
    if (answer := fields.get("is_array")) is None:
        answer = fields["is_array"] = (
            type.name in ("tensor", "memref")
            and ("plain_element" in fields or fields["element_type"] in BY_TYPE)
            and min(shape_of(type), default=0) >= 0
        )
    return answer


def squeezed(shape: Dims) -> Dims:
    """A shape without its dimensions of size 1."""
    return tuple(size for size in shape if size != 1)


def row_counts(shape: Sequence[int]) -> set[int]:
    """Into how many rows, which are slices along leading dimensions, a shape can be cut."""
    return {math.prod(shape[:rank]) for rank in range(len(shape) + 1)}
