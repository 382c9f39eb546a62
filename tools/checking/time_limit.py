"""Stops work that would never end, such as a loop on a NaN or two rewrites that undo each other."""

import signal
import threading
from collections.abc import Generator
from contextlib import contextmanager
from typing import NoReturn


class OutOfTime(BaseException):
    """Like Ctrl-C, it gets past the handlers of the code that it interrupts."""


@contextmanager
def time_limit(seconds: float | None) -> Generator[None]:
    """Counts the processor's time, so that a busy machine makes no difference.

    Compiled loops hear the signal as they hear Ctrl-C, and so only on the main thread.
    """
    if seconds is None or threading.current_thread() is not threading.main_thread():
        yield
        return

    def expire(*_: object) -> NoReturn:
        raise OutOfTime

    handler = signal.signal(signal.SIGPROF, expire)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)
