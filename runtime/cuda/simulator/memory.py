"""The simulated device's memory. It is the host's, but kept apart from the caller's arrays."""

import bisect
import ctypes
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from xhlo.errors import ExecutionError
from xhlo.runtime.cuda.abi import BUFFER_ALIGNMENT
from xhlo.runtime.cuda.simulator.core.accesses import POISON, pointer_to

Bytes: TypeAlias = NDArray[np.uint8]
Span: TypeAlias = tuple[int, int]


def poisoned(size: int, alignment: int = BUFFER_ALIGNMENT) -> Bytes:
    """No better aligned than the compiler may count on."""
    padded = np.full(size + 2 * alignment, POISON, np.uint8)
    return padded[(alignment - padded.ctypes.data) % (2 * alignment) :][:size]


def holding(data: Bytes) -> Bytes:
    memory = poisoned(len(data))
    memory[:] = data
    return memory


class Memory:
    """The allocations that one call may touch."""

    def __init__(self, parts: Iterable[Bytes]) -> None:
        self._spans = sorted((part.ctypes.data, part.ctypes.data + len(part)) for part in parts)
        self.escaped: dict[Span, int] = {}
        """Those that a kernel got an address in as a number, and so may have left for another."""

    def _span_of(self, address: int, size: int) -> Span | None:
        position = bisect.bisect(self._spans, address, key=lambda span: span[0]) - 1
        is_inside = position >= 0 and address + size <= self._spans[position][1]
        return self._spans[position] if is_inside else None

    def require(self, action: str, address: int, size: int) -> None:
        if size > 0 and not self._span_of(address, size):
            raise ExecutionError(f"{action} is given {size} bytes that are not the device's memory")

    def disguise(self, value: int, first_region: int) -> int:
        """`value`, or if it is an address, the pointer that kernels know it by."""
        if not (span := self._span_of(value, 1)):
            return value
        position = self.escaped.setdefault(span, len(self.escaped))
        return pointer_to(first_region + position) + value - span[0]

    def copy(self, target: int, source: int, size: int) -> None:
        self.require("a copy", target, size)
        if 0 < abs(target - source) < size:
            raise ExecutionError(f"the source and the target of a copy of {size} bytes overlap")
        self.read(target, source, size)

    def read(self, target: int, source: int, size: int) -> None:
        self.require("a copy", source, size)
        ctypes.memmove(target, source, size)
