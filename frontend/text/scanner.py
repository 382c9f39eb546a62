"""A position in HLO text, which regular expressions move forward."""

import re
from collections.abc import Callable
from typing import NoReturn, TypeVar

from xhlo.errors import Error, ParseError
from xhlo.frontend.lines import Lines

T = TypeVar("T")

NAME = r"[A-Za-z_][\w.-]*+"
STRING = r'"(?:[^"\\]++|\\.)*+"'


def token(pattern: str) -> re.Pattern[str]:
    """A pattern that also takes the white space after it."""
    return re.compile(rf"(?:{pattern})\s*+", re.ASCII | re.DOTALL)


_SPACE = token("")
_NAME = token(rf"%?({NAME})")
_STRING = token(f"({STRING})")
_INTEGER = token(r"(-?\d{1,19})(?![\w.])")
_BOOLEAN = token(r"(?i:(true|false))\b")
_NUMBER = token(r"([-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|inf|nan))")
_NEXT = re.compile(r"[\w%.-]{1,40}|.", re.DOTALL)
_COMMENT = re.compile(
    rf"{STRING}?|(//[^\n]*|/\*.*?(?:\*/|\Z))|(?<![^\n])([ \t]*#[^\n]*)", re.DOTALL
)


_ESCAPE = re.compile(rb"\\(?:([0-7]{1,3})|x([0-9a-fA-F]{1,2})|(.))", re.DOTALL)
_ESCAPED = dict(zip(b"abfnrtv\\'\"?", b"\a\b\f\n\r\t\v\\'\"?", strict=True))


def _unescape(found: re.Match[bytes]) -> bytes:
    octal, hexadecimal, letter = found.groups()
    return bytes([_ESCAPED[letter[0]] if letter else int(octal or hexadecimal, 8 if octal else 16)])


def _blank_out(found: re.Match[str]) -> str:
    if found.lastindex is None:
        return found[0]
    return "\n".join(" " * len(line) for line in found[0].split("\n"))


class Scanner:
    """Always rests on the start of a token. Comments are blanked out, so offsets stay true."""

    def __init__(self, text: str, filename: str) -> None:
        has_comments = "/*" in text or "//" in text or "#" in text
        self.text = _COMMENT.sub(_blank_out, text) if has_comments else text
        self.lines = Lines(text, filename)
        self.position = 0
        self.instruction = ""
        """The name that errors mention."""
        self.match(_SPACE)

    def fail(self, message: str, kind: type[Error] = ParseError, at: int | None = None) -> NoReturn:
        position = self.position if at is None else at
        if position == len(self.text):
            position = len(self.text.rstrip())
        raise kind(message, self.lines.place(position, self.instruction))

    def expected(self, what: str) -> NoReturn:
        found = _NEXT.match(self.text, self.position)
        self.fail(f"expected {what}, found {repr(found[0]) if found else 'the end of the input'}")

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.position):
            self.position = found.end()
        return found

    def read(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        return self.match(pattern) or self.expected(what)

    def sees(self, symbol: str) -> bool:
        return self.text.startswith(symbol, self.position)

    def accept(self, symbol: str) -> bool:
        if found := self.text.startswith(symbol, self.position):
            self.position += len(symbol)
            self.match(_SPACE)
        return found

    def expect(self, symbol: str) -> None:
        if not self.accept(symbol):
            self.expected(f"'{symbol}'")

    def name(self, what: str = "a name") -> str:
        return self.read(_NAME, what)[1]

    def integer(self) -> int:
        return int(self.read(_INTEGER, "an integer")[1])

    def boolean(self) -> bool:
        return self.read(_BOOLEAN, "true or false")[1].lower() == "true"

    def number(self) -> float:
        return float(self.read(_NUMBER, "a number")[1])

    def string(self) -> str:
        """A quoted string with C's escapes, which stand for bytes."""
        start, quoted = self.position, self.read(_STRING, "a string")[1][1:-1]
        if "\\" not in quoted:
            return quoted
        try:
            data = _ESCAPE.sub(_unescape, quoted.encode(errors="surrogateescape"))
        except (KeyError, ValueError):
            self.fail("this string has a malformed escape", at=start)
        return data.decode(errors="surrogateescape")

    def listed(self, item: Callable[[], T], brackets: str = "{}") -> tuple[T, ...]:
        """Items between brackets, with commas."""
        self.expect(brackets[0])
        items: list[T] = []
        while not self.accept(brackets[1]):
            if items and not self.accept(","):
                self.expected(f"',' or '{brackets[1]}'")
            items.append(item())
        return tuple(items)

    def integers(self) -> tuple[int, ...]:
        return self.listed(self.integer)
