"""Connects a compiled program to its feeds, and to the other ranks if there are any."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from xhlo.errors import ArgumentError
from xhlo.runtime import externs, feeds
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
    executable: Executable, job: Job | None, load: Callable[[Executable], CompiledFunction]
) -> CompiledFunction:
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
    with together(job), externs.providing(binders):
        function = load(executable)
    function.feeds = queues
    return guarded(function, job) if job and transfers else function


def together(job: Job | None) -> AbstractContextManager[None]:
    return job.together() if job else nullcontext()


def guarded(function: CompiledFunction, job: Job) -> CompiledFunction:
    from xhlo.runtime.mpi.job import RankFunction

    return RankFunction(function, job.team)
