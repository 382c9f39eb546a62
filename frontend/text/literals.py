"""The elements of a constant in HLO text, read and written: `{ {1, 2}, {nan(0x1), -inf} }`."""

import math
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any, cast

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from xhlo.dialects.types.arrays import Dims
from xhlo.dialects.types.elements import F64, Element, Kind, unsigned
from xhlo.errors import ParseError

_WORD = re.compile(r"-?nan\(0x[0-9a-fA-F]+\)|[-+.0-9A-Za-z]+")
_SEPARATORS = str.maketrans("", "", ", \t\n\f\v")
_PIECE = 1 << 20
"""Characters that are read at a time, so that a huge constant is never a list of words."""


def read_literal(text: str, shape: Dims, element: Element) -> NDArray[Any]:
    """The array that `text` spells. Each decimal is rounded once, to the nearest `element`."""
    if not shape:
        return _read_scalar(text, element)
    return _read_array(text, shape, element)


@lru_cache(maxsize=1024)
def _read_scalar(text: str, element: Element) -> NDArray[Any]:
    return _read_array(text, (), element)


def _read_array(text: str, shape: Dims, element: Element) -> NDArray[Any]:
    outline = "".join(_WORD.sub("x", piece).translate(_SEPARATORS) for piece in _pieces(text))
    if not _has_shape(outline, shape, "(xx)" if element.kind is Kind.COMPLEX else "x"):
        raise ParseError(f"the literal does not fit {element}[{','.join(map(str, shape))}]")
    read = _floats if element.kind in Kind.INEXACT else _integers
    parts = [read(_WORD.findall(piece), element.part) for piece in _pieces(text)]
    return np.concatenate(parts).view(element.dtype).reshape(shape)


def _pieces(text: str) -> Iterator[str]:
    start = 0
    while (end := text.find(",", start + _PIECE)) >= 0:
        yield text[start:end]
        start = end
    yield text[start:]


def _has_shape(outline: str, shape: Dims, expected: str) -> bool:
    if 0 in shape:
        return not outline.strip("{}")
    if math.prod(shape) > len(outline):
        return False
    for size in reversed(shape):
        expected = f"{{{expected * size}}}"
    return outline == expected


def _integers(words: Sequence[str], element: Element) -> NDArray[Any]:
    low, high = element.limits
    named = {"false": "0", "true": "1"} if element.kind is Kind.BOOL else {}

    def integer(word: str) -> int:
        try:
            value = int(named.get(word, word))
        except ValueError:
            raise ParseError(f"{word} is not a value of type {element}") from None
        if not low <= value <= high:
            raise ParseError(f"{word} is out of range for {element}")
        return value

    return np.array([integer(word) for word in words], element.dtype)


def _format(element: Element) -> Any:
    return cast(Any, ml_dtypes).finfo(element.dtype)


def _floats(words: Sequence[str], element: Element) -> NDArray[Any]:
    def double(word: str) -> float:
        try:
            return float(word.partition("(")[0])
        except ValueError:
            raise ParseError(f"{word} is not a value of type {element}") from None

    doubles = np.array([double(word) for word in words], np.float64)
    info = _format(element)
    with np.errstate(all="ignore"):
        rounded = doubles if element is F64 else _round(doubles, words, info.nmant, info.minexp)
        values = rounded.astype(element.dtype)
        special = np.flatnonzero(~np.isfinite(rounded) | (values != rounded)).tolist()
    for k in special:
        kind = "nan" if math.isnan(doubles[k]) else "inf"
        if kind not in words[k].lower() or kind not in str(float(values[k])):
            raise ParseError(f"{words[k]} is out of range for {element}")
        if payload := words[k].partition("(")[2]:
            _set_payload(values[k : k + 1], int(payload[:-1], 16), element)
    return values


def _round(doubles: NDArray[Any], words: Sequence[str], digits: int, least: int) -> NDArray[Any]:
    """Rounds to `digits` bits after the point, with exponents from `least` up."""
    last_bit = np.maximum(np.frexp(doubles)[1] - 1, least) - digits
    scaled = np.ldexp(doubles, -last_bit)
    # A tie may be only the work of the first rounding, to a double; the decimal then decides.
    for k in np.flatnonzero(scaled % 1 == 0.5).tolist():
        scaled[k] += int(Decimal(words[k]).compare(Decimal.from_float(doubles[k]))) / 4
    return np.ldexp(np.rint(scaled), last_bit)


def _payload_mask(element: Element) -> int:
    """Zero in formats that lack infinities: those have one NaN for each sign at most."""
    has_infinity = np.isinf(np.array(np.inf).astype(element.dtype))
    return (1 << _format(element).nmant) - 1 if has_infinity else 0


def _set_payload(nan: NDArray[Any], payload: int, element: Element) -> None:
    mask = _payload_mask(element)
    if not 0 < payload <= mask:
        raise ParseError(f"a NaN of type {element} cannot have the payload {payload:#x}")
    bits = nan.view(unsigned(element.bits).dtype)
    bits[0] = int(bits[0]) & ~mask | payload


def write_literal(array: NDArray[Any], element: Element) -> str:
    """Text that reads back as the same bits."""
    if array.size == 0:
        return _write_empty(array.shape)
    parts = np.ascontiguousarray(array).reshape(-1).view(element.part.dtype)
    if element.kind in Kind.INEXACT:
        words = _write_floats(parts, element.part)
    else:
        words = [str(value).lower() for value in parts.tolist()]
    if element.kind is Kind.COMPLEX:
        words = [f"({real}, {imag})" for real, imag in zip(words[::2], words[1::2], strict=True)]
    for size in reversed(array.shape):
        words = [f"{{{', '.join(words[k : k + size])}}}" for k in range(0, len(words), size)]
    return words[0]


def _write_empty(shape: Dims) -> str:
    return f"{{{', '.join([_write_empty(shape[1:])] * shape[0])}}}" if shape[0] else "{}"


def _write_floats(values: NDArray[Any], element: Element) -> list[str]:
    with np.errstate(invalid="ignore"):
        doubles = values.astype(np.float64)
    words = [repr(value) if element is F64 else f"{value:.9g}" for value in doubles.tolist()]
    words = ["-0.0" if word == "-0" else word for word in words]  # XLA reads -0 as an integer.
    mask = _payload_mask(element)
    for k in np.flatnonzero(np.isnan(doubles)).tolist():
        bits = int.from_bytes(values[k].tobytes(), "little")
        sign = "-" if np.signbit(doubles[k]) else ""
        is_plain = bits & mask == (mask + 1) // 2
        words[k] = f"{sign}nan" if is_plain else f"{sign}nan({bits & mask:#x})"
    return words
