"""Stops work that would never end, such as a loop on a NaN or two rewrites that undo each other."""

import signal
import threading
import time
from collections.abc import Generator
from contextlib import contextmanager
from types import FrameType

_POLL_SECONDS = 0.05


class OutOfTime(BaseException):
    """Like Ctrl-C, it gets past the handlers of the code that it interrupts."""


@contextmanager
def time_limit(seconds: float | None) -> Generator[None]:
    """Counts the processor's time, so that a busy machine makes no difference.

    It sends a SIGINT, since compiled loops hear nothing else. So it works only on the main thread.
    """
    if seconds is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    end, main = time.process_time() + seconds, threading.get_ident()
    finished, expired = threading.Event(), threading.Event()

    def watch() -> None:
        while not finished.wait(_POLL_SECONDS):
            if time.process_time() > end:
                expired.set()
                return signal.pthread_kill(main, signal.SIGINT)

    def interrupt(number: int, frame: FrameType | None) -> None:
        if not expired.is_set() and callable(usual):
            usual(number, frame)
        elif expired.is_set() and not finished.is_set():
            raise OutOfTime(f"does not end within {seconds:.3g} s")

    usual = signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGINT, interrupt)
    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()
        signal.signal(signal.SIGINT, usual)
