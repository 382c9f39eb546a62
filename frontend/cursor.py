"""A position in a text, which a parser moves on by saying what it expects there."""

import re
from bisect import bisect_right
from collections.abc import Callable
from typing import ClassVar, NoReturn, TypeVar

from xhlo.dialects.types.limits import check_limit
from xhlo.errors import Error, ParseError, Place

T = TypeVar("T")

_UPCOMING = re.compile(r"[%@#!^]?[\w$.-]{1,40}|.", re.DOTALL)


class Lines:
    """Turns offsets in a text into lines and columns."""

    def __init__(self, text: str, filename: str) -> None:
        self.filename = filename
        self._starts, start = [0], 0
        while start := text.find("\n", start) + 1:
            self._starts.append(start)

    def place(self, offset: int, instruction: str = "") -> Place:
        line = bisect_right(self._starts, offset)
        return Place(self.filename, line, offset - self._starts[line - 1] + 1, instruction)


class Cursor:
    """`offset` always rests on the start of a token, or on the end of the text."""

    BLANKS: ClassVar[re.Pattern[str]]
    """What may stand between two tokens."""

    def __init__(self, text: str, filename: str) -> None:
        self.text = text
        self.lines = Lines(text, filename)
        self.instruction = ""
        """The name that errors mention."""
        self.advance(0)

    def advance(self, offset: int) -> None:
        blanks = self.BLANKS.match(self.text, offset)
        assert blanks
        self.offset = blanks.end()

    @property
    def at_end(self) -> bool:
        return self.offset == len(self.text)

    def sees(self, start: str | tuple[str, ...]) -> bool:
        return self.text.startswith(start, self.offset)

    def accept(self, token: str) -> bool:
        if found := self.text.startswith(token, self.offset):
            self.advance(self.offset + len(token))
        return found

    def expect(self, *tokens: str) -> None:
        for token in tokens:
            if not self.text.startswith(token, self.offset):
                self.fail_expecting(f"'{token}'")
            self.advance(self.offset + len(token))

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.offset):
            self.advance(found.end())
        return found

    def read(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        return self.match(pattern) or self.fail_expecting(what)

    def separated(self, item: Callable[[], T]) -> list[T]:
        """One item or more, with commas."""
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def listed(self, item: Callable[[], T], brackets: str = "{}") -> tuple[T, ...]:
        """Any number of items between two brackets, with commas."""
        self.expect(brackets[0])
        items = () if self.sees(brackets[1]) else tuple(self.separated(item))
        if not self.accept(brackets[1]):
            self.fail_expecting(f"',' or '{brackets[1]}'")
        return items

    def check_limit(self, what: str, value: int, limit: int, at: int) -> None:
        if value > limit:
            check_limit(what, value, limit, self.lines.place(at))

    def fail(self, message: str, at: int | None = None, kind: type[Error] = ParseError) -> NoReturn:
        offset = self.offset if at is None else at
        if offset == len(self.text):
            offset = len(self.text.rstrip())
        raise kind(message, self.lines.place(offset, self.instruction))

    def fail_expecting(self, what: str) -> NoReturn:
        upcoming = _UPCOMING.match(self.text, self.offset)
        found = repr(upcoming[0]) if upcoming else "the end of the input"
        self.fail(f"expected {what}, found {found}")
