"""The elements of `dense<...>`, bit for bit. A text that does not fit raises ValueError."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Attribute

from xhlo.dialects.types.arrays import Dims
from xhlo.dialects.types.blobs import Bytes, from_hex, joined
from xhlo.dialects.types.elements import BY_NAME, F32, F64, PRED, Element, Kind
from xhlo.frontend.numerals import Piece, pieces

_POWERS_OF_TWO = BY_NAME["f8e8m0fnu"]
_WORD = re.compile(r"[^\s,()[\]]+")


@dataclass(frozen=True)
class Dense:
    type: Attribute
    values: NDArray[Any] | None
    """Flat. One element stands for all. None if the printer left them out."""


def from_text(text: str, start: int, stop: int, shape: Dims, element: Element) -> NDArray[Any]:
    """Reads nested lists, one repeated element, or a string of hexadecimal bytes."""
    if text.startswith('"0x', start, stop) and text.endswith('"', start, stop):
        return from_bytes(from_hex(text, start + 3, stop - 1), shape, element)
    found = b"".join(piece.outline() for piece in pieces(text, start, stop, _WORD))
    if (count := found.count(b"x")) or 0 not in shape:
        outline = b"(x,x)" if element.kind is Kind.COMPLEX else b"x"
        if found != outline and not _is_nested_as(found, outline, shape):
            raise ValueError("the elements are not arranged in that shape")
    parts = (_read(piece, element.part) for piece in pieces(text, start, stop, _WORD))
    return np.frombuffer(joined(parts, count * element.part.size), element.dtype)


def _read(piece: Piece, element: Element) -> NDArray[Any]:
    if element.kind is Kind.FLOAT:
        if (doubles := piece.doubles()) is not None:
            return _round(doubles, element)
    elif (integers := piece.integers(*_limits(element))) is not None:
        return integers.astype(f"u{element.size}") & ((1 << element.bits) - 1)
    return numbers(piece.words, element)


def _is_nested_as(found: bytes, outline: bytes, shape: Dims) -> bool:
    for size in reversed(shape):
        if size * len(outline) > len(found):
            return False
        outline = b"[%b]" % ((outline + b",") * size)[:-1]
    return found == outline


def from_bytes(data: Bytes, shape: Dims, element: Element) -> NDArray[Any]:
    count = math.prod(shape)
    raw = np.frombuffer(data, np.uint8)
    if element is PRED:
        # MLIR used to pack booleans, and now gives each a byte.
        is_packed = len(data) == (count + 7) // 8
        raw = np.unpackbits(raw, count=count, bitorder="little") if is_packed else raw != 0
    elif element.bits < 8:
        raw = raw & np.uint8((1 << element.bits) - 1)
    if len(raw) not in (element.size, count * element.size):
        raise ValueError(f"it has {len(data)} bytes, not {count * element.size}")
    return raw.view(element.dtype)


def numbers(words: Sequence[str], element: Element) -> NDArray[Any]:
    """Real numbers of one type. A float in hexadecimal is its bits."""
    storage = np.dtype(f"u{element.size}")
    if element.kind is not Kind.FLOAT:
        return np.array([_bits(word, element) for word in words], storage).view(element.dtype)
    patterns = {k: _bits(word, element) for k, word in enumerate(words) if word.startswith("0x")}
    decimals = [1.0 if k in patterns else _decimal(word) for k, word in enumerate(words)]
    values = _round(np.array(decimals, np.float64), element)
    if patterns:
        values.view(storage)[list(patterns)] = np.array(list(patterns.values()), storage)
    return values


def _decimal(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        raise ValueError(f"{word[:40]} is not a number") from None


def _bits(word: str, element: Element) -> int:
    if element is PRED and word in ("false", "true"):
        return word == "true"
    try:
        value = int(word, 16 if "0x" in word else 10)
    except ValueError:
        raise ValueError(f"{word[:40]} is not an integer") from None
    low, high = _limits(element)
    if not low <= value <= high:
        raise ValueError(f"{word[:40]} is out of range")
    return value % (1 << element.bits)


def _limits(element: Element) -> tuple[int, int]:
    """MLIR's integers have no sign, so an i8 may be written as 255."""
    return element.limits[0] if element.kind is Kind.SIGNED else 0, (1 << element.bits) - 1


def _round(values: NDArray[np.float64], element: Element) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        if element in (F32, F64):
            return values.astype(element.dtype)
        if element is _POWERS_OF_TWO:  # It has no zero, so small numbers round up.
            values = np.where(values >= 0, np.maximum(values, 2.0**-127), values)
        # ml_dtypes narrows by way of f32. Rounding to odd on the way avoids a double rounding.
        single = values.astype(np.float32)
        truncated = single.view(np.uint32) - (abs(single) > abs(values))
        odd = (truncated | (single != values)).astype(np.uint32)
        return odd.view(np.float32).astype(element.dtype)
