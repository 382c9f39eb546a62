"""The types of native code. Annotations name them, and each has a form in LLVM and in ctypes."""

import ctypes
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Never, Protocol, TypeVar, Union, get_args, get_origin

T = TypeVar("T")


@dataclass(frozen=True)
class NativeType:
    llvm: str
    ctype: Any = None
    is_signed: bool = False
    is_float: bool = False
    is_embedded: bool = False
    """Whether it lies inside the struct or the items that hold it. Its value is its address."""
    item: "NativeType | None" = None
    prototype: "Prototype | None" = None


@dataclass(frozen=True)
class Prototype:
    parameters: tuple[NativeType, ...]
    result: NativeType
    takes_more: bool = False
    """Whether more arguments may follow, which are passed with the types that they have."""


VOID, BOOL = NativeType("void"), NativeType("i1", ctypes.c_bool)
INT, ADDRESS = NativeType("i64", ctypes.c_int64, is_signed=True), NativeType("ptr", ctypes.c_void_p)
_PLAIN: dict[object, NativeType] = {
    **dict.fromkeys((None, Never), VOID),
    bool: BOOL,
    int: INT,
    float: NativeType("double", ctypes.c_double, is_float=True),
    bytes: NativeType("ptr", ctypes.c_char_p),
    object: NativeType("ptr", ctypes.py_object),
}

Address = Annotated[int, ADDRESS]
Int32 = Annotated[int, NativeType("i32", ctypes.c_int32, is_signed=True)]
Uint32 = Annotated[int, NativeType("i32", ctypes.c_uint32)]
Uint16 = Annotated[int, NativeType("i16", ctypes.c_uint16)]
Byte = Annotated[int, NativeType("i8", ctypes.c_uint8)]
Float32 = Annotated[float, NativeType("float", ctypes.c_float, is_float=True)]


class Items(Protocol[T]):
    """The address of some `T`s in a row. `Annotated[Items[T], 8]` embeds eight in a struct."""

    def __getitem__(self, position: int, /) -> T: ...
    def __setitem__(self, position: int, value: T, /) -> None: ...


def items(annotation: Any, values: Sequence[T]) -> Items[T]:
    """Makes `Items` in Python. A struct that is given them keeps them alive."""
    return (type_of(annotation).ctype * len(values))(*values)


class _Layout(type(ctypes.Structure)):
    def __init__(cls: Any, name: str, bases: Any, namespace: dict[str, Any]) -> None:
        super().__init__(name, bases, namespace)
        annotations = inspect.get_annotations(cls).items()
        own = {field: type_of(each) for field, each in annotations if field != "field_types"}
        fields = [(field, type.ctype) for field, type in own.items()]
        if size := namespace.get("_size_"):
            used = sum(ctypes.sizeof(type.ctype) for type in (cls.field_types | own).values())
            fields.append(("_padding", ctypes.c_uint8 * (size - used)))
        cls._fields_, cls.field_types = fields, cls.field_types | own


class Struct(ctypes.Structure, metaclass=_Layout):
    """A C struct whose fields are its annotations. With `_size_`, it is padded to so many bytes."""

    field_types: ClassVar[dict[str, NativeType]] = {}


@cache
def type_of(annotation: Any) -> NativeType:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated and isinstance(parts[1], NativeType):
        return parts[1]
    if origin is Annotated:
        item = type_of(*get_args(parts[0]))
        return NativeType("ptr", item.ctype * parts[1], is_embedded=True, item=item)
    if origin is Items:
        return NativeType("ptr", ctypes.POINTER(type_of(*parts).ctype), item=type_of(*parts))
    if origin in (Union, UnionType) and parts[1:] == (NoneType,):
        return type_of(parts[0])
    if origin is Callable:
        listed = parts[0] if get_origin(parts[0]) is None else get_args(parts[0])
        parameters = [...] if listed is ... else listed
        fixed = tuple(type_of(each) for each in parameters if each is not ...)
        prototype = Prototype(fixed, type_of(parts[1]), ... in parameters)
        return NativeType("ptr", ctypes.c_void_p, prototype=prototype)
    if isinstance(annotation, _Layout):
        return NativeType("ptr", annotation, is_embedded=True)
    is_text = isinstance(annotation, type) and issubclass(annotation, str)
    return ADDRESS if is_text else _PLAIN[annotation]
