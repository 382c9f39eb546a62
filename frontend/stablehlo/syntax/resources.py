"""The elements that `dense_resource<name>` stands for."""

import re
from collections.abc import Generator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from xhlo.dialects.types.arrays import Dims
from xhlo.dialects.types.blobs import Bytes, from_hex
from xhlo.dialects.types.elements import Element
from xhlo.frontend.stablehlo.syntax.literals import from_bytes
from xhlo.frontend.stablehlo.syntax.scanner import STRING

_ENTRY = re.compile(rf'(?<![\w$.])([\w$.]++|{STRING})\s*:\s*"0x[0-9a-fA-F]{{8}}')
"""The first four bytes give a blob's alignment."""

_SUPPLIED: ContextVar[Mapping[str, Bytes] | None] = ContextVar("resources", default=None)


@contextmanager
def supplying(resources: Mapping[str, Bytes]) -> Generator[None]:
    """Texts that are read in here may name these, so that large constants are never text."""
    token = _SUPPLIED.set(resources)
    try:
        yield
    finally:
        _SUPPLIED.reset(token)


class Resources:
    def __init__(self, text: str) -> None:
        self._text = text

    @cached_property
    def _spans(self) -> dict[str, tuple[int, int]]:
        """Where the digits of each blob at the end of the file are."""
        text, spans = self._text, dict[str, tuple[int, int]]()
        end = text.find("{-#")
        while end >= 0 and (entry := _ENTRY.search(text, end)):
            if (end := text.find('"', entry.end())) >= 0:
                spans[entry[1]], end = (entry.end(), end), end + 1
        return spans

    def read(self, start: int, stop: int, shape: Dims, element: Element) -> NDArray[Any] | None:
        """The elements of the resource that is named between two offsets, if there is one."""
        name = self._text[start:stop]
        data = (_SUPPLIED.get() or {}).get(name)
        if data is None and name in self._spans:
            data = from_hex(self._text, *self._spans[name])
        return None if data is None else from_bytes(data, shape, element)
