"""The platform `interpreter`: the reference interpreter, behind the same calls as compiled code."""

import threading
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Operation, Region

from xhlo.dialects import hlo
from xhlo.dialects.hlo.devices import Devices
from xhlo.dialects.types.arrays import Dims
from xhlo.driver.survey import Survey
from xhlo.reference.collectives import Rank
from xhlo.reference.interpreter import Interpreter, Values
from xhlo.reference.mailboxes import Mailboxes, Port
from xhlo.runtime import custom_calls, feeds
from xhlo.runtime.abi import Array, Arrays, Extern
from xhlo.runtime.bounded import with_true_sizes
from xhlo.runtime.externs import RNG_STATE
from xhlo.runtime.forks import freed_by_forks
from xhlo.runtime.function import CompiledFunction
from xhlo.runtime.signature import TOKEN, Signature, leaves, tree_of

if TYPE_CHECKING:
    from xhlo.runtime.mpi.job import Messenger

Observer: TypeAlias = Callable[[Operation, Sequence[Any], Sequence[Any]], None]
"""Is shown each op that has run, with its operands and its results."""


class _Interpreter(Interpreter):
    """As a thread among others, it ends when they do. Only the main thread hears Ctrl-C."""

    observer: Observer | None = None

    def _evaluate(self, op: Operation, operands: list[Any], values: Values) -> Sequence[Any]:
        results = super()._evaluate(op, operands, values)
        if self.observer:
            self.observer(op, operands, results)
        return results

    def _run(self, region: Region, arguments: Sequence[Any], values: Values) -> list[Any]:
        if isinstance(port := self.rank.network, Port):
            port.require_peers()
        return super()._run(region, arguments, values)


class InterpretedFunction(CompiledFunction):
    """One rank. Without a `messenger` it is alone, or part of a `ReplicatedFunction`."""

    def __init__(
        self,
        module: ModuleOp,
        survey: Survey,
        seed: int,
        devices: Devices,
        number: int = 0,
        messenger: "Messenger | None" = None,
    ) -> None:
        super().__init__(Signature.of(module))
        self.module = module
        calls = {op: _extern(op) for op in survey.calls if op.target != RNG_STATE}
        transfers = {op: _feed(op) for op in survey.transfers if op.host_channel is not None}
        self.feeds = feeds.Feeds([*calls.values(), *transfers.values()])
        handlers = {
            op: (self.feeds if call.target in feeds.TARGETS else custom_calls).bind(call)
            for op, call in [*calls.items(), *transfers.items()]
        }

        def handle(op: Any, arrays: Arrays) -> Arrays:
            return handlers[op](*arrays)

        self._interpreter, self._messenger = _Interpreter(module, seed, handle), messenger
        self._interpreter.rank = Rank(number, devices, messenger or Mailboxes(1).port(0), handle)

    def run(self, arrays: tuple[NDArray[Any], ...]) -> Arrays:
        results = self._interpreter(arrays)
        if self._messenger:
            self._messenger.flush()
        return results

    def watch(self, observer: Observer) -> None:
        self._interpreter.observer = observer

    def run_on(self, arrays: Arrays, port: Port) -> Arrays:
        # A copy, since this rank may still be winding up an earlier call that has failed.
        twin = copy(self)
        twin._interpreter = copy(self._interpreter)
        twin._interpreter.rank = replace(self._interpreter.rank, network=port)
        return with_true_sizes(twin).run(tuple(arrays))


class ReplicatedFunction(CompiledFunction):
    """All ranks, as threads. It takes a tuple of arguments for each, and gives their results."""

    def __init__(self, replicas: Sequence[InterpretedFunction]) -> None:
        super().__init__(with_true_sizes(replicas[0]).signature.replicated(len(replicas)))
        self.replicas = replicas
        """Each has feeds of its own."""
        self._running = freed_by_forks(threading.RLock())

    def run(self, arrays: tuple[NDArray[Any], ...]) -> Arrays:
        width = len(arrays) // len(self.replicas)
        programs = [
            partial(replica.run_on, arrays[k * width : (k + 1) * width])
            for k, replica in enumerate(self.replicas)
        ]
        with self._running:
            return [x for results in Mailboxes(len(programs)).run(programs) for x in results]


def _feed(op: hlo.TransferOp) -> Extern:
    payload, channel = tuple(_in_memory(op.payload, ())), str(op.host_channel)
    if isinstance(op, hlo.InwardOp):
        return Extern(feeds.INFEED, channel, (), payload)
    return Extern(feeds.OUTFEED, channel, payload, ())


def _extern(op: hlo.ExternalOp) -> Extern:
    operands = _in_memory(op.operand_types, op.operand_layouts)
    results = _in_memory(op.result_types, op.result_layouts)
    declared = (x.shape for x in _in_memory([*op.operand_types, *op.result_types], ()))
    shapes = op.declared_shapes or tuple(declared)
    return Extern(op.target, op.config, tuple(operands), tuple(results), op.aliases, shapes)


def _in_memory(types: Sequence[Attribute], layouts: Sequence[Dims]) -> Iterator[Array]:
    """The leaves of `types`, each with its dimensions in the order of its layout."""
    remaining = iter(layouts)
    for leaf in leaves(tuple(map(tree_of, types))):
        layout = () if leaf is TOKEN else next(remaining, ())
        yield Array(leaf.element, tuple(leaf.shape[d] for d in reversed(layout)) or leaf.shape)
