"""Shows that long work is under way, on a terminal and nowhere else."""

import shutil
import sys
import threading
from collections.abc import Callable, Generator
from contextlib import contextmanager

from xhlo.driver.status import watching

_CLEAR_LINE = "\r\x1b[K"

_BAR_WIDTH = 20


def announce(line: str) -> None:
    """Prints a line that stays, in the place of the one that counts the seconds."""
    print(_CLEAR_LINE * sys.stderr.isatty() + line, file=sys.stderr, flush=True)


@contextmanager
def progress(
    activity: str, budget: float = 0, status: Callable[[], str] | None = None
) -> Generator[None]:
    """Counts the seconds on one line, which is gone when the work ends.

    The line ends with the `status`, or with what the compiler is doing. Work that has a `budget`
    of seconds gets a bar.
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
                line = f"{activity} [{bar:{_BAR_WIDTH}}] {seconds}/{budget:g} s"
            line = ", ".join(filter(None, [line, (status or compiler_status)()]))
            # A line that wraps could not be cleared.
            line = line[: shutil.get_terminal_size().columns - 1]
            print(f"{_CLEAR_LINE}{line}", end="", file=sys.stderr, flush=True)
        print(_CLEAR_LINE * (seconds > 0), end="", file=sys.stderr, flush=True)

    with watching() as compiler_status:
        (counter := threading.Thread(target=count, daemon=True)).start()
        try:
            yield
        finally:
            finished.set()
            counter.join()
