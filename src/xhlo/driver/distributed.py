"""Connects a compiled program to its feeds, and to the other ranks if there are any."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from xhlo.errors import ArgumentError
from xhlo.runtime import externs, feeds
from xhlo.runtime.abi import Array
from xhlo.runtime.executable import Executable
from xhlo.runtime.function import CompiledFunction
from xhlo.runtime.mpi import abi

if TYPE_CHECKING:
    from xhlo.runtime.mpi.job import Job


def job_of(communicator: Any) -> Job | None:
    """Nothing for a single rank. Whoever has a communicator has imported mpi4py already."""
    if communicator is None:
        return None
    library = sys.modules.get("mpi4py.MPI")
    if not (library and isinstance(communicator, library.Intracomm) and communicator):
        raise ArgumentError(f"the communicator is {communicator!r}, not an Intracomm of mpi4py")
    if communicator.size == 1:
        return None

    from xhlo.runtime.mpi.job import Job

    return Job(communicator)


def connect(
    executable: Executable,
    job: Job | None,
    load: Callable[[Executable], CompiledFunction],
    transport: externs.Binder | None = None,
) -> CompiledFunction:
    """Transfers go through the job's MPI, or else through `transport`."""
    queues = feeds.Feeds(executable.externs)
    binders: dict[str, externs.Binder] = dict.fromkeys(
        feeds.TARGETS, partial(externs.python_entry, queues.bind)
    )
    transfers = [call for call in executable.externs if call.target in abi.TARGETS]
    if job:
        # A wait's operands depend on how this rank's kernels were fused.
        plan = [(call.target, call.config, call.results) for call in transfers]
        job.require_same("plans for their transfers; give all one platform and passes", repr(plan))
    if job and transfers:
        from xhlo.runtime.mpi.steps import Transfers

        bind = Transfers(job.own_communicator()).bind
        entries = {call: bind(call) for call in dict.fromkeys(transfers)}
        binders |= dict.fromkeys(abi.TARGETS, entries.__getitem__)
    elif transport:
        binders |= dict.fromkeys(abi.TARGETS, transport)
    with together(job), externs.providing(binders):
        function = load(executable)
    function.feeds, function.executable = queues, executable
    return guarded(function, job) if job and transfers else function


def connect_threads(
    executable: Executable, ranks: int, load: Callable[[Executable], CompiledFunction]
) -> CompiledFunction:
    """All ranks, in this process."""
    from xhlo.runtime.local_ranks import Network, Rank, ThreadedFunction

    network, reducer = Network(), cache(_reducer)
    binds = [Rank(number, network, reducer).bind for number in range(ranks)]
    transports = [partial(externs.in_place_entry, bind) for bind in binds]
    return ThreadedFunction([connect(executable, None, load, x) for x in transports], network)


def _reducer(type: Array, count: int, operation: str) -> CompiledFunction:
    from xhlo.driver.compiler import compile

    lines = [f"x{k} = {type} parameter({k})" for k in range(count)]
    lines += ["y0 = copy(x0)"]
    lines += [f"y{k} = {abi.OPCODES[operation]}(y{k - 1}, x{k})" for k in range(1, count)]
    return compile("\n".join(["ENTRY fold {", *lines, "}"]))


def together(job: Job | None) -> AbstractContextManager[None]:
    return job.together() if job else nullcontext()


def guarded(function: CompiledFunction, job: Job) -> CompiledFunction:
    from xhlo.runtime.mpi.job import RankFunction

    return RankFunction(function, job.team)
