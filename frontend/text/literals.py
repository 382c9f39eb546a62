"""The elements of a constant in HLO text, read and written: `{ {1, 2}, {nan(0x1), -inf} }`."""

import math
import re
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xhlo.dialects.types.arrays import Dims
from xhlo.dialects.types.blobs import joined
from xhlo.dialects.types.elements import F32, F64, Element, Kind, unsigned
from xhlo.errors import ParseError
from xhlo.frontend.numerals import Piece, pieces

_WORD = re.compile(r"-?nan\(0x[0-9a-fA-F]+\)|[-+.0-9A-Za-z]+")


def read_literal(
    text: str, shape: Dims, element: Element, span: slice = slice(None)
) -> NDArray[Any]:
    """The array that `text[span]` spells. Each decimal is rounded once, to the nearest element."""
    if not shape:
        return _read_scalar(text[span], element)
    return _read_array(text, *span.indices(len(text))[:2], shape, element)


@lru_cache(maxsize=1024)
def _read_scalar(text: str, element: Element) -> NDArray[Any]:
    return _read_array(text, 0, len(text), (), element)


def _read_array(text: str, start: int, stop: int, shape: Dims, element: Element) -> NDArray[Any]:
    outline = b"".join(piece.outline(b",") for piece in pieces(text, start, stop, _WORD))
    if not _has_shape(outline, shape, b"(xx)" if element.kind is Kind.COMPLEX else b"x"):
        raise ParseError(f"the literal does not fit {element}[{','.join(map(str, shape))}]")
    read = _floats if element.kind in Kind.INEXACT else _integers
    parts = (read(piece, element.part) for piece in pieces(text, start, stop, _WORD))
    data = joined(parts, math.prod(shape) * element.size)
    return np.frombuffer(data, element.dtype).reshape(shape)


def _has_shape(outline: bytes, shape: Dims, expected: bytes) -> bool:
    if 0 in shape:
        return not outline.strip(b"{}")
    if math.prod(shape) > len(outline):
        return False
    for size in reversed(shape):
        expected = b"{%b}" % (expected * size)
    return outline == expected


def _integers(piece: Piece, element: Element) -> NDArray[Any]:
    low, high = element.limits
    if (plain := piece.integers(low, high)) is not None:
        return plain.astype(element.dtype)
    named = {"false": "0", "true": "1"} if element.kind is Kind.BOOL else {}

    def integer(word: str) -> int:
        try:
            value = int(named.get(word, word))
        except ValueError:
            raise ParseError(f"{word} is not a value of type {element}") from None
        if not low <= value <= high:
            raise ParseError(f"{word} is out of range for {element}")
        return value

    return np.array([integer(word) for word in piece.words], element.dtype)


def _floats(piece: Piece, element: Element) -> NDArray[Any]:
    def double(word: str) -> float:
        try:
            return float(word.partition("(")[0])
        except ValueError:
            raise ParseError(f"{word} is not a value of type {element}") from None

    if (doubles := piece.doubles()) is None:
        doubles = np.array([double(word) for word in piece.words], np.float64)
    info = element.floats
    with np.errstate(all="ignore"):
        if element is F32 and _is_plainly_rounded(doubles, values := doubles.astype(np.float32)):
            return values
        rounded = doubles if element is F64 else _round(doubles, piece, info.nmant, info.minexp)
        values = rounded.astype(element.dtype)
        special = np.flatnonzero((values != rounded) | np.isinf(rounded))
        # The infinities of a mask are many, and need no look one by one.
        if not len(special) or (
            len(special) == piece.text.count("inf") and np.array_equal(values, rounded)
        ):
            return values
    words = piece.words
    for k in special.tolist():
        kind = "nan" if math.isnan(doubles[k]) else "inf"
        if kind not in words[k].lower() or kind not in str(float(values[k])):
            raise ParseError(f"{words[k]} is out of range for {element}")
        if payload := words[k].partition("(")[2]:
            _set_payload(values[k : k + 1], int(payload[:-1], 16), element)
    return values


def _is_plainly_rounded(doubles: NDArray[Any], singles: NDArray[Any]) -> bool:
    """Whether all are finite, and none was a tie. A tie is inexact, and ends in 28 zero bits."""
    is_short = doubles.view(np.uint64) << 36 == 0
    return bool(np.isfinite(singles).all() and not (is_short & (singles != doubles)).any())


def _round(doubles: NDArray[Any], piece: Piece, digits: int, least: int) -> NDArray[Any]:
    """Rounds to `digits` bits after the point, with exponents from `least` up."""
    last_bit = np.maximum(np.frexp(doubles)[1] - 1, least) - digits
    scaled = np.ldexp(doubles, -last_bit)
    nearest = np.rint(scaled)
    # A tie may be only the work of the first rounding, to a double; the decimal then decides.
    for k in np.flatnonzero(abs(scaled - nearest) == 0.5).tolist():
        from decimal import Decimal

        side = Decimal(piece.words[k]).compare(Decimal.from_float(doubles[k]))
        nearest[k] = np.rint(scaled[k] + int(side) / 4)
    return np.ldexp(nearest, last_bit)


def _payload_mask(element: Element) -> int:
    """Zero in formats that lack infinities: those have one NaN for each sign at most."""
    has_infinity = np.isinf(np.array(np.inf).astype(element.dtype))
    return (1 << element.floats.nmant) - 1 if has_infinity else 0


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
    return nested(words, element, array.shape, "{}")


def nested(words: list[str], element: Element, shape: Dims, brackets: str) -> str:
    """Row-major numbers as lists of lists. A complex element has two."""
    if element.kind is Kind.COMPLEX:
        words = [f"({real}, {imag})" for real, imag in zip(words[::2], words[1::2], strict=True)]
    for size in reversed(shape):
        rows = (", ".join(words[k : k + size]) for k in range(0, len(words), size))
        words = [row.join(brackets) for row in rows]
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
