"""What one call at a time needs: an arena, and the graphs that have its address in them."""

import weakref
from collections.abc import Sequence
from functools import partial

from xhlo.runtime.cuda import cublas, decider
from xhlo.runtime.cuda.driver import STREAM, Allocation, Gpu, call, cu
from xhlo.runtime.cuda.host import HostFunction
from xhlo.runtime.cuda.native import MOST_RECORDED
from xhlo.runtime.cuda.queue import GpuModule, Queue
from xhlo.runtime.cuda.recording import Graph, Recording

MOST_GRAPHS = 16
"""A graph serves one set of addresses. A loop that feeds results back alternates between a few."""

PATIENCE = 16
"""The steps of a loop that wait for the host, before a graph is made for the rest."""

MOST_FAILURES = 3
"""In a row, after which recordings of that kind are taken to be impossible."""


class Session:
    def __init__(
        self, gpu: Gpu, host: HostFunction, module: GpuModule, arena_bytes: int, uses_cublas: bool
    ) -> None:
        self._gpu, self._host = gpu, host
        self._arena = Allocation(gpu, arena_bytes)
        self._cublas = cublas.Handle(gpu) if uses_cublas else None
        self._queue = Queue(module)
        # A cycle would keep the arena until the garbage collector ran.
        self._queue.on_mark = partial(Session._mark, weakref.proxy(self))
        self._queue.patience = PATIENCE
        if call(cu.cuDriverGetVersion) < decider.OLDEST_DRIVER:
            self._queue.test, self._queue.patience = self._queue.read, -1
        self._plan = host.plan(self._queue)
        self._use(STREAM)
        self._recording: Recording | None = None
        self._is_recording_a_loop = False
        self.failed_runs = self.failed_loops = 0
        """How many of the latest recordings of each kind gave no graph that ran."""
        self.graphs: dict[tuple[int, ...], Graph | None] = {}
        """By the addresses of arguments and results, oldest first. None if seen only once."""

    def run(self, arguments: Sequence[int], results: Sequence[int]) -> None:
        key, queue = (*arguments, *results), self._queue
        if key in self.graphs:
            graph = self.graphs.pop(key) or self._record(arguments, results)
            if graph and graph.launch():
                self.graphs[key], self.failed_runs = graph, 0
                return
            self.failed_runs += 1
        queue.operations = queue.waits = 0
        if not self._run_host(arguments, results):
            raise queue.failure()
        # One operation is as quick by itself.
        is_worth_it = 1 < queue.operations <= MOST_RECORDED and self.failed_runs < MOST_FAILURES
        if is_worth_it and not queue.waits:
            self.graphs[key] = None
            if len(self.graphs) > MOST_GRAPHS:
                del self.graphs[next(iter(self.graphs))]

    def _run_host(self, arguments: Sequence[int], results: Sequence[int]) -> bool:
        is_whole = False
        try:
            is_whole = self._host.run(self._plan, arguments, results, self._arena.address)
        finally:
            if not is_whole:
                self._finish(is_whole=False)
        return is_whole

    def _use(self, stream: int) -> None:
        self._queue.stream = stream
        if self._cublas:
            self._queue.cublas = self._cublas.pointer.value or 0
            self._cublas.use(stream)

    def _begin(self, is_loop: bool) -> Recording:
        self._recording = Recording(self._gpu, self._queue, self._use)
        self._is_recording_a_loop = is_loop
        self._recording.begin()
        return self._recording

    def _finish(self, is_whole: bool = True) -> Graph | None:
        recording, self._recording = self._recording, None
        return recording.finish(is_whole) if recording else None

    def _record(self, arguments: Sequence[int], results: Sequence[int]) -> Graph | None:
        try:
            self._begin(is_loop=False)
            self._run_host(arguments, results)
            return self._finish()
        finally:
            self._finish(is_whole=False)

    def _mark(self, kind: int, condition: int, limit: int) -> None:
        """Outside a recording it begins one, for a loop. If that fails, the host steps on."""
        recording = self._recording or self._begin(is_loop=True)
        recording.mark(kind, condition, limit)
        if self._is_recording_a_loop and not recording.depth:
            graph = self._finish()
            self.failed_loops = 0 if graph and graph.launch() else self.failed_loops + 1
            if self.failed_loops == MOST_FAILURES:
                self._queue.patience = -1
