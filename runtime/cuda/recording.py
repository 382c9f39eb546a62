# pyright: basic
"""Turns the work and the marks that a queue gets into a CUDA graph, with conditional nodes."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

from xhlo.errors import ExecutionError
from xhlo.runtime.cuda.abi import Mark
from xhlo.runtime.cuda.decider import Decider, decider_of
from xhlo.runtime.cuda.driver import STREAM, Gpu, call, cu
from xhlo.runtime.cuda.native import QueueState

MOST_CONDITIONS = 256
"""In a graph. Each takes several calls of the driver from Python, and a graph of its own."""

_RELAXED = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
_OWNERS = count(1)


class Graph:
    def __init__(self, gpu: Gpu, captured: Any) -> None:
        self._gpu, self.handle = gpu, call(cu.cuGraphInstantiate, captured, 0)
        weakref.finalize(self, gpu.discard, cu.cuGraphExecDestroy, self.handle).atexit = False

    def launch(self) -> bool:
        """Whether the driver took it. If not, none of it has run."""
        return not cu.cuGraphLaunch(self.handle, self._gpu.stream)[0]


class GraphWithLoops(Graph):
    def __init__(self, gpu: Gpu, captured: Any, decider: Decider, owner: int) -> None:
        super().__init__(gpu, captured)
        self._decider, self._owner = decider, owner

    def launch(self) -> bool:
        with self._decider.awaiting(self._owner):
            return super().launch()


class _Node(NamedTuple):
    """A conditional node, whose bodies are being recorded."""

    graph: Any
    node: Any
    handle: int
    bodies: list[Any]


class Recording:
    """From its making until `finish`, the queue's work goes into a graph and does not run.

    The default stream cannot be captured, so it takes another. That stream's capture moves into
    each body and out again, and so cuBLAS need not know of bodies. A failure spoils the recording
    and raises nothing: another thread causes one if it waits for the whole device meanwhile.
    """

    def __init__(self, gpu: Gpu, queue: QueueState, use: Callable[[int], None]) -> None:
        """`use` has the queue's work go to a stream."""
        self._gpu, self._queue, self._use = gpu, queue, use
        self._stream = call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING)
        self._open: list[_Node] = []
        self._owner, self._has_loops, self._conditions = next(_OWNERS), False, 0
        self._earlier_operations = queue.operations
        self.depth = 0
        """How many loops and branches have begun and not ended."""

    def begin(self) -> None:
        queue = self._queue
        queue.is_recording, queue.operations = True, 0
        try:
            # Loading it may wait for the device, which would spoil a capture.
            if queue.has_conditions:
                self._decider = decider_of(self._gpu)
            self._use(int(self._stream))
            call(cu.cuStreamBeginCapture, self._stream, _RELAXED)
        except ExecutionError:
            queue.is_spoiled = True

    def mark(self, kind: int, condition: int, limit: int) -> None:
        begins, ends = kind in (Mark.LOOP, Mark.IF), kind in (Mark.END_LOOP, Mark.END_IF)
        self.depth += begins - ends
        self._conditions += begins
        self._has_loops |= kind == Mark.LOOP
        self._queue.is_spoiled |= self._conditions > MOST_CONDITIONS
        if self._queue.is_spoiled:
            return
        try:
            if begins:
                self._enter(kind == Mark.LOOP, condition, limit)
            elif ends:
                self._leave(kind == Mark.END_LOOP, condition, limit)
            else:
                self._move(self._open[-1].bodies[1])
        except ExecutionError:
            self._queue.is_spoiled = True

    def _decide(self, handle: int, condition: int, limit: int) -> None:
        self._decider.queue(self._stream, handle, condition, limit, self._owner)

    def _enter(self, is_loop: bool, condition: int, limit: int) -> None:
        graph, _ = self._position()
        handle = call(cu.cuGraphConditionalHandleCreate, graph, self._gpu.context, 0, 0)
        self._decide(int(handle), condition, limit)
        kinds, parameters = cu.CUgraphConditionalNodeType, cu.CUgraphNodeParams()
        parameters.type = cu.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
        own = parameters.conditional
        own.type = kinds.CU_GRAPH_COND_TYPE_WHILE if is_loop else kinds.CU_GRAPH_COND_TYPE_IF
        own.handle, own.size, own.ctx = handle, 1 if is_loop else 2, self._gpu.context
        # CUDA 13's bindings have only the form with data for the edges, under the plain name.
        add = getattr(cu, "cuGraphAddNode_v2", cu.cuGraphAddNode)
        _, lasts = self._position()
        node = call(add, graph, *_edges_from(lasts), parameters)
        bodies = [cu.CUgraph(int(body)) for body in own.phGraph_out]
        self._open.append(_Node(graph, node, int(handle), bodies))
        self._move(bodies[0])

    def _leave(self, is_loop: bool, condition: int, limit: int) -> None:
        graph, node, handle, _ = self._open[-1]
        if is_loop:
            self._decide(handle, condition, limit)
        self._move(graph, node)
        self._open.pop()

    def _position(self) -> tuple[Any, list[Any]]:
        """The graph that is being captured, and the nodes that the next one will follow."""
        code, status, _, graph, lasts, *_ = cu.cuStreamGetCaptureInfo(self._stream)
        if code or status != cu.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_ACTIVE:
            raise ExecutionError("the capture has ended")
        return graph, lasts

    def _move(self, graph: Any, *lasts: Any) -> None:
        """Goes on in another graph, after some of its nodes."""
        call(cu.cuStreamEndCapture, self._stream)
        call(cu.cuStreamBeginCaptureToGraph, self._stream, graph, *_edges_from(lasts), _RELAXED)

    def finish(self, is_whole: bool) -> Graph | None:
        """Gives the graph, if all the work was queued and recorded."""
        queue = self._queue
        code, captured = cu.cuStreamEndCapture(self._stream)
        is_sound = is_whole and not queue.is_spoiled
        queue.is_recording = queue.is_spoiled = False
        queue.operations = self._earlier_operations
        self._use(STREAM)
        cu.cuStreamDestroy(self._stream)
        if code:
            return None
        # A body belongs to the graph that it is in.
        whole, graph = self._open[0].graph if self._open else captured, None
        with suppress(ExecutionError):
            if is_sound and self._has_loops:
                graph = GraphWithLoops(self._gpu, whole, self._decider, self._owner)
            elif is_sound:
                graph = Graph(self._gpu, whole)
        if graph and self._conditions:
            # The handles of its conditions are the captured graph's.
            weakref.finalize(graph, self._gpu.discard, cu.cuGraphDestroy, whole).atexit = False
        else:
            cu.cuGraphDestroy(whole)
        return graph


def _edges_from(nodes: Sequence[Any]) -> tuple[list[Any], list[Any], int]:
    return list(nodes), [cu.CUgraphEdgeData() for _ in nodes], len(nodes)
