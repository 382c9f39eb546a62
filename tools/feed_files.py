"""The feeds of `hlo-run`, which come from files and go to files."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xhlo.errors import ArgumentError, Place
from xhlo.runtime.feeds import Item, Types
from xhlo.runtime.function import CompiledFunction
from xhlo.runtime.signature import leaves, spell
from xhlo.tools import arrays


class FeedFile(NamedTuple):
    channel: int
    path: Path

    @staticmethod
    def parse(flag: str) -> "FeedFile":
        """`FILE`, or `CHANNEL=FILE` for a transfer to or from the host."""
        found = re.fullmatch(r"(\d{1,18})=(.+)", flag)
        return FeedFile(int(found[1]), Path(found[2])) if found else FeedFile(0, Path(flag))


def read_items(function: CompiledFunction, files: Sequence[FeedFile]) -> dict[int, list[Item]]:
    """What to put into each channel of the infeed."""
    kinds = function.infeed.types
    for channel, path in files:
        if channel not in kinds:
            raise ArgumentError(
                f"the program reads nothing from channel {channel}", Place(str(path))
            )
    items: dict[int, list[Item]] = {}
    for channel, types in kinds.items():
        if not (paths := [file.path for file in files if file.channel == channel]):
            flag = f"{channel}=FILE" if channel else "FILE"
            raise ArgumentError(f"the program reads {spell(types[0])}; give it --infeed {flag}")
        items[channel] = list(_items([x for path in paths for x in arrays.read(path)], types))
    return items


def _items(found: list[NDArray[Any]], kinds: Sequence[Types]) -> Iterator[Item]:
    """The arrays are the leaves of items in turn. With one more dimension, they are many items."""
    while found:
        for types in kinds:
            head = tuple(map(arrays.retyped, found, types))
            wanted = [(type.dtype, type.shape) for type in types]
            if head and [(x.dtype, x.shape) for x in head] == wanted:
                yield head
                break
            is_stack = all(x.ndim for x in head) and len({len(x) for x in head}) == 1
            if is_stack and [(x.dtype, x.shape[1:]) for x in head] == wanted:
                yield from zip(*head, strict=True)
                break
        else:
            raise ArgumentError(
                f"the infeed takes {' or '.join(map(spell, kinds))}, but the next array "
                f"in its files is {found[0].dtype}{list(found[0].shape)}"
            )
        del found[: len(types)]


def fill(function: CompiledFunction, items: Mapping[int, Sequence[Item]]) -> None:
    """Makes `items` all that is in the infeed. No thread will add more, so nothing may wait."""
    for feed in (function.infeed, function.outfeed):
        feed.capacity, feed.timeout = sys.maxsize, 0
        for channel in feed.types:
            feed.drain(channel)
    for channel, queued in items.items():
        for item in queued:
            function.infeed.put(item, channel=channel)


def drain(function: CompiledFunction) -> dict[int, list[NDArray[Any]]]:
    """The arrays of each channel of the outfeed. Items of one type are stacked."""
    drained: dict[int, list[NDArray[Any]]] = {}
    for channel, kinds in sorted(function.outfeed.types.items()):
        items = function.outfeed.drain(channel)
        is_uniform = len(kinds) == 1
        drained[channel] = _stacked(items, kinds[0]) if is_uniform else list(leaves(tuple(items)))
    return drained


def joined(outfeed: dict[int, list[NDArray[Any]]]) -> list[NDArray[Any]]:
    return [array for channel in outfeed.values() for array in channel]


def _stacked(items: Sequence[Item], types: Types) -> list[NDArray[Any]]:
    """Unlike `np.stack`, it takes no items too."""
    return [
        np.array([item[k] for item in items], type.dtype).reshape(len(items), *type.shape)
        for k, type in enumerate(types)
    ]
