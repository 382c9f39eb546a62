"""The queues between a running program and the threads of its host."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xhlo.errors import ArgumentError, ExecutionError, InvalidProgramError
from xhlo.runtime.abi import Array, Extern
from xhlo.runtime.custom_calls import Handler
from xhlo.runtime.forks import freed_by_forks
from xhlo.runtime.signature import as_array, leaves, spell

INFEED, OUTFEED = "xhlo.infeed", "xhlo.outfeed"
"""Externs whose config is a channel."""

POST, COLLECT = "xhlo.post", "xhlo.collect"
"""The same for what the only rank sends to itself."""

TARGETS = INFEED, OUTFEED, POST, COLLECT

Item: TypeAlias = tuple[NDArray[Any], ...]
Types: TypeAlias = tuple[Array, ...]


class Feed:
    """A bounded queue for each channel. Channel 0 is that of the ops infeed and outfeed."""

    def __init__(self, name: str, calls: Iterable[Extern]) -> None:
        self.capacity = 16
        """The items that one channel holds."""
        self.timeout: float | None = None
        """The seconds that the program waits on this feed before it fails."""
        self.types: dict[int, list[Types]] = {}
        """What the program passes through each channel."""
        for call in calls:
            if not call.config.removeprefix("-").isdecimal():
                message = f"the config of {call.target!r} must be a channel's number"
                raise InvalidProgramError(message)
            known = self.types.setdefault(int(call.config), [])
            if (types := call.operands + call.results) not in known:
                known.append(types)
        self._name, self._is_closed = name, False
        self._queues: dict[int, deque[Item]] = defaultdict(deque)
        self._changed = freed_by_forks(threading.Condition())

    def close(self) -> None:
        """Ends the stream. What is queued can still be taken; whoever would wait gets an error."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def drain(self, channel: int = 0) -> list[Item]:
        """Takes out all that is queued, each item as a flat tuple."""
        with self._changed:
            queue = self._queues[channel]
            self._changed.notify_all()
            return [queue.popleft() for _ in range(len(queue))]

    def _require(self, channel: int) -> list[Types]:
        if channel not in self.types:
            raise ArgumentError(f"the program has no {self._spell(channel)}")
        return self.types[channel]

    def _spell(self, channel: int) -> str:
        return f"{self._name} channel {channel}" if channel else self._name

    def _push(self, item: Item, channel: int, timeout: float | None) -> None:
        with self._changed:
            queue = self._queues[channel]
            has_room = self._wait(lambda: len(queue) < self.capacity, timeout)
            if self._is_closed or not has_room:
                raise self._failure(channel, "full", timeout)
            queue.append(item)
            self._changed.notify_all()

    def _pop(self, channel: int, timeout: float | None) -> Item:
        with self._changed:
            queue = self._queues[channel]
            if not self._wait(lambda: len(queue) > 0, timeout):
                raise self._failure(channel, "empty", timeout)
            self._changed.notify_all()
            return queue.popleft()

    def _wait(self, is_ready: Callable[[], bool], timeout: float | None) -> bool:
        self._changed.wait_for(lambda: is_ready() or self._is_closed, timeout)
        return is_ready()

    def _failure(self, channel: int, state: str, timeout: float | None) -> ExecutionError:
        if self._is_closed:
            why = "is closed"
        else:
            why = f"timed out: it was still {state} after {timeout} s" if timeout else f"is {state}"
        return ExecutionError(f"the {self._spell(channel)} {why}")


class Infeed(Feed):
    def put(self, value: Any, timeout: float | None = None, *, channel: int = 0) -> None:
        """Queues a copy of an array, or of a tuple of arrays, as soon as there is room."""
        *others, last = self._require(channel)
        for types in others:
            try:
                return self._push(self._as_item(value, types), channel, timeout)
            except ArgumentError:
                continue
        self._push(self._as_item(value, last), channel, timeout)

    def _as_item(self, value: Any, types: Types) -> Item:
        if len(values := list(leaves(value))) != len(types):
            raise ArgumentError(f"the infeed takes {spell(types)}, but got {len(values)} arrays")
        pairs = zip(values, types, strict=True)
        return tuple(as_array(x, type, "an array of the infeed").copy() for x, type in pairs)

    def serve(self, call: Extern) -> Item:
        """The program's end."""
        item = self._pop(channel := int(call.config), self.timeout)
        if [(x.dtype, x.shape) for x in item] != [(t.dtype, t.shape) for t in call.results]:
            raise ExecutionError(
                f"the program needs {spell(call.results)} from the {self._spell(channel)}, "
                "but the next item is of another type"
            )
        return item


class Outfeed(Feed):
    def get(self, timeout: float | None = None, *, channel: int = 0) -> Any:
        """The next array, or flat tuple of arrays, as soon as there is one."""
        self._require(channel)
        item = self._pop(channel, timeout)
        return item[0] if len(item) == 1 else item

    def __iter__(self) -> Iterator[Any]:
        """The items of channel 0, until the feed is closed."""
        while True:
            try:
                yield self.get()
            except ExecutionError:
                return

    def serve(self, call: Extern, *arrays: NDArray[Any]) -> Item:
        """The program's end."""
        self._push(tuple(map(np.array, arrays)), int(call.config), self.timeout)
        return ()


class Feeds:
    """Those of one compiled function."""

    def __init__(self, calls: Sequence[Extern]) -> None:
        self.infeed = Infeed("infeed", (call for call in calls if call.target == INFEED))
        self.outfeed = Outfeed("outfeed", (call for call in calls if call.target == OUTFEED))
        self._posted: dict[str, deque[Item]] = defaultdict(deque)

    def bind(self, call: Extern) -> Handler:
        ends = {
            INFEED: self.infeed.serve,
            OUTFEED: self.outfeed.serve,
            POST: self._post,
            COLLECT: self._collect,
        }
        return partial(ends[call.target], call)

    def _post(self, call: Extern, *arrays: NDArray[Any]) -> Item:
        self._posted[call.config].append(tuple(map(np.array, arrays)))
        return ()

    def _collect(self, call: Extern) -> Item:
        if not self._posted[call.config]:
            raise ExecutionError("rank 0 waits for a message that rank 0 will never send")
        return self._posted[call.config].popleft()
