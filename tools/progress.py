"""Shows that long work is under way, on a terminal and nowhere else."""

import shutil
import sys
import threading
from collections.abc import Callable, Generator
from contextlib import contextmanager

_CLEAR_LINE = "\r\x1b[K"

_BAR_WIDTH = 20


@contextmanager
def progress(activity: str, budget: float = 0, status: Callable[[], str] = str) -> Generator[None]:
    """Counts the seconds on one line, which is gone when the work ends.

    Work that has a `budget` of seconds gets a bar, and after that its `status`.
    """
    if not sys.stderr.isatty():
        yield
        return
    finished = threading.Event()

    def count() -> None:
        seconds = 0
        while not finished.wait(1):
            seconds += 1
            line = f"{activity}... {seconds} s"
            if budget:
                bar = "#" * int(_BAR_WIDTH * min(seconds / budget, 1))
                line = f"{activity} [{bar:{_BAR_WIDTH}}] {seconds}/{budget:g} s, {status()}"
            # A line that wraps could not be cleared.
            line = line[: shutil.get_terminal_size().columns - 1]
            print(f"{_CLEAR_LINE}{line}", end="", file=sys.stderr, flush=True)
        print(_CLEAR_LINE * (seconds > 0), end="", file=sys.stderr, flush=True)

    (counter := threading.Thread(target=count, daemon=True)).start()
    try:
        yield
    finally:
        finished.set()
        counter.join()
