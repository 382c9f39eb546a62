"""Ends the whole job when a rank fails, or has gone while others wait for it.

A rank that exits finalises MPI, which waits for all ranks, and those may be waiting for it. Python
does not tell its exit status, and 0 would prove nothing. So ranks count the compilations and calls
that they make together, and tell each other the count as they leave. A thread aborts the job if its
rank is stuck in a step that a departed rank never took. A call itself sends nothing for this.
"""

import os
import sys
import threading
import time
from collections.abc import Generator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NoReturn

from mpi4py import MPI

from xhlo.errors import ArgumentError
from xhlo.runtime.mpi import RANK_PROCESS

_LAST_WORDS_SECONDS = 0.2
"""For the launcher to pass on what a rank has written, before the abort ends that too."""

_PATIENCE_SECONDS = 0.5
"""A step that lasts longer is checked."""

_FAREWELL_BYTES = 512

_LOCK = threading.RLock()
_LEFT = threading.Event()
_TEAMS: list["Team"] = []


class Team:
    """The ranks of a communicator, and the steps that this one has taken with the others."""

    def __init__(self, communicator: MPI.Intracomm) -> None:
        self.group = communicator.Get_group()
        self._steps, self._unfinished, self._refusal = 0, set[int](), ""
        self._communicator = _meet(communicator)
        self._others = [rank for rank in range(communicator.size) if rank != communicator.rank]
        # Farewells come and go while MPI is finalised, when Python's memory has been freed.
        inboxes = [MPI.Alloc_mem(_FAREWELL_BYTES) for _ in self._others]
        self._farewells = [
            (inbox, self._communicator.Irecv(inbox, rank))
            for inbox, rank in zip(inboxes, self._others, strict=True)
        ]
        if MPI.Query_thread() == MPI.THREAD_MULTIPLE:
            threading.Thread(target=self._watch, name="xhlo watchdog", daemon=True).start()

    @staticmethod
    def of(communicator: MPI.Intracomm) -> "Team":
        """Communicators with the same ranks share one."""
        _install_hooks()
        group = communicator.Get_group()
        team = next((each for each in _TEAMS if each.group.Compare(group) != MPI.UNEQUAL), None)
        group.Free()
        if team is None:
            _TEAMS.append(team := Team(communicator))
        return team

    @contextmanager
    def step(self) -> Generator[None]:
        """Around what all ranks have to do. With wrong arguments, nothing has been done yet."""
        with _LOCK:
            self._steps = number = self._steps + 1
            self._unfinished.add(number)
            self._refusal = ""
        try:
            yield
        except ArgumentError as error:
            with _LOCK:
                self._steps -= 1
                self._refusal = str(error)
            raise
        finally:
            self._unfinished.discard(number)

    def say_farewell(self) -> None:
        words = f"{MPI.COMM_WORLD.rank} {self._steps - len(self._unfinished)} {self._refusal}"
        outbox = MPI.Alloc_mem(_FAREWELL_BYTES)
        outbox[:] = words.encode(errors="replace")[:_FAREWELL_BYTES].ljust(_FAREWELL_BYTES)
        sent = [self._communicator.Isend(outbox, rank) for rank in self._others]
        for request in [*sent, *(request for _, request in self._farewells)]:
            request.free()

    def _watch(self) -> None:
        earlier: set[int] = set()
        while not _LEFT.wait(_PATIENCE_SECONDS):
            with _LOCK:
                if (slow := earlier & self._unfinished) and not _LEFT.is_set():
                    self._require_others(max(slow))
                earlier = self._unfinished.copy()

    def _require_others(self, step: int) -> None:
        for inbox, request in self._farewells:
            if request.Test():
                rank, steps, refusal = inbox.tobytes().decode(errors="replace").split(" ", 2)
                if int(steps) < step:
                    _abandoned_by(int(rank), refusal.rstrip())


def _meet(communicator: MPI.Intracomm) -> MPI.Intracomm:
    """A copy of `communicator`. Until ranks have one, farewells go through MPI's name service.

    A message on the user's own communicator could be taken by one of the user's receives.
    """
    copy, request = communicator.Idup()
    group, world = communicator.Get_group(), MPI.COMM_WORLD.Get_group()
    # If the next rank is waiting here too, it asks after the one beyond it.
    (neighbour,) = group.Translate_ranks([(communicator.rank + 1) % communicator.size], world)
    next_check = time.monotonic() + _PATIENCE_SECONDS
    while not request.Test():
        time.sleep(0.001)
        if time.monotonic() > next_check:
            next_check = time.monotonic() + _PATIENCE_SECONDS
            with suppress(MPI.Exception, NotImplementedError):
                MPI.Lookup_name(_departure_name(neighbour))
                _abandoned_by(neighbour)
    return copy


def _departure_name(rank: int) -> str:
    """One name service may serve several jobs, and the processes that they spawn."""
    job = ".".join(os.environ.get(name, "") for name in ("PMIX_NAMESPACE", "SLURM_JOB_ID"))
    return f"xhlo.{job}.{os.getpid() if MPI.Comm.Get_parent() else 0}.{rank}"


def _abandoned_by(rank: int, refusal: str = "") -> NoReturn:
    reason = f"\nrank {rank}: {refusal}" if refusal else ""
    abort(f"error: rank {rank} has ended, and this rank still waits for it{reason}")


def leave() -> None:
    """Tells the other ranks that this one takes no more steps. It waits for none of them."""
    if _LEFT.is_set() or not _is_rank():
        return
    with _LOCK:
        _LEFT.set()
        for team in _TEAMS:
            team.say_farewell()
        with suppress(MPI.Exception, NotImplementedError):
            MPI.Publish_name(_departure_name(MPI.COMM_WORLD.rank), "ended")


def abort(message: str = "") -> NoReturn:
    """Ends all ranks of the job."""
    try:
        sys.stderr.write(f"rank {MPI.COMM_WORLD.rank}: {message.rstrip()}\n" if message else "")
        sys.stderr.flush()
        sys.stdout.flush()
    finally:
        time.sleep(_LAST_WORDS_SECONDS)
        MPI.COMM_WORLD.Abort(1)


def _is_rank() -> bool:
    is_running = os.getpid() == RANK_PROCESS and MPI.Is_initialized() and not MPI.Is_finalized()
    return is_running and MPI.COMM_WORLD.size > 1


@cache
def _install_hooks() -> None:
    """An uncaught exception aborts at once: after a thread's, the rank might never leave."""
    show, show_of_thread = sys.excepthook, threading.excepthook

    def on_exception(*details: Any) -> None:
        show(*details)
        if _is_rank():
            abort()

    def on_exception_in_thread(details: threading.ExceptHookArgs) -> None:
        show_of_thread(details)
        if details.exc_type is not SystemExit and _is_rank():
            abort()

    def on_finalize(*_: object) -> None:
        leave()

    sys.excepthook, threading.excepthook = on_exception, on_exception_in_thread
    # MPI_Finalize begins by deleting this, so a rank that calls it by itself leaves too.
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=on_finalize), None)
