"""The layout of version 0.3 of XLA's foreign function interface. Later ones add to its end."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Annotated

from xhlo.runtime.language.layouts import Address, Int32, Items, Struct

MAJOR, MINOR = 0, 3

FUNCTIONS = """
    error_create error_message error_destroy handler_register stream_get type_register context_get
    state_set state_get allocate free schedule thread_count future_create future_set_available
    future_set_error run_id device_ordinal
""".split()  # noqa: SIM905
"""In their order in the table."""

ELEMENTS: Sequence[str] = """
    - pred s8 s16 s32 s64 u8 u16 u32 u64 f16 f32 f64 - - c64 bf16 token c128 f8e5m2 f8e4m3fn s4 u4
    f8e4m3b11fnuz f8e5m2fnuz f8e4m3fnuz s2 u2 f8e4m3 f8e3m4 s1 u1 f4e2m1fn f8e8m0fnu
""".split()  # noqa: SIM905
"""By their codes."""

BUFFER = 1
"""The only kind of argument or result."""

INTERNAL_ERROR = 13


class Stage(IntEnum):
    INSTANTIATE = 0
    PREPARE = 1
    INITIALIZE = 2
    EXECUTE = 3


class AttributeKind(IntEnum):
    ARRAY = 1
    DICTIONARY = 2
    SCALAR = 3
    STRING = 4


class Sized(Struct):
    size: int
    extension: Address


class Version(Sized):
    major: Int32
    minor: Int32


class Table(Sized):
    version: Version
    internals: Address
    functions: Annotated[Items[Callable[[object], Address]], 64]


class Buffer(Sized):
    element: Int32
    data: Address
    rank: int
    shape: Items[int]


class Buffers(Sized):
    count: int
    kinds: Items[Int32]
    buffers: Items[Address]


class Text(Struct):
    start: Address
    length: int


class Scalar(Struct):
    element: Int32
    data: Address


class Vector(Struct):
    element: Int32
    count: int
    data: Address


class Attributes(Sized):
    """In the order of their names."""

    count: int
    kinds: Items[Int32]
    names: Items[Address]
    values: Items[Address]


class CallFrame(Sized):
    table: Address
    context: Address
    stage: Int32
    operands: Buffers
    results: Buffers
    attributes: Attributes
    future: Address
    """The handler sets it if its work goes on after it has returned."""


class Metadata(Struct):
    size: int
    version: Version
    traits: Int32


class MetadataQuery(Struct):
    """The extension of a frame that only asks for the handler's version."""

    size: int
    type: Int32
    next: Address
    metadata: Items[Metadata]


class Call(Sized):
    """The arguments of a function of the table. An `int` field is padded to a word."""

    words: Annotated[Items[int], 4]
