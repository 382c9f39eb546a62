"""What one call at a time needs: an arena, and the graphs that have its address in them."""

import weakref
from collections.abc import Sequence
from typing import Any

from xhlo.runtime.cuda import cublas
from xhlo.runtime.cuda.driver import STREAM, Allocation, Gpu, call, cu
from xhlo.runtime.cuda.host import HostFunction
from xhlo.runtime.cuda.queue import GpuModule, Queue

GRAPH_SIZES = range(2, 1 << 15)
"""Launches and copies. One is as quick by itself, and the driver keeps kilobytes for each."""

MOST_GRAPHS = 16
"""A graph serves one set of addresses. A loop that feeds results back alternates between a few."""


class Graph:
    def __init__(self, gpu: Gpu, captured: Any) -> None:
        try:
            self.handle = call(cu.cuGraphInstantiate, captured, 0)
        finally:
            cu.cuGraphDestroy(captured)
        weakref.finalize(self, gpu.discard, cu.cuGraphExecDestroy, self.handle).atexit = False


class Session:
    def __init__(
        self, gpu: Gpu, host: HostFunction, module: GpuModule, arena_bytes: int, uses_cublas: bool
    ) -> None:
        self._gpu, self._host = gpu, host
        self._arena = Allocation(gpu, arena_bytes)
        self._cublas = cublas.Handle(gpu) if uses_cublas else None
        self._queue = Queue(module)
        self._plan = host.plan(self._queue)
        self._use(STREAM)
        self.graphs: dict[tuple[int, ...], Graph | None] = {}
        """By the addresses of arguments and results, oldest first. None if seen only once."""

    def run(self, arguments: Sequence[int], results: Sequence[int]) -> None:
        key = (*arguments, *results)
        is_known = key in self.graphs
        if is_known and (graph := self.graphs.pop(key) or self._capture(arguments, results)):
            self.graphs[key] = graph
            call(cu.cuGraphLaunch, graph.handle, self._gpu.stream)
            return
        self._queue.operations = self._queue.waits = 0
        if not self._host.run(self._plan, arguments, results, self._arena.address):
            raise self._queue.failure()
        if not self._queue.waits and self._queue.operations in GRAPH_SIZES:
            self.graphs[key] = None
            if len(self.graphs) > MOST_GRAPHS:
                del self.graphs[next(iter(self.graphs))]

    def _use(self, stream: int) -> None:
        self._queue.stream = stream
        if self._cublas:
            self._queue.cublas = self._cublas.pointer.value or 0
            self._cublas.use(stream)

    def _capture(self, arguments: Sequence[int], results: Sequence[int]) -> Graph | None:
        """The default stream cannot be captured. Another thread spoils a capture if it waits for
        the whole device meanwhile, and then there is no graph this time."""
        stream = call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING)
        try:
            self._use(int(stream))
            mode = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            call(cu.cuStreamBeginCapture, stream, mode)
            is_whole = self._host.run(self._plan, arguments, results, self._arena.address)
        finally:
            code, captured = cu.cuStreamEndCapture(stream)
            self._use(STREAM)
            cu.cuStreamDestroy(stream)
        graph = None if code else Graph(self._gpu, captured)
        return graph if is_whole else None
