"""Long lists of decimal numbers, which NumPy reads a piece at a time."""

import re
import string
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from xhlo.dialects.types.blobs import PIECE

_SHORT = 256
"""Characters. Python reads so few in less time than NumPy takes to start."""

_NUMERAL = f"{string.digits}{string.ascii_letters}+-."
_MARKS = dict.fromkeys(_NUMERAL, "x") | dict.fromkeys(" \t\n", " ") | {c: c for c in ",()[]{}"}
_OUTLINES = "".join(_MARKS.get(chr(code), "?") for code in range(256)).encode()
_SPACES = bytes.maketrans(b"\t\n,()[]{}", b" " * 9)


class Piece:
    """Some of a literal's text, in which each match of `word` is a number."""

    def __init__(self, text: str, word: re.Pattern[str]) -> None:
        self.text, self._word = text, word
        has_payload = "(" in text and "nan(" in text
        self._data = b"" if len(text) < _SHORT or has_payload else text.encode(errors="replace")
        """What NumPy is to read, if anything."""

    @cached_property
    def words(self) -> list[str]:
        return self._word.findall(self.text)

    def outline(self, ignored: bytes = b"") -> bytes:
        """The text without its blanks, and with an `x` for each number: `[x,x]`."""
        if not (marks := self._data.translate(_OUTLINES)) or b"?" in marks:
            marks = "".join(self._word.sub("x", self.text).split()).encode(errors="replace")
            return marks.translate(None, ignored)
        codes = np.frombuffer(marks, np.uint8).copy()
        is_numeral = codes == ord("x")
        codes[1:] -= (is_numeral[1:] & is_numeral[:-1]).view(np.uint8) * (ord("x") - ord(" "))
        return codes.tobytes().translate(None, b" " + ignored)

    def doubles(self) -> NDArray[np.float64] | None:
        """Each word as `float` gives it. None if the caller has to look at the words itself."""
        if not (line := self._data.translate(_SPACES).decode().strip()):
            return None
        try:
            return np.loadtxt([line], comments=None, ndmin=1)
        except ValueError:
            return None

    def integers(self, low: int, high: int) -> NDArray[np.int64] | None:
        """Likewise, for words that are integers from `low` to `high`. Those of a bit have names."""
        line = self._data.translate(_SPACES)
        if (low, high) == (0, 1) and b"e" in line and {*line.split()} <= {b"true", b"false"}:
            initials = np.frombuffer(line.translate(None, b" rueals"), np.uint8)
            return (initials == ord("t")).astype(np.int64)
        if line.translate(None, b" -0123456789") or (found := self.doubles()) is None:
            return None
        is_exact = max(low, 1 - 2**53) <= found.min() and found.max() <= min(high, 2**53 - 1)
        return found.astype(np.int64) if is_exact else None


def pieces(text: str, start: int, stop: int, word: re.Pattern[str]) -> Iterator[Piece]:
    """`text[start:stop]`, cut at commas."""
    while (end := text.find(",", start + PIECE, stop)) >= 0:
        yield Piece(text[start:end], word)
        start = end
    yield Piece(text[start:stop], word)
