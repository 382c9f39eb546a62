"""Reads the syntax of our own dialects, with xDSL's parser."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from xdsl.dialects.builtin import LocationAttr, ModuleOp, UnknownLoc
from xdsl.ir import Operation, Region, SSAValue
from xdsl.parser import Parser
from xdsl.utils.exceptions import ParseError as XdslParseError

from xhlo.dialects import context
from xhlo.dialects.ir.places import location_at
from xhlo.dialects.ir.verify import verify
from xhlo.dialects.types.limits import MAX_NESTING, check_limit
from xhlo.errors import Error, ParseError
from xhlo.frontend.cursor import Lines

_OPENING = re.compile(r'//.*|"')
_STRING = re.compile(r'"(?:[^"\\\n\v\f]++|\\["nt\\]|\\[0-9A-Fa-f]{2})*+"')


class _Names(dict[str, tuple[SSAValue, ...]]):
    """xDSL would copy all names for each region, in quadratic time. We take back the new ones."""

    def copy(self) -> Self:
        return self


class _PlacingParser(Parser):
    """Gives each op its place in the text."""

    def __init__(self, text: str, lines: Lines) -> None:
        super().__init__(context(), text, lines.filename)
        self.lines = lines
        self.ssa_values = _Names()
        self.depth = -1  # The module is no computation.
        self.is_in_location = False

    def parse_operation(self) -> Operation:
        place = self.lines.place(self.pos)
        check_limit("the nesting of computations", self.depth, MAX_NESTING, place)
        self.depth += 1
        op = super().parse_operation()
        self.depth -= 1
        if isinstance(op.location, UnknownLoc):
            name = op.results[0].name_hint if op.results else None
            op.location = location_at(replace(place, instruction=name or op.name))
        return op

    def parse_optional_location(self) -> LocationAttr | None:
        self.is_in_location = True
        location = super().parse_optional_location()
        self.is_in_location = False
        return location

    def parse_optional_str_literal(self) -> str | None:
        """xDSL prints a file's name as bytes unless it is ASCII, and would not read those back."""
        if self.is_in_location and (name := self.parse_optional_bytes_literal()) is not None:
            return name.decode(errors="surrogateescape")
        return super().parse_optional_str_literal()

    def parse_optional_region(
        self, arguments: Sequence[Parser.Argument] | None = None
    ) -> Region | None:
        outer = len(self.ssa_values)
        region = super().parse_optional_region(arguments)
        while len(self.ssa_values) > outer:
            self.ssa_values.popitem()
        return region


def _check_strings(text: str, lines: Lines) -> None:
    """xDSL's lexer takes exponential time to give up on a malformed string."""
    end = 0
    while found := _OPENING.search(text, end):
        start, end = found.span()
        if found[0] != '"':
            continue
        # A string may be a huge constant, and `find` is far faster than a pattern.
        end = text.find('"', end) + 1
        if not end or any(text.find(odd, start, end) >= 0 for odd in "\\\n\v\f"):
            if not (string := _STRING.match(text, start)):
                message = "this string has no end, or a malformed escape"
                raise ParseError(message, lines.place(start))
            end = string.end()


def parse(text: str, filename: str) -> ModuleOp:
    verify(module := _read(text, filename))
    return module


def _read(text: str, filename: str) -> ModuleOp:
    lines, parser = Lines(text, filename), None
    _check_strings(text, lines)
    try:
        parser = _PlacingParser(text, lines)
        return parser.parse_module()
    except Error:
        raise
    except XdslParseError as error:
        raise ParseError(error.msg, lines.place(error.span.start)) from None
    except Exception as error:
        # xDSL builds attributes and ops as it reads, and lets whatever they raise escape.
        message = "this nests too deeply" if isinstance(error, RecursionError) else str(error)
        place = lines.place(parser.pos if parser else 0)
        raise ParseError(message or "this is malformed", place) from None
