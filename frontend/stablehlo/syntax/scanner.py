"""A cursor over MLIR text. The parser says what it expects, so there is no list of tokens."""

import re

from xhlo.frontend.cursor import Cursor

STRING = r'"(?:[^"\\\n]++|\\.)*+"'
WORD = re.compile(r"[A-Za-z_][\w$.]*")

_STRING = re.compile(STRING)
_ESCAPE = re.compile(rb"\\([0-9a-fA-F]{2}|.)")
_COUNT = re.compile(r"[0-9]{1,18}\b")
_BRACKET = re.compile(rf"{STRING}|->|[][<>(){{}}]")


def quoted(text: str) -> str:
    data = text.encode(errors="surrogateescape")
    plain = (chr(b) if 32 <= b < 127 and chr(b) not in '"\\' else f"\\{b:02X}" for b in data)
    return f'"{"".join(plain)}"'


def unquote(literal: str) -> str:
    """The text of a string literal."""
    if "\\" not in literal:
        return literal[1:-1]

    def unescape(match: re.Match[bytes]) -> bytes:
        code = match[1]
        return bytes([int(code, 16)]) if code[1:] else {b"n": b"\n", b"t": b"\t"}.get(code, code)

    data = _ESCAPE.sub(unescape, literal[1:-1].encode(errors="surrogateescape"))
    return data.decode(errors="surrogateescape")


class Scanner(Cursor):
    BLANKS = re.compile(r"\s*+(?://.*\s*+)*+")

    def count(self) -> int:
        return int(self.read(_COUNT, "a whole number")[0])

    def string(self) -> str:
        return unquote(self.read(_STRING, "a string that ends on its line")[0])

    def name(self) -> str:
        """A word, bare or in quotes."""
        return self.string() if self.sees('"') else self.read(WORD, "a name")[0]

    def bracketed_text(self) -> str:
        """Everything from the bracket at the cursor to its partner, unread."""
        return self.text[self.offset : self.skip_brackets()]

    def skip_brackets(self) -> int:
        """Moves on past the partner of the bracket at the cursor, and gives its end."""
        depth = 0
        for match in _BRACKET.finditer(self.text, self.offset):
            bracket = self.text[match.start()]
            depth += (bracket in "[<({") - (bracket in "]>)}")
            if depth == 0:
                self.advance(match.end())
                return match.end()
        self.fail("this bracket is never closed")
