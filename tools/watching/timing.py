"""Times the steps of a command, and shows the current one on a terminal."""

import sys
import time
from collections.abc import Generator
from contextlib import AbstractContextManager, contextmanager

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xhlo.tools.progress import progress
from xhlo.tools.watching import Watcher


class Timing(Watcher):
    def __init__(self) -> None:
        self.times: list[tuple[str, float]] = []

    def around(self, step: ModulePass, module: ModuleOp) -> AbstractContextManager[None]:
        return self.step(step.name)

    @contextmanager
    def step(self, name: str) -> Generator[None]:
        with progress(name):
            start = time.perf_counter()
            yield
            self.times.append((name, time.perf_counter() - start))

    def report(self) -> None:
        total = sum(seconds for _, seconds in self.times)
        for name, seconds in [*self.times, ("total", total)]:
            print(f"{seconds * 1e3:10.1f} ms {seconds / total:6.1%}  {name}", file=sys.stderr)
