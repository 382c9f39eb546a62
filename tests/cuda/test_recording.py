"""The graphs that marks become, on a mock of the driver's capture."""

import ctypes
from itertools import count
from types import SimpleNamespace

import pytest

import xhlo
from xhlo.runtime.cuda.abi import PREDICATE, Mark

pytest.importorskip("cuda.bindings")

from xhlo.runtime.cuda import native, recording
from xhlo.runtime.cuda.driver import STREAM, cu

OK, REFUSED = cu.CUresult.CUDA_SUCCESS, cu.CUresult.CUDA_ERROR_NOT_SUPPORTED
BODIES_AT = 32
"""The offset of `conditional.phGraph_out` in `CUgraphNodeParams`."""


class Driver:
    """A graph is a list of nodes, each of which must follow the one before."""

    def __init__(self):
        self.graphs, self.capturing, self.destroyed = {}, None, []
        self.numbers, self.arrays, self.handles = count(100), [], {}

    def _graph(self):
        self.graphs[number := next(self.numbers)] = []
        return number

    def _last(self, graph):
        return [cu.CUgraphNode(id(node)) for node in self.graphs[int(graph)][-1:]]

    def _require_last(self, graph, nodes):
        assert list(map(int, nodes)) == list(map(int, self._last(graph)))

    def work(self, *node):
        self.graphs[self.capturing].append([*node])

    def queue(self, stream, handle, condition, limit, owner):
        self.work("decide", self.handles[handle], condition, limit)

    def functions(self):
        def begin(stream, mode):
            self.capturing = self._graph()
            return (OK,)

        def resume(stream, graph, nodes, edges, length, mode):
            assert self.capturing is None
            self._require_last(graph, nodes)
            self.capturing = int(graph)
            return (OK,)

        def end(stream):
            graph, self.capturing = self.capturing, None
            return (OK, cu.CUgraph(graph)) if graph else (REFUSED, None)

        def position(stream):
            active = cu.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_ACTIVE
            return OK, active, 0, cu.CUgraph(self.capturing), self._last(self.capturing)

        def create_handle(graph, context, default, flags):
            self.handles[number := next(self.numbers)] = len(self.handles)
            return OK, cu.CUgraphConditionalHandle(number)

        def add(graph, nodes, edges, length, parameters):
            self._require_last(graph, nodes)
            own = parameters.conditional
            bodies = (ctypes.c_uint64 * own.size)(*(self._graph() for _ in range(own.size)))
            self.arrays.append(bodies)
            place = ctypes.c_uint64.from_address(parameters.getPtr() + BODIES_AT)
            place.value = ctypes.addressof(bodies)
            kind = cu.CUgraphConditionalNodeType(own.type).name.rpartition("_")[2]
            self.work(kind, self.handles[int(own.handle)], *map(self.graphs.get, bodies))
            return OK, *self._last(graph)

        return {
            "cuStreamCreate": lambda flags: (OK, cu.CUstream(7)),
            "cuStreamDestroy": lambda stream: (OK,),
            "cuStreamBeginCapture": begin,
            "cuStreamBeginCaptureToGraph": resume,
            "cuStreamEndCapture": end,
            "cuStreamGetCaptureInfo": position,
            "cuGraphConditionalHandleCreate": create_handle,
            "cuGraphAddNode_v2": add,
            "cuGraphInstantiate": lambda graph, flags: (OK, self.graphs[int(graph)]),
            "cuGraphDestroy": lambda graph: self.destroyed.append(int(graph)),
        }


@pytest.fixture
def driver(monkeypatch):
    driver = Driver()
    for name, function in driver.functions().items():
        monkeypatch.setattr(cu, name, function, raising=False)
    monkeypatch.setattr(recording, "decider_of", lambda gpu: driver)
    return driver


def record(driver, steps):
    """Each step is the name of a kernel, or a mark."""
    queue, streams = native.QueueState(has_conditions=True, operations=5), []
    gpu = SimpleNamespace(context=cu.CUcontext(1), discard=lambda *_: None)
    (own := recording.Recording(gpu, queue, streams.append)).begin()
    for step in steps:
        if not isinstance(step, str):
            own.mark(*step)
        elif not queue.is_spoiled:
            driver.work(step)
    graph = own.finish(is_whole=True)
    assert (own.depth, streams[-1], driver.capturing) == (0, STREAM, None)
    assert (queue.is_recording, queue.is_spoiled, queue.operations) == (False, False, 5)
    return graph


BRANCH = (Mark.IF, 16, 2), "then", (Mark.ELSE, 16, 2), (Mark.END_IF, 16, 2)
LOOP = "a", (Mark.LOOP, 8, PREDICATE), *BRANCH, "b", (Mark.END_LOOP, 8, PREDICATE), "c"


def test_a_branch_in_a_loop(driver):
    graph, again = record(driver, LOOP), ["decide", 0, 8, PREDICATE]
    body = [["decide", 1, 16, 2], ["IF", 1, [["then"]], []], ["b"], again]
    assert graph.handle == [["a"], again, ["WHILE", 0, body], ["c"]]
    assert isinstance(graph, recording.GraphWithLoops)


def test_a_call_need_not_wait_for_a_branch(driver):
    assert type(record(driver, BRANCH)) is recording.Graph


def test_of_a_spoiled_recording_only_the_outermost_graph_is_destroyed(driver, monkeypatch):
    monkeypatch.setattr(recording, "MOST_CONDITIONS", 1)
    assert record(driver, LOOP) is None
    assert driver.destroyed == [min(driver.graphs)]


@pytest.mark.parametrize(
    "name",
    [
        "cuStreamBeginCapture",
        "cuGraphAddNode_v2",
        "cuStreamBeginCaptureToGraph",
        "cuGraphInstantiate",
    ],
)
def test_a_refusal_gives_no_graph_and_no_error(driver, name, monkeypatch):
    monkeypatch.setattr(cu, name, lambda *_: (REFUSED, None))
    assert record(driver, LOOP) is None


def test_a_driver_that_cannot_load_the_decider(driver, monkeypatch):
    def refuse(gpu):
        raise xhlo.ExecutionError("loading the kernels failed")

    monkeypatch.setattr(recording, "decider_of", refuse)
    assert record(driver, LOOP) is None
