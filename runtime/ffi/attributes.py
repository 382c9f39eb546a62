"""From the `backend_config` of a custom call, a dictionary of MLIR's, to a handler's attributes."""

import ctypes
import re
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xhlo.dialects.types.elements import BY_DTYPE, BY_NAME
from xhlo.errors import UnsupportedError
from xhlo.runtime.ffi import api
from xhlo.runtime.ffi.api import AttributeKind
from xhlo.runtime.language.layouts import Address, Int32, items

Value: TypeAlias = "bytes | NDArray[Any] | dict[bytes, Value]"

_STRING = r'"(?:[^"\\]|\\.)*+"'
_TOKEN = re.compile(rf"{_STRING}|array<[^>]*>|dense<[^>]*>|tensor<[^>]*>|[\w.$+-]+|\S")
_ESCAPE = re.compile(rb"\\([0-9a-fA-F]{2}|.)")
_WORD = re.compile(r"[\w.+-]+")


def parse(config: str) -> dict[bytes, Value]:
    """`{eps = 0.5 : f32, axes = array<i64: 0, 1>, mode = "a"}` has two arrays, and bytes."""
    tokens = [*reversed(_TOKEN.findall(config or "{}"))]
    try:
        if isinstance(found := _value(tokens), dict) and not tokens:
            return found
    except (LookupError, ValueError, OverflowError):
        pass
    raise UnsupportedError(f"a handler cannot be given the attributes {config[:200]}")


def _value(tokens: list[str]) -> Value:
    """Takes its tokens from the end of the list."""
    token = tokens.pop()
    if token == "{":
        return dict(_entries(tokens))
    if token.startswith('"'):
        return _string(token)
    if token.startswith("array<"):
        type, *words = _WORD.findall(token.removeprefix("array"))
        return _numbers(words, type)
    type = "i1" if token in ("true", "false") else "f64" if "." in token else "i64"
    if tokens[-1] == ":":
        _, type = tokens.pop(), tokens.pop()
    if not token.startswith("dense<"):
        return _numbers([token], type).reshape(())
    *sizes, type = type.removeprefix("tensor<").removesuffix(">").split("x")
    if token.startswith('dense<"0x'):
        data = np.frombuffer(bytes.fromhex(token[len('dense<"0x') : -2]), _dtype(type))
    else:
        data = _numbers(_WORD.findall(token.removeprefix("dense")), type)
    return np.resize(data, int(np.prod(list(map(int, sizes)))))


def _entries(tokens: list[str]) -> Iterator[tuple[bytes, Value]]:
    while (name := tokens.pop()) != "}":
        if name != ",":
            if tokens.pop() != "=":
                raise ValueError(name)
            yield _string(name) if name.startswith('"') else name.encode(), _value(tokens)


def _string(token: str) -> bytes:
    def byte(found: re.Match[bytes]) -> bytes:
        named = {b"n": b"\n", b"t": b"\t"}.get(found[1], found[1])
        return bytes.fromhex(named.decode()) if len(named) == 2 else named

    return _ESCAPE.sub(byte, token[1:-1].encode(errors="surrogateescape"))


def _dtype(type: str) -> np.dtype[Any]:
    return BY_NAME["pred" if type == "i1" else re.sub("^ui", "u", re.sub("^i", "s", type))].dtype


def _numbers(words: list[str], type: str) -> NDArray[Any]:
    dtype = _dtype(type)

    def number(word: str) -> Any:
        if word.startswith("0x"):  # The bits of a NaN or an infinity.
            return np.array(int(word, 16), f"u{dtype.itemsize}").view(dtype)
        return word == "true" if type == "i1" else int(word) if "i" in type else float(word)

    return np.array(list(map(number, words)), dtype)


def laid_out(entries: dict[bytes, Value], kept: list[object]) -> api.Attributes:
    """What they point to is added to `kept`."""

    def place(value: Value) -> tuple[AttributeKind, int]:
        if isinstance(value, dict):
            kind, struct = AttributeKind.DICTIONARY, laid_out(value, kept)
        elif isinstance(value, bytes):
            kind = AttributeKind.STRING
            struct = api.Text(ctypes.cast(value, ctypes.c_void_p).value, len(value))  # pyright: ignore[reportArgumentType]
        else:
            element, data = api.ELEMENTS.index(BY_DTYPE[value.dtype].name), value.ctypes.data
            kind = AttributeKind.ARRAY if value.ndim else AttributeKind.SCALAR
            struct = (
                api.Vector(element, value.size, data) if value.ndim else api.Scalar(element, data)
            )
        kept.extend([value, struct])
        return kind, ctypes.addressof(struct)

    names = sorted(entries)
    values = [place(entries[name]) for name in names]
    return api.Attributes(
        size=ctypes.sizeof(api.Attributes),
        count=len(names),
        kinds=items(Int32, [kind for kind, _ in values]),
        names=items(Address, [place(name)[1] for name in names]),
        values=items(Address, [address for _, address in values]),
    )
