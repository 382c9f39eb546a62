"""Calls a function in a process of its own, which may crash or hang without harm."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Generic, Self, TypeVar, cast

T = TypeVar("T")


class Died(Exception):
    """The process gave no answer. The message says how it ended."""


class Worker(Generic[T]):
    """The process is a fork, so the function may be anything. It serves until it dies."""

    def __init__(self, function: Callable[[str], T]) -> None:
        self._function = function
        self._running: tuple[BaseProcess, Connection] | None = None

    def __call__(self, text: str, limit: float | None = None) -> T:
        """Raises `Died`, or a `TimeoutError` after `limit` seconds."""
        _, pipe = self._running = self._running or self._start()
        with suppress(EOFError, ConnectionError):
            pipe.send(text)
            if pipe.poll(limit):
                return pipe.recv()
            self._stop()
            raise TimeoutError
        status = self._stop(patience=5)
        raise Died(signal.strsignal(-status) if status < 0 else f"exit status {status}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def _start(self) -> tuple[BaseProcess, Connection]:
        ours, theirs = cast(tuple[Connection, Connection], multiprocessing.Pipe())
        process = multiprocessing.get_context("fork").Process(
            target=self._serve, args=(theirs, ours)
        )
        process.start()
        theirs.close()
        return process, ours

    def _serve(self, pipe: Connection, other_end: Connection) -> None:
        other_end.close()
        threading.Thread(target=_end_with_parent, daemon=True).start()
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, who then ends us.
        sys.stdout = sys.stderr  # What a pass prints must not get into the parent's output.
        with suppress(EOFError, ConnectionError):
            while True:
                pipe.send(self._function(pipe.recv()))

    def _stop(self, patience: float = 0) -> int:
        if self._running is None:
            return 0
        (process, pipe), self._running = self._running, None
        process.join(patience)
        process.kill()
        process.join()
        pipe.close()
        return process.exitcode or 0


def _end_with_parent() -> None:
    """Or an endless loop would go on after the parent was killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
