"""A table of bounded size, which the cache on disk can stand behind."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

from xhlo.runtime.cache import Entry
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

    def find(self, key: tuple[str, ...]) -> V | None:
        """`get`, or else what the disk has, if this thread is `caching`."""
        if (value := self.get(key)) is None and (entry := Entry.of(key)) and (kept := entry.read()):
            self.put(key, *kept)
            return kept[0]
        return value

    def keep(self, key: tuple[str, ...], value: V, size: int) -> None:
        """`put`, and to the disk too, if this thread is `caching` and the disk lacks it."""
        self.put(key, value, size)
        if (entry := Entry.of(key)) and not entry.touch():
            entry.write((value, size))
