"""Counters that passes keep for `hlo-opt --pass-statistics`."""

from collections import Counter
from collections.abc import Generator
from contextlib import contextmanager
from contextvars import ContextVar

_tallies = ContextVar[Counter[str] | None]("tallies", default=None)


def tally(event: str, count: int = 1) -> None:
    """Counts something that the running pass has done, if anybody has asked for statistics."""
    if (tallies := _tallies.get()) is not None:
        tallies[event] += count


@contextmanager
def tallying() -> Generator[Counter[str]]:
    token = _tallies.set(tallies := Counter[str]())
    try:
        yield tallies
    finally:
        _tallies.reset(token)
