"""A table of bounded size."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

from xhlo.runtime.loader import LLVM_LOCK

V = TypeVar("V")


class Recent(Generic[V]):
    """Keeps `capacity` bytes of the values that were used last. Threads may share it."""

    def __init__(self, capacity: int) -> None:
        self._room, self._entries = capacity, OrderedDict[Hashable, tuple[V, int]]()

    def get(self, key: Hashable) -> V | None:
        with LLVM_LOCK:
            if (entry := self._entries.get(key)) is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def put(self, key: Hashable, value: V, size: int) -> None:
        with LLVM_LOCK:
            self._room += self._entries.pop(key, (None, 0))[1] - size
            self._entries[key] = value, size
            while self._room < 0:
                self._room += self._entries.popitem(last=False)[1][1]
