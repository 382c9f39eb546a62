"""How elements are held: their LLVM types in registers and in memory, and access to the latter."""

import math
from functools import cache
from typing import NamedTuple

from xdsl.dialects.builtin import IndexType, IntegerType, MemRefType, TensorType
from xdsl.ir import Attribute
from xdsl.utils.hints import isa

from xhlo.dialects.types.elements import BF16, BY_TYPE, F16, F32, F64, Element
from xhlo.errors import InvalidProgramError
from xhlo.lowering.llvm.text import Function, Value, integer, vector_type

NATIVE_NARROW = {F16.type: "half", BF16.type: "bfloat"}
"""LLVM's own types for 16-bit floats, which only conversions and atomics use."""

SAME_BITS = {"float": "i32", "double": "i64"}
"""The integer type that is as wide as a float type."""

INVARIANT = ", !invariant.load !{}"


def llvm_type(type: Attribute) -> str:
    """The type of a value in a register. Narrow floats and complex numbers are held as integers."""
    if (name := vars(type).get("llvm_type")) is None:  # To hash an xDSL type is slow.
        name = vars(type)["llvm_type"] = _llvm_type(type)
    return name


def _llvm_type(type: Attribute) -> str:
    if (element := BY_TYPE.get(type)) is not None:
        return _held_as(element)
    if isa(type, IntegerType):
        return f"i{type.bitwidth}"
    if isinstance(type, TensorType | MemRefType | IndexType):
        return "i64" if isinstance(type, IndexType) else "ptr"
    raise InvalidProgramError(f"compiled code cannot hold a value of type {type}")


@cache
def stored_type(element: Element) -> str:
    """The type of an element in memory, where one of under 8 bits has a byte of its own."""
    return _held_as(element) if element.bits >= 8 else "i8"


def _held_as(element: Element) -> str:
    return "float" if element is F32 else "double" if element is F64 else f"i{element.bits}"


class Access(NamedTuple):
    """Loads and stores the element that lies `offset` after `base`, or one `shift` after that."""

    code: Function
    element: Element
    base: Value
    base_alignment: int
    offset: int = 0
    invariant: str = ""
    """The array's name, if its elements never change. A load that repeats another is left out."""

    def address(self, shift: int = 0) -> Value:
        return self.code.offset(self.base, stored_type(self.element), integer(self.offset + shift))

    def alignment(self, shift: int = 0) -> int:
        return math.gcd(self.base_alignment, (self.offset + shift) * self.element.size)

    def load(self, shift: int = 0, count: int = 0) -> Value:
        """One element as it is stored, or with a `count`, so many consecutive ones."""
        stored = stored_type(self.element)
        address, alignment = self.address(shift), self.alignment(shift)
        if not self.invariant:
            return self.code.load(stored, address, alignment, count)
        text = f"load {vector_type(stored, count)}, {address}, align {alignment}"
        return self.code.pure(stored, count, f"{text}{INVARIANT} ; {self.invariant}")

    def store(self, stored: Value, shift: int = 0) -> None:
        self.code.store(stored, self.address(shift), self.alignment(shift))
