"""A position in HLO text, which regular expressions move forward."""

import re

from xhlo.frontend.cursor import Cursor

NAME = r"[A-Za-z_][\w.-]*+"
STRING = r'"(?:[^"\\]++|\\.)*+"'


def token(pattern: str) -> re.Pattern[str]:
    """A pattern that also takes the white space after it."""
    return re.compile(rf"(?:{pattern})\s*+", re.ASCII | re.DOTALL)


_NAME = token(rf"%?({NAME})")
_STRING = token(f"({STRING})")
_INTEGER = token(r"(-?\d{1,19})(?![\w.])")
_INTEGERS = token(r"\{(\d{1,18}+(?:,\d{1,18}+)*+)?\}")
_BOOLEAN = token(r"(?i:(true|false))\b")
_NUMBER = token(r"([-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|inf|nan))")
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


class Scanner(Cursor):
    """Comments are blanked out, so that offsets stay true."""

    BLANKS = token("")

    def __init__(self, text: str, filename: str) -> None:
        has_comments = "#" in text or ("/" in text and ("/*" in text or "//" in text))
        super().__init__(_COMMENT.sub(_blank_out, text) if has_comments else text, filename)

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """The pattern is a `token`, and so takes the blanks after it in the same step."""
        if found := pattern.match(self.text, self.offset):
            self.offset = found.end()
        return found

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
        start, quoted = self.offset, self.read(_STRING, "a string")[1][1:-1]
        if "\\" not in quoted:
            return quoted
        try:
            data = _ESCAPE.sub(_unescape, quoted.encode(errors="surrogateescape"))
        except (KeyError, ValueError):
            self.fail("this string has a malformed escape", at=start)
        return data.decode(errors="surrogateescape")

    def integers(self) -> tuple[int, ...]:
        if plain := self.match(_INTEGERS):
            return tuple(map(int, plain[1].split(","))) if plain[1] else ()
        return self.listed(self.integer)
