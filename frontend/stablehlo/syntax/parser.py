"""Files, statements and regions, and the generic syntax of an op.

%0:2 = "stablehlo.sort"(%a, %b) <{dimension = 0}> ({ ... }) : (T, U) -> (T, U) loc(#loc3)
"""

import re
from collections.abc import Mapping, Sequence
from typing import cast

from xdsl.ir import Attribute

from xhlo.dialects.types.arrays import describe
from xhlo.dialects.types.limits import MAX_NESTING
from xhlo.errors import UnsupportedError
from xhlo.frontend.stablehlo.syntax.attributes import (
    ALIAS,
    AttributeFields,
    AttributeParser,
    Dictionary,
    Record,
)
from xhlo.frontend.stablehlo.syntax.statements import SIZE_DIALECTS, Body, Statement

_LONGEST_TYPE = 1 << 18
"""Aliases of aliases could otherwise spell a type of exponential size."""

_VALUE = re.compile(r"%[\w$.-]+")
_USE = re.compile(r"(%[\w$.-]+(?:#(?!0(?![0-9]))[0-9]+)?)(?:#0)?")
_LINE = re.compile(
    r"(%[\w$.-]++) = (?:(.{1,1000}) loc(\(#\w++\))|(.{1,1000}+))\n\s*+(?=%|(?:stablehlo\.)?return)"
)
"""The usual statement: it has one result, and fills a line that the next one cannot continue."""
_LABEL = re.compile(r"\^[\w$.-]+")
_LOCATION = re.compile(r"loc\s*(?=\()")
_OP_NAME = re.compile(r"[A-Za-z_][\w$.-]*")
_STRUCT_NAMES = ("dimension_numbers", "channel_handle")
_IMPLIED_DIALECTS = {"module": "builtin", "func": "func", "call": "func", "return": "func"}


class GenericParser(AttributeParser):
    def __init__(self, text: str, filename: str) -> None:
        super().__init__(text, filename)
        self._depth = 0
        self._models: dict[tuple[str, ...], Statement] = {}
        """Statements of one line, by the text around their operands."""

    def file(self) -> list[Statement]:
        statements: list[Statement] = []
        while not self.at_end:
            if alias := self.match(ALIAS):
                self._define(alias[0])
            elif self.sees("{-#"):
                self.skip_brackets()
            else:
                statements.append(self._statement())
        return statements

    def _define(self, alias: str) -> None:
        self.expect("=")
        self._models.clear()  # The same text may mean something else from here on.
        if alias.startswith("#"):
            self.aliases[alias] = self.attribute()
            return
        start, self.known_types[alias] = self.offset, self.type()
        spelling = describe(self.known_types[alias])
        self.check_limit("the length of a type", len(spelling), _LONGEST_TYPE, start)

    def _statement(self) -> Statement:
        """Reads a statement, unless it differs from an earlier one only in its names."""
        start = self.offset
        if not (line := _LINE.match(self.text, start)):
            return self._new_statement()
        parts = _USE.split(line[2] or line[4])
        form, operands, location = tuple(parts[::2]), parts[1::2], line[3] or ""
        if model := self._models.get(form):
            self.offset = line.end()
            return model.repeated(start, line[1], operands, location)
        statement = self._new_statement()
        # The rule of a custom call adds to its attributes, so those cannot be shared.
        is_usual = self.offset == line.end() and statement.kind != "custom_call"
        if is_usual and (statement.operands, statement.location) == (operands, location):
            self._models[form] = statement
        return statement

    def _new_statement(self) -> Statement:
        start, results = self.offset, ()
        if self.sees("%"):
            results = self.separated(self._result)
            self.expect("=")
        if self.sees('"'):
            statement = Statement(self.string(), start, results)
            self.takes_scalars = statement.name.startswith(SIZE_DIALECTS)
            self.generic(statement)
        else:
            name = self.read(_OP_NAME, "an op")[0]
            if name in _IMPLIED_DIALECTS:
                name = f"{_IMPLIED_DIALECTS[name]}.{name}"
            statement = Statement(name, start, results)
            self.takes_scalars = name.startswith(SIZE_DIALECTS)
            self.pretty(statement)
        statement.location = self.location()
        return statement

    def _result(self) -> tuple[str, int]:
        return self.value(), self.count() if self.accept(":") else 1

    def generic(self, statement: Statement) -> None:
        statement.operands += self.listed(self.operand, "()")
        if self.accept("<"):
            self.add_attributes(statement, self.dictionary())
            self.expect(">")
        if self.sees("("):
            statement.bodies += self.listed(self.body, "()")
        self.optional_attributes(statement)
        self.expect(":")
        statement.operand_types, statement.result_types = self.signature()

    def pretty(self, statement: Statement) -> None:
        """Reads what follows an op's bare name."""
        raise NotImplementedError

    def value(self) -> str:
        return self.read(_VALUE, "a value such as %0")[0]

    def operand(self) -> str:
        return self.read(_USE, "an operand")[1]

    def location(self) -> str:
        return self.bracketed_text() if self.match(_LOCATION) else ""

    def argument(self) -> tuple[str, Attribute]:
        name = self.value()
        self.expect(":")
        type = self.type()
        self.location()
        return name, type

    def body(self, arguments: Sequence[tuple[str, Attribute]] = ()) -> Body:
        self.check_limit("the nesting of regions", self._depth, MAX_NESTING, self.offset)
        self.expect("{")
        if not arguments and self.match(_LABEL):
            arguments = self.listed(self.argument, "()") if self.sees("(") else ()
            self.expect(":")
        self._depth += 1
        statements: list[Statement] = []
        while not self.accept("}"):
            if self.sees("^"):
                self.fail("a region must have one block", kind=UnsupportedError)
            statements.append(self._statement())
        self._depth -= 1
        return Body(arguments, statements)

    def optional_attributes(self, statement: Statement) -> None:
        if self.sees("{") and not self.sees("{-#"):
            self.add_attributes(statement, self.dictionary())

    def add_attributes(self, statement: Statement, attributes: Mapping[str, object]) -> None:
        for name, value in attributes.items():
            # Older MHLO wrote a struct as a dictionary, and pretty forms leave out its prefix.
            is_struct = isinstance(value, AttributeFields) or (
                isinstance(value, Dictionary | Record) and name.endswith(_STRUCT_NAMES)
            )
            is_own = is_struct and "." not in name
            statement.attributes |= cast(AttributeFields, value) if is_own else {name: value}
