"""A network for ranks that are threads of this process."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from xhlo.errors import ExecutionError
from xhlo.reference.meaning import Array

T = TypeVar("T")

Address: TypeAlias = tuple[int, int, int]
"""A source, a target and a tag."""


class Mailboxes:
    """It sees when no rank can go on, and ends all when one has failed."""

    def __init__(self, ranks: int) -> None:
        self._changed = threading.Condition()
        self._boxes: dict[Address, deque[Sequence[Array]]] = defaultdict(deque)
        self._running = set(range(ranks))
        self._awaited: dict[int, Address] = {}
        self._failure: BaseException | None = None

    def port(self, rank: int) -> "Port":
        return Port(self, rank)

    def run(self, programs: Sequence[Callable[["Port"], T]]) -> list[T]:
        """Runs a program for each rank, the first on this thread. Raises the earliest failure."""
        outcomes = [Future[T]() for _ in programs]
        first, *others = zip(range(len(programs)), programs, outcomes, strict=True)
        try:
            for task in others:
                threading.Thread(target=self._run_one, args=task, daemon=True).start()
            self._run_one(*first)
            with self._changed:
                self._changed.wait_for(lambda: self._failure or not self._running)
        except BaseException as interruption:
            with self._changed:
                self._failure = interruption
                self._changed.notify_all()
        if self._failure:
            raise self._failure
        return [outcome.result() for outcome in outcomes]

    def _run_one(self, rank: int, program: Callable[["Port"], T], outcome: Future[T]) -> None:
        try:
            outcome.set_result(program(self.port(rank)))
        except BaseException as failure:
            self._failure = self._failure or failure
        with self._changed:
            self._running.remove(rank)
            self._changed.notify_all()

    def require_peers(self) -> None:
        if self._failure:
            raise ExecutionError("another rank has failed")

    def post(self, address: Address, arrays: Sequence[Array]) -> None:
        with self._changed:
            self._boxes[address].append(arrays)
            self._changed.notify_all()

    def collect(self, address: Address) -> Sequence[Array]:
        source, target, _ = address
        with self._changed:
            self._awaited[target] = address
            self._changed.wait_for(lambda: self._boxes[address] or self._is_stuck())
            if not self._boxes[address]:
                raise ExecutionError(
                    f"rank {target} waits for a message that rank {source} will never send"
                )
            del self._awaited[target]
            return self._boxes[address].popleft()

    def _is_stuck(self) -> bool:
        return self._failure is not None or all(
            rank in self._awaited and not self._boxes[self._awaited[rank]] for rank in self._running
        )


@dataclass
class Port:
    """One rank's `Network`."""

    mailboxes: Mailboxes
    rank: int

    def require_peers(self) -> None:
        self.mailboxes.require_peers()

    def send(self, target: int, tag: int, arrays: Sequence[Array]) -> None:
        self.mailboxes.post((self.rank, target, tag), arrays)

    def receive(self, source: int, tag: int) -> Sequence[Array]:
        return self.mailboxes.collect((source, self.rank, tag))
