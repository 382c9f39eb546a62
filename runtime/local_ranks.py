"""Runs the ranks of a program as threads of this process. Its transfers are copies between them."""

import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xhlo.errors import ExecutionError, UnsupportedError
from xhlo.runtime import threads
from xhlo.runtime.abi import Array, Arrays, Extern
from xhlo.runtime.bounded import with_true_sizes
from xhlo.runtime.forks import freed_by_forks
from xhlo.runtime.function import CompiledFunction
from xhlo.runtime.mpi.abi import Transfer

Reducer: TypeAlias = Callable[[Array, int, str], Callable[..., NDArray[Any]]]
"""Compiles a function of so many arrays of a type, which folds them by an operation of MPI's."""


class _AbandonedError(ExecutionError):
    """Ends a rank after another has failed."""


class Network:
    """A queue from each rank to each, for each tag."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self.reset()

    def reset(self) -> None:
        self._queues = defaultdict[tuple[int, ...], SimpleQueue[Any]](SimpleQueue)
        self._is_abandoned = False

    def _queue(self, *route: int) -> SimpleQueue[Any]:
        with self._guard:
            if self._is_abandoned:
                raise _AbandonedError("another device has failed")
            return self._queues[route]

    def put(self, source: int, target: int, tag: int, array: NDArray[Any]) -> None:
        self._queue(source, target, tag).put(array)

    def get(self, source: int, target: int, tag: int) -> NDArray[Any]:
        if (array := self._queue(source, target, tag).get()) is None:
            raise _AbandonedError("another device has failed")
        return array

    def abandon(self) -> None:
        with self._guard:
            self._is_abandoned = True
            for queue in self._queues.values():
                queue.put(None)


class Rank:
    """One rank's part in each transfer. What it posts is a copy, so it never waits to send."""

    def __init__(self, number: int, network: Network, reducer: Reducer) -> None:
        self._number, self._network, self._reducer = number, network, reducer
        self._awaited: dict[int, Callable[[], None]] = {}

    def bind(self, call: Extern) -> Callable[..., None]:
        """A function of the operands and then the results, which it fills."""
        transfer, name = Transfer.parse(call.config), call.target.rpartition(".")[2]
        if name != "all_reduce":
            return partial(getattr(self, f"_{name}"), transfer)
        fold = self._reducer(call.operands[0], len(self._group(transfer)), transfer.reduction[1])
        return partial(self._all_reduce, transfer, fold)

    def _group(self, transfer: Transfer) -> Sequence[int]:
        return next((group for group in transfer.groups if self._number in group), ())

    def _exchange(self, transfer: Transfer, parts: Arrays) -> Arrays:
        """Sends one part to each member of the group, and gives what each has sent."""
        for member, part in zip(group := self._group(transfer), parts, strict=False):
            self._network.put(self._number, member, 0, part)
        return [self._network.get(member, self._number, 0) for member in group]

    def _rank(self, transfer: Transfer, result: Any) -> None:
        result[...] = self._number

    def _all_reduce(self, transfer: Transfer, fold: Any, x: Any, result: Any) -> None:
        result[...] = fold(*self._exchange(transfer, [x.copy()] * transfer.ranks))

    def _all_gather(self, transfer: Transfer, x: Any, result: Any) -> None:
        for k, row in enumerate(self._exchange(transfer, [x.copy()] * transfer.ranks)):
            result[k] = row

    def _all_to_all(self, transfer: Transfer, x: Any, result: Any) -> None:
        for k, row in enumerate(self._exchange(transfer, x.copy())):
            result[k] = row

    def _broadcast(self, transfer: Transfer, x: Any, result: Any) -> None:
        pairs = tuple((group[0], member) for group in transfer.groups for member in group)
        self._permute(transfer._replace(groups=pairs), x, result)

    def _permute(self, transfer: Transfer, x: Any, result: Any) -> None:
        self._send(transfer, x)
        self._receive(transfer._replace(slots=()), result)

    def _send(self, transfer: Transfer, *arrays: Any) -> None:
        for source, target in transfer.groups:
            for array in arrays if source == self._number else ():
                self._network.put(source, target, transfer.tag, array.copy())

    def _receive(self, transfer: Transfer, *results: Any) -> None:
        if transfer.slots:
            at_once = transfer._replace(slots=())
            self._awaited[transfer.slots[0]] = partial(self._receive, at_once, *results)
            return
        sources = [source for source, target in transfer.groups if target == self._number]
        for result in results:
            nothing = np.zeros((), f"V{result.itemsize}").view(result.dtype)
            route = self._number, transfer.tag
            result[...] = self._network.get(sources[0], *route) if sources else nothing

    def _wait(self, transfer: Transfer, *arrays: Any) -> None:
        for slot in self._awaited.keys() & transfer.slots:
            self._awaited.pop(slot)()


class ThreadedFunction(CompiledFunction):
    """Takes a tuple of arguments for each rank, and gives their results."""

    def __init__(self, replicas: Sequence[CompiledFunction], network: Network) -> None:
        self.replicas = list(map(with_true_sizes, replicas))
        self.executable = replicas[0].executable
        super().__init__(self.replicas[0].signature.replicated(len(replicas)))
        self._network, self._running = network, freed_by_forks(threading.RLock())

    def run(self, arrays: tuple[NDArray[Any], ...]) -> Arrays:
        # Ranks may be given the same array, and so none may overwrite it.
        views, width = [array.view() for array in arrays], len(arrays) // len(self.replicas)
        for view in views:
            view.flags.writeable = False
        calls = [
            partial(self._run_rank, replica, tuple(views[k * width : (k + 1) * width]))
            for k, replica in enumerate(self.replicas)
        ]
        with self._running:
            self._network.reset()
            self._stop(False)
            outcomes = threads.side_by_side(calls, self._abandon)
        if failures := [error for outcome in outcomes if (error := outcome.exception())]:
            raise min(failures, key=_is_secondary)
        return [array for outcome in outcomes for array in outcome.result()]

    def bind(self, arguments: Mapping[int, Any]) -> CompiledFunction:
        raise UnsupportedError("a compiled function with replicas cannot be bound")

    def _run_rank(self, replica: CompiledFunction, arrays: tuple[NDArray[Any], ...]) -> Arrays:
        try:
            return replica.run(arrays)
        except BaseException:
            self._abandon()
            raise

    def _abandon(self) -> None:
        self._network.abandon()
        self._stop(True)

    def _stop(self, is_stopped: bool) -> None:
        for replica in self.replicas:
            replica.stop_loops(is_stopped)


def _is_secondary(error: BaseException) -> bool:
    return isinstance(error, _AbandonedError | InterruptedError)
