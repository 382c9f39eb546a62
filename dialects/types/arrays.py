"""The shape and the element type of a tensor or a buffer, as plain Python values."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeAlias, cast

from xdsl.dialects.builtin import MemRefType, TensorType, TupleType
from xdsl.ir import Attribute, SSAValue

from xhlo.dialects.types.elements import BY_TYPE, Element
from xhlo.dialects.types.limits import check_shape

Dims: TypeAlias = tuple[int, ...]


def tensor(shape: Sequence[int], element: Element) -> Attribute:
    return _array_type(TensorType, tuple(shape), element)


def buffer(shape: Sequence[int], element: Element) -> Attribute:
    return _array_type(MemRefType, tuple(shape), element)


@lru_cache(maxsize=4096)
def _array_type(kind: Any, shape: Dims, element: Element) -> Attribute:
    check_shape(shape, element.size)
    return kind(element.type, shape)


def _type_of(array: SSAValue | Attribute) -> TensorType[Attribute]:
    return cast("TensorType[Attribute]", getattr(array, "type", array))


# Every pass asks for shapes and elements all the time, and to hash an xDSL type is slow. So the
# answers are kept on the type, as `cached_property` would keep them.


def shape_of(array: SSAValue | Attribute) -> Dims:
    type = _type_of(array)
    if (shape := vars(type).get("plain_shape")) is None:
        shape = vars(type)["plain_shape"] = tuple([size.data for size in type.shape.data])
    return shape


def element_of(array: SSAValue | Attribute) -> Element:
    type = _type_of(array)
    if (element := vars(type).get("plain_element")) is None:
        element = vars(type)["plain_element"] = BY_TYPE[type.element_type]
    return element


def rank_of(array: SSAValue | Attribute) -> int:
    return len(_type_of(array).shape.data)


def count_of(array: SSAValue | Attribute) -> int:
    return math.prod(shape_of(array))


def bytes_of(array: SSAValue | Attribute) -> int:
    return count_of(array) * element_of(array).size


def describe(value: SSAValue | Attribute) -> str:
    """A type as HLO text spells it, for messages: `f32[4,8]`."""
    type = value.type if isinstance(value, SSAValue) else value
    if isinstance(type, TupleType):
        return f"({', '.join(map(describe, type.types))})"
    if is_array(type):
        return f"{element_of(type)}[{','.join(map(str, shape_of(type)))}]"
    return "token[]" if type.name == "hlo.token" else str(type)


def is_array(type: Attribute) -> bool:
    """Whether `type` is a tensor or a buffer with a static shape and elements that we know."""
    array = _type_of(type)
    return (
        type.name in ("tensor", "memref")
        and array.element_type in BY_TYPE
        and min(shape_of(array), default=0) >= 0
    )


def squeezed(shape: Dims) -> Dims:
    """A shape without its dimensions of size 1."""
    return tuple(size for size in shape if size != 1)


def row_counts(shape: Sequence[int]) -> set[int]:
    """Into how many rows, which are slices along leading dimensions, a shape can be cut."""
    return {math.prod(shape[:rank]) for rank in range(len(shape) + 1)}
