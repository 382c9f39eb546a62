"""Which bytes of a memory are taken, and when."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from typing import TypeAlias

Spans: TypeAlias = list[int]
"""A set of bytes, as the offsets at which its runs start and end by turns."""


class Occupancy:
    """A segment tree over time, so that a search never looks at buffers one by one.

    Node 1 is all of time, and nodes `2 * n` and `2 * n + 1` are the halves of node `n`. A life is a
    few whole nodes. Two lives meet if a node of one is a node of the other, or lies above it.
    """

    def __init__(self, duration: int) -> None:
        self._first_leaf = 1 << duration.bit_length()
        self._throughout: dict[int, Spans] = defaultdict(list)
        """The bytes of the buffers whose lives have a node among their own."""
        self._sometime: dict[int, Spans] = defaultdict(list)
        """The bytes of the buffers whose lives have that node, or one below it."""

    def find(self, size: int, life: range) -> int:
        """The lowest offset at which `size` bytes are free for all of a `life`."""
        own, above = self._nodes(life)
        taken = list(
            filter(None, [*map(self._sometime.get, own), *map(self._throughout.get, above)])
        )
        offset, tried = 0, -1
        while size and offset != tried:
            tried = offset
            for spans in taken:
                k = bisect_right(spans, offset)
                while k < len(spans) and (k % 2 or spans[k] < offset + size):
                    offset, k = spans[k | 1], (k | 1) + 1
        return offset

    def take(self, offset: int, size: int, life: range) -> None:
        own, above = self._nodes(life) if size else ([], [])
        for node in own:
            _add(self._throughout[node], offset, offset + size)
        for node in own + above:
            _add(self._sometime[node], offset, offset + size)

    def _nodes(self, life: range) -> tuple[list[int], list[int]]:
        """The nodes that make up a life, and those above its first and its last moment."""
        low, high = self._first_leaf + life.start, self._first_leaf + life.stop
        levels = range(1, low.bit_length())
        above = {end >> level for end in (low, high - 1) for level in levels}
        own: list[int] = []
        while low < high:
            own += [low] * (low % 2) + [high - 1] * (high % 2)
            low, high = (low + 1) // 2, high // 2
        return own, list(above)


def _add(spans: Spans, start: int, end: int) -> None:
    first, last = bisect_left(spans, start), bisect_right(spans, end)
    if first != last or not first % 2:
        spans[first:last] = [start] * (1 - first % 2) + [end] * (1 - last % 2)
