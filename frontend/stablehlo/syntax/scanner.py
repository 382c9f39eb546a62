"""A cursor over MLIR text. The parser says what it expects, so there is no list of tokens."""

import re
from collections.abc import Callable
from typing import NoReturn, TypeVar

from xhlo.dialects.types.limits import check_limit
from xhlo.errors import Error, ParseError
from xhlo.frontend.lines import Lines

T = TypeVar("T")

STRING = r'"(?:[^"\\\n]++|\\.)*+"'
WORD = re.compile(r"[A-Za-z_][\w$.]*")

_BLANKS = re.compile(r"(?:\s+|//.*)*+")
_STRING = re.compile(STRING)
_ESCAPE = re.compile(rb"\\([0-9a-fA-F]{2}|.)")
_COUNT = re.compile(r"[0-9]{1,18}\b")
_BRACKET = re.compile(rf"{STRING}|->|[][<>(){{}}]")
_UPCOMING = re.compile(r"[%@#!^]?[\w$.]{1,40}|.")


def unquote(literal: str) -> str:
    """The text of a string literal."""
    if "\\" not in literal:
        return literal[1:-1]

    def unescape(match: re.Match[bytes]) -> bytes:
        code = match[1]
        return bytes([int(code, 16)]) if code[1:] else {b"n": b"\n", b"t": b"\t"}.get(code, code)

    data = _ESCAPE.sub(unescape, literal[1:-1].encode(errors="surrogateescape"))
    return data.decode(errors="surrogateescape")


class Scanner:
    """`offset` always rests on the start of a token, or on the end of the text."""

    def __init__(self, text: str, filename: str) -> None:
        self.text = text
        self.lines = Lines(text, filename)
        self.advance(0)

    def advance(self, offset: int) -> None:
        blanks = _BLANKS.match(self.text, offset)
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

    def expect(self, token: str) -> None:
        if not self.accept(token):
            self.fail_expecting(f"'{token}'")

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self.text, self.offset):
            self.advance(match.end())
        return match

    def take(self, pattern: re.Pattern[str], what: str) -> str:
        return (self.match(pattern) or self.fail_expecting(what))[0]

    def count(self) -> int:
        return int(self.take(_COUNT, "a whole number"))

    def string(self) -> str:
        return unquote(self.take(_STRING, "a string that ends on its line"))

    def name(self) -> str:
        """A word, bare or in quotes."""
        return self.string() if self.sees('"') else self.take(WORD, "a name")

    def separated(self, item: Callable[[], T]) -> list[T]:
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def enclosed(self, brackets: str, item: Callable[[], T]) -> list[T]:
        """A list, perhaps empty, between two brackets such as `()`."""
        self.expect(brackets[0])
        items = [] if self.sees(brackets[1]) else self.separated(item)
        self.expect(brackets[1])
        return items

    def bracketed_text(self) -> str:
        """Everything from the bracket at the cursor to its partner, unread."""
        start, depth = self.offset, 0
        for match in _BRACKET.finditer(self.text, start):
            depth += (match[0] in "[<({") - (match[0] in "]>)}")
            if depth == 0:
                self.advance(match.end())
                return self.text[start : match.end()]
        self.fail("this bracket is never closed")

    def check_limit(self, what: str, value: int, limit: int, offset: int) -> None:
        check_limit(what, value, limit, self.lines.place(offset))

    def fail(
        self, message: str, offset: int | None = None, error: type[Error] = ParseError
    ) -> NoReturn:
        raise error(message, self.lines.place(self.offset if offset is None else offset))

    def fail_expecting(self, what: str) -> NoReturn:
        upcoming = _UPCOMING.match(self.text, self.offset)
        found = f"'{upcoming[0]}'" if upcoming else "the end of the input"
        self.fail(f"expected {what}, found {found}")
