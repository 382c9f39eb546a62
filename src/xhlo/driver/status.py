"""Tells whoever is watching what a compile is doing. Only the commands watch."""

from collections.abc import Callable, Generator
from contextlib import contextmanager
from contextvars import ContextVar

_latest = ContextVar[list[str] | None]("status", default=None)


def report(activity: str) -> None:
    if (latest := _latest.get()) is not None:
        latest[0] = activity


@contextmanager
def watching() -> Generator[Callable[[], str]]:
    """Gives a function, for any thread, that tells what this thread has reported last."""
    token = _latest.set(latest := [""])
    try:
        yield lambda: latest[0]
    finally:
        _latest.reset(token)
