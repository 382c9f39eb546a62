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
from xhlo.dialects.types.elements import BY_NAME, F32, F64, PRED, Element, Kind

_POWERS_OF_TWO = BY_NAME["f8e8m0fnu"]
_WORD = re.compile(r"[^\s,()[\]]+")


@dataclass(frozen=True)
class Dense:
    type: Attribute
    values: NDArray[Any] | None
    """Flat. One element stands for all. None if the printer left them out."""


def from_text(text: str, shape: Dims, element: Element) -> NDArray[Any]:
    """Reads nested lists, one repeated element, or a string of hexadecimal bytes."""
    if text.startswith('"0x') and text.endswith('"'):
        return from_bytes(bytes.fromhex(text[3:-1]), shape, element)
    words = _WORD.findall(text)
    if words or 0 not in shape:
        outline = "(_,_)" if element.kind is Kind.COMPLEX else "_"
        found = "".join(_WORD.sub("_", text).split())
        if found != outline and not _is_nested_as(found, outline, shape):
            raise ValueError("the elements are not arranged in that shape")
    return numbers(words, element.part).view(element.dtype)


def _is_nested_as(found: str, outline: str, shape: Dims) -> bool:
    for size in reversed(shape):
        if size * len(outline) > len(found):
            return False
        outline = f"[{','.join([outline] * size)}]"
    return found == outline


def from_bytes(data: bytes, shape: Dims, element: Element) -> NDArray[Any]:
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
    # MLIR's integers have no sign, so an i8 may be written as 255.
    least = element.limits[0] if element.kind is Kind.SIGNED else 0
    if not least <= value < 1 << element.bits:
        raise ValueError(f"{word[:40]} is out of range")
    return value % (1 << element.bits)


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
