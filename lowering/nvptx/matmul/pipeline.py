"""A loop over panels, which fetches those of later steps while it works on the present ones."""

from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from xhlo.dialects import loop
from xhlo.dialects.index import Expr
from xhlo.lowering.nvptx.grid import GpuKernel
from xhlo.lowering.nvptx.matmul.panels import Panel, Source
from xhlo.lowering.nvptx.serial import before


class Stream(NamedTuple):
    """A panel that starts at `source`, and moves across or along k with each step."""

    panel: Panel
    source: Source
    move: tuple[int, int]


class Step(NamedTuple):
    number: Expr
    stage: Expr
    """Which copy of the panels it works on."""
    fetch_ahead: Callable[[], None]
    """To be called once: as early as possible, but after starting whatever goes on by itself."""


@dataclass
class Pipeline:
    kernel: GpuKernel
    streams: Sequence[Stream]
    steps: int
    stages: int
    lag: int = 0
    """For how many further steps the panels of one are still being read."""

    @contextmanager
    def run(self) -> Generator[Step]:
        """One barrier a step tells both that its panels have come and that older ones are free."""
        kernel = self.kernel
        ahead = self.steps if self.steps <= self.stages else self.stages - 1 - self.lag
        with kernel.loop(ahead) as number:
            self._fetch(number)
            self._stash(number)
            kernel.insert(loop.AwaitCopiesOp.make(pending=ahead - 1))
        with kernel.loop(self.steps) as number:
            kernel.barrier(for_groups=True)
            yield Step(number, number % self.stages, lambda: self._fetch(number + ahead))
            self._stash(number + ahead)
            kernel.insert(loop.AwaitCopiesOp.make(pending=ahead - 1))

    def _fetch(self, number: Expr) -> None:
        if number.low < self.steps:
            with self.kernel.below(number, self.steps) as step:
                for panel, source, (i, k) in self.streams:
                    panel.fetch(source.moved(step * i, step * k), step % self.stages)

    def _stash(self, number: Expr) -> None:
        panels = [stream.panel for stream in self.streams if not stream.panel.is_copied]
        if number.low < self.steps and panels:
            with self.kernel.when(before(number, self.steps)):
                for panel in panels:
                    panel.stash(number % self.stages)
