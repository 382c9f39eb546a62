"""The ranks of a communicator: what they agree on, and what they share."""

import hashlib
import os
import threading
import traceback
import weakref
from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

from mpi4py import MPI
from mpi4py.util import pkl5
from numpy.typing import NDArray

from xhlo.errors import ArgumentError, Error, ExecutionError, InvalidProgramError
from xhlo.runtime import capacity
from xhlo.runtime.abi import Arrays
from xhlo.runtime.function import CompiledFunction
from xhlo.runtime.mpi.endings import Team, abort
from xhlo.runtime.signature import leaves, nested


class Job:
    """Every method is called by all ranks."""

    def __init__(self, communicator: MPI.Intracomm) -> None:
        self.rank, self.size = communicator.rank, communicator.size
        self._given = communicator
        self.team = Team.of(communicator)
        with self.team.step():
            neighbours = communicator.Split_type(MPI.COMM_TYPE_SHARED)
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        sharers = sum(not cores.isdisjoint(each) for each in neighbours.allgather(cores))
        capacity.share_cores(sharers)
        neighbours.Free()

    def own_communicator(self) -> MPI.Intracomm:
        """One whose messages cannot be mistaken for anyone else's."""
        communicator = self._given.Dup()
        communicator.Set_errhandler(MPI.ERRORS_RETURN)
        return communicator

    def messenger(self) -> "Messenger":
        return Messenger(self.own_communicator())

    @contextmanager
    def together(self) -> Generator[None]:
        """If the block fails on any rank, it fails on all."""
        try:
            yield
        except BaseException as error:
            self._given.allgather(str(error) if isinstance(error, Error) else repr(error))
            raise
        for rank, failure in enumerate(self._given.allgather(None)):
            if failure is not None:
                raise ExecutionError(f"rank {rank} failed: {failure.removeprefix('error: ')}")

    def require_same(self, what: str, text: str) -> None:
        digests = self._given.allgather(hashlib.sha256(text.encode(errors="replace")).digest())
        if others := [rank for rank, digest in enumerate(digests) if digest != digests[0]]:
            raise InvalidProgramError(f"ranks 0 and {others[0]} hold different {what}")


class RankFunction(CompiledFunction):
    """One rank's part in a program that talks. If it fails, the others would wait for ever."""

    def __init__(self, function: CompiledFunction, team: Team) -> None:
        super().__init__(function.signature)
        self.feeds, self._function, self._team = function.feeds, function, team
        self._running = threading.Lock()

    def __call__(self, *arguments: Any) -> Any:
        with self._running, self._team.step():
            try:
                return self._function(*arguments)
            except ArgumentError:
                # Nothing has run, so the caller may still make the call that the others expect.
                raise
            except Error as error:
                abort(str(error))
            except BaseException:
                abort(traceback.format_exc())

    def run(self, arrays: tuple[NDArray[Any], ...]) -> Arrays:
        return list(leaves(self(*nested(self.signature.parameters, iter(arrays)))))


class Messenger:
    """Carries the interpreter's messages, as Python objects."""

    def __init__(self, communicator: MPI.Intracomm) -> None:
        self._communicator = pkl5.Intracomm(communicator)
        self._pending: list[pkl5.Request] = []
        weakref.finalize(self, communicator.free).atexit = False

    def send(self, target: int, tag: int, arrays: Arrays) -> None:
        self._pending = [request for request in self._pending if not request.test()[0]]
        self._pending.append(self._communicator.isend(list(arrays), target, tag))

    def receive(self, source: int, tag: int) -> Arrays:
        return self._communicator.recv(None, source, tag)

    def flush(self) -> None:
        pkl5.Request.waitall(self._pending)
