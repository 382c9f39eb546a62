"""Attributes, as plain values: numbers, strings, tuples, dictionaries and `Dense` literals.

Enumerators and symbols are strings, and so is the text of another dialect's attribute.
"""

import re
from collections.abc import Callable, Container
from functools import partial
from typing import Any

from numpy.typing import NDArray

from xhlo.dialects.types.arrays import Dims, describe, element_of, is_array, shape_of
from xhlo.dialects.types.elements import F64, Element, Kind
from xhlo.errors import UnsupportedError
from xhlo.frontend.stablehlo.syntax import literals
from xhlo.frontend.stablehlo.syntax.literals import Dense
from xhlo.frontend.stablehlo.syntax.resources import Resources
from xhlo.frontend.stablehlo.syntax.scanner import WORD
from xhlo.frontend.stablehlo.syntax.statements import OPSETS
from xhlo.frontend.stablehlo.syntax.structs import FIELDS, convolution_fields
from xhlo.frontend.stablehlo.syntax.types import TypeParser

ALIAS = re.compile(r"[#!][A-Za-z_][\w$.]*")

_NUMBER = re.compile(
    r"(?P<hex>-?0x[0-9a-fA-F]{1,32})|-?[0-9]{1,320}(?P<fraction>\.[0-9]*(?:[eE][-+]?[0-9]+)?)?"
)
_SCALAR_TYPE = re.compile(r":\s*(?=[su]?i[0-9]|b?f[0-9]|index|complex)")
_ENUMERATOR = re.compile(r'<\s*"?(?:\w+\s+)?([A-Za-z_]\w*)"?\s*>')
_OPENING = re.compile(r"<\s*+")
_INTEGERS = re.compile(r"\[([0-9]{1,18}+(?:, [0-9]{1,18}+)*+)\]")
_CHAIN = re.compile(r"(?:x|->)\s*(?=\[)")
_RECORDS = (
    *("dot_algorithm", "result_accuracy"),
    *("replica_group_mesh_axes", "mesh", "mesh_axis", "axis_ref"),
)
_FIELDS = re.compile(r"<\s*\w+\s*=")
_SUB_AXIS = re.compile(r"\(([0-9]{1,9})\)([0-9]{1,9})")


class Dictionary(dict[str, object]):
    """`{a = 1, b}`, with the `text` that it was read from."""

    text = ""
    location = ""
    """Of the argument whose attributes these are."""


class AttributeFields(dict[str, object]):
    """The fields of an attribute such as `#stablehlo.gather<...>`. They count as the op's own."""


class Record(dict[str, object]):
    """The fields of an attribute such as `#stablehlo.mesh<...>`, which stay together."""


class AttributeParser(TypeParser):
    def __init__(self, text: str, filename: str) -> None:
        super().__init__(text, filename)
        self.aliases: dict[str, object] = {}
        self._resources = Resources(text)

    def attribute(self) -> object:
        if number := self.match(_NUMBER):
            return self._number(number)
        if self.sees("["):
            return self._lists()
        if self.sees("{"):
            return self.dictionary()
        if self.sees('"'):
            return self.string()
        if self.sees("#"):
            return self._dialect_attribute()
        if self.sees("<"):
            return self._unprefixed()
        if part := self.match(_SUB_AXIS):
            return int(part[1]), int(part[2])
        if self.sees("("):
            return self.signature()
        if self.sees("@"):
            return self.symbol()
        if self.sees(("!", "tensor<", "tuple<")):
            return self.type()
        return self._keyword_attribute()

    def symbol(self) -> str:
        self.expect("@")
        return self.name()

    def dictionary(self) -> Dictionary:
        start = self.offset
        self.expect("{")
        entries = Dictionary(self._entries("}"))
        entries.text = self.text[start : self.offset + 1]
        self.expect("}")
        return entries

    def _entries(self, closing: str, known: Container[str] | None = None) -> dict[str, object]:
        """`a = 1, b`, up to the `closing` bracket."""
        entries: dict[str, object] = {}
        while not self.sees(closing):
            start, name = self.offset, self.name()
            if name in entries:
                self.fail(f"{name} is given twice", start)
            if known is not None and name not in known:
                self.fail(f"this attribute has no field {name}", start)
            entries[name] = self.attribute() if self.accept("=") else True
            if not self.accept(","):
                break
        return entries

    def _lists(self) -> tuple[object, ...]:
        """A list; or a tuple of lists, for `[0] x [1]` and `[b, f]x[i, o]->[b, f]`."""
        lists = [self._list()]
        while self.match(_CHAIN):
            lists.append(self._list())
        return tuple(lists) if lists[1:] else lists[0]

    def _list(self) -> tuple[object, ...]:
        if plain := self.match(_INTEGERS):
            return tuple(map(int, plain[1].split(",")))
        return self.listed(self.attribute, "[]")

    def _number(self, number: re.Match[str]) -> object:
        element = self.element() if self.match(_SCALAR_TYPE) else None
        if element and element.kind is Kind.FLOAT:
            return self._float(number, element)
        if number["fraction"]:
            return self._float(number, F64)
        return int(number[0], 16 if number["hex"] else 10)

    def _float(self, number: re.Match[str], element: Element) -> float:
        try:
            return float(literals.numbers([number[0]], element)[0])
        except ValueError as reason:
            self.fail(f"{reason} for {element}", number.start())

    def _keyword_attribute(self) -> object:
        start, word = self.offset, self.read(WORD, "an attribute")[0]
        if not self.sees(("<", "(")):
            return {"true": True, "false": False}.get(word, word)
        if word == "dense":
            return self._literal(partial(literals.from_text, self.text))
        if word == "dense_resource":
            return self._literal(self._resources.read)
        if word == "sparse":
            self.fail("sparse literals are not supported", start, UnsupportedError)
        if word == "array":
            self.expect("<")
            self.element()
            items = self.separated(self.attribute) if self.accept(":") else ()
            self.expect(">")
            return tuple(items)
        return word + self.bracketed_text()

    def _literal(self, read: Callable[[int, int, Dims, Element], NDArray[Any] | None]) -> Dense:
        """`read` gets the offsets at which the elements start and end. They may be huge."""
        text, opening = self.text, _OPENING.match(self.text, self.offset)
        first, end = opening.end() if opening else 0, text.find(">", self.offset)
        if not opening or end < 0 or text.find("<", first, end) >= 0:
            self.fail("this literal is never closed")
        self.advance(end + 1)
        while end > first and text[end - 1].isspace():
            end -= 1
        self.expect(":")
        start, type = self.offset, self.type()
        if not is_array(type):
            self.fail("a literal must be a tensor with a static shape", start)
        try:
            return Dense(type, read(first, end, shape_of(type), element_of(type)))
        except ValueError as reason:
            self.fail(f"this is not a literal of {describe(type)}: {reason}", first)

    def _dialect_attribute(self) -> object:
        start, name = self.offset, self.read(ALIAS, "an attribute")[0]
        if not self.sees("<"):
            if name not in self.aliases and "." not in name:
                self.fail(f"{name} is not defined", start)
            return self.aliases.get(name, name)
        dialect, _, kind = name[1:].partition(".")
        if dialect in OPSETS and kind in FIELDS:
            return self._struct(kind)
        if dialect in OPSETS and kind in _RECORDS:
            return self._record()
        if (dialect in OPSETS or not kind) and (enumerator := self.match(_ENUMERATOR)):
            return enumerator[1]
        if name == "#complex.number":
            return self._complex_number()
        return name + self.bracketed_text()

    def _unprefixed(self) -> object:
        """`<...>`, where the attribute's place implies its dialect and kind."""
        if _FIELDS.match(self.text, self.offset):
            return self._record()
        enumerator = self.match(_ENUMERATOR)
        return enumerator[1] if enumerator else self.bracketed_text()

    def _struct(self, kind: str) -> AttributeFields:
        self.expect("<")
        if kind == "conv" and not self.accept("raw"):
            fields = self.convolution_labels()
        else:
            fields = AttributeFields(self._entries(">", FIELDS[kind]))
        self.expect(">")
        return fields

    def convolution_labels(self) -> AttributeFields:
        start = self.offset
        try:
            return AttributeFields(convolution_fields(self._lists()))
        except ValueError as reason:
            self.fail(str(reason), start)

    def _record(self) -> Record:
        self.expect("<")
        fields = Record(self._entries(">"))
        self.expect(">")
        return fields

    def _complex_number(self) -> complex:
        self.expect("<", ":")
        part = self.element().part
        real = self._float(self.read(_NUMBER, "a number"), part)
        self.expect(",")
        imaginary = self._float(self.read(_NUMBER, "a number"), part)
        self.expect(">")
        if self.match(_SCALAR_TYPE):
            self.element()
        return complex(real, imaginary)
