"""Writes the body of one function in LLVM IR, from operations on typed values."""

import ctypes
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from xhlo.runtime.language.layouts import ADDRESS, BOOL, INT, VOID, NativeType


class TypedValue(NamedTuple):
    type: NativeType
    name: str

    def __str__(self) -> str:
        return f"{self.type.llvm} {self.name}"


class Slot(NamedTuple):
    """Memory that holds a value: a local variable, a field or an item."""

    type: NativeType
    address: str


def widened(type: NativeType) -> NativeType:
    """The type of a variable that starts with a value of `type`."""
    return INT if type.llvm in ("i8", "i16", "i32") else type


class BodyWriter:
    def __init__(self) -> None:
        self._allocas: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def __str__(self) -> str:
        return "\n".join([*self._allocas, *self._lines])

    def fresh(self) -> str:
        """A name for a value or a block. The dot keeps it apart from those of parameters."""
        self._count += 1
        return f"%.{self._count}"

    def line(self, text: str) -> None:
        self._lines.append(text)

    def value(self, type: NativeType, instruction: str) -> TypedValue:
        name = self.fresh()
        self.line(instruction if type is VOID else f"{name} = {instruction}")
        return TypedValue(type, name)

    def end_block(self, terminator: str, following: str = "") -> None:
        self.line(f"{terminator}\n{(following or self.fresh())[1:]}:")

    def jump(self, target: str, following: str = "") -> None:
        self.end_block(f"br label {target}", following)

    def jump_unless(self, condition: TypedValue, target: str) -> None:
        holds, onward = self.convert(condition, BOOL), self.fresh()
        self.end_block(f"br {holds}, label {onward}, label {target}", onward)

    def convert(self, value: TypedValue, type: NativeType) -> TypedValue:
        if value.type.llvm == type.llvm:
            return TypedValue(type, value.name)
        if type is BOOL:
            return self.value(BOOL, f"icmp ne {value}, zeroinitializer")
        if value.type.is_float != type.is_float:
            raise TypeError(f"{value.type.llvm} cannot become {type.llvm}")
        if type.llvm == "ptr":
            return self.value(type, f"inttoptr {self.convert(value, INT)} to ptr")
        if value.type.llvm == "ptr":
            opcode = "ptrtoint"
        elif ctypes.sizeof(type.ctype) < ctypes.sizeof(value.type.ctype):
            opcode = "fptrunc" if type.is_float else "trunc"
        else:
            opcode = "fpext" if type.is_float else "sext" if value.type.is_signed else "zext"
        return self.value(type, f"{opcode} {value} to {type.llvm}")

    def operate(self, opcodes: Sequence[str], a: TypedValue, b: TypedValue) -> TypedValue:
        """`opcodes` are the instruction for integers, and any for floats of the type of `a`."""
        type = a.type if a.type.is_float else INT
        opcode, a, b = opcodes[type.is_float], self.convert(a, type), self.convert(b, type)
        return self.value(BOOL if "cmp" in opcode else type, f"{opcode} {a}, {b.name}")

    def call(self, callee: TypedValue, arguments: Sequence[TypedValue]) -> TypedValue:
        prototype = callee.type.prototype
        if prototype is None:
            raise TypeError("this is not a function")
        fixed, result = prototype.parameters, prototype.result
        if len(arguments) < len(fixed) or (arguments[len(fixed) :] and not prototype.takes_more):
            raise TypeError(f"the function takes {len(fixed)} arguments")
        passed = [*map(self.convert, arguments, fixed), *arguments[len(fixed) :]]
        called = f"{callee.name}({', '.join(map(str, passed))})"
        # With no fixed parameter it is not variadic: its parameters are just not spelled out.
        if prototype.takes_more and fixed:
            called = f"({', '.join(type.llvm for type in fixed)}, ...) {called}"
        return self.value(result, f"call {result.llvm} {called}")

    def reserve(self, memory: str) -> str:
        """The address of a part of the function's frame."""
        self._allocas.append(f"{(name := self.fresh())} = alloca {memory}")
        return name

    def new_local(self, type: NativeType) -> Slot:
        """For a struct, a variable holds the address."""
        held = replace(type, is_embedded=False) if type.is_embedded else type
        return Slot(held, self.reserve(type.llvm))

    def new_struct(self, type: NativeType) -> Slot:
        size = ctypes.sizeof(type.ctype)
        address = self.reserve(f"[{size} x i8], align 16")
        self.line(f"call void @llvm.memset.p0.i64(ptr {address}, i8 0, i64 {size}, i1 false)")
        return Slot(type, address)

    def field(self, struct: TypedValue, name: str) -> Slot:
        if (type := getattr(layout := struct.type.ctype, "field_types", {}).get(name)) is None:
            raise TypeError(f"{layout.__name__} has no field {name}")
        offset = getattr(layout, name).offset
        return Slot(type, self.value(ADDRESS, f"getelementptr i8, {struct}, i64 {offset}").name)

    def item(self, items: TypedValue, position: TypedValue) -> Slot:
        if (type := items.type.item) is None:
            raise TypeError("this has no items")
        step, position = f"[{ctypes.sizeof(type.ctype)} x i8]", self.convert(position, INT)
        return Slot(type, self.value(ADDRESS, f"getelementptr {step}, {items}, {position}").name)

    def load(self, slot: Slot) -> TypedValue:
        type, address = slot
        if type.is_embedded:
            return TypedValue(type, address)
        return self.value(type, f"load {type.llvm}, ptr {address}")

    def store(self, slot: Slot, value: TypedValue) -> None:
        type, address = slot
        if type.is_embedded:
            size = ctypes.sizeof(type.ctype)
            self.line(f"call void @llvm.memcpy.p0.p0.i64(ptr {address}, {value}, i64 {size}, i1 0)")
        else:
            self.line(f"store {self.convert(value, type)}, ptr {address}")
