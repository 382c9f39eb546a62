# pyright: basic
"""Compiles pieces of LLVM IR for this process: on all cores, and each only once."""

import atexit
import ctypes
import os
from collections.abc import Iterable, Mapping
from types import TracebackType

from llvmlite.binding import ffi

from xhlo.lowering.llvm.machine import OPTIMIZATIONS, Machine, c_function
from xhlo.lowering.llvm.pieces import Piece
from xhlo.machine.target import Target
from xhlo.runtime.capacity import thread_count
from xhlo.runtime.forks import held_across_forks
from xhlo.runtime.language.layouts import items
from xhlo.runtime.language.unit import NativeUnit
from xhlo.runtime.loader import LLVM_LOCK
from xhlo.runtime.native import code_generation as native
from xhlo.runtime.recent import Recent

KEPT_BYTES = 32 << 20
"""Of object files, which take a few KiB each."""

WORKERS = NativeUnit(
    native.initialize,
    native.push,
    native.start,
    native.wait_for,
    native.stop,
    imports=lambda: {name: c_function(name) for name in native.llvmlite.__annotations__},
)


class Generator:
    """One processor's. `LLVM_LOCK` guards it, so threads may share it.

    An error inside `with generator:`, such as Ctrl-C, ends its workers.
    """

    def __init__(self, target: Target) -> None:
        self._target, self._queue = target, native.Queue()
        WORKERS.function(native.initialize)(self._queue)
        self._push = WORKERS.function(native.push)
        self._start = WORKERS.function(native.start, keeps_gil=False)
        self._wait_for = WORKERS.function(native.wait_for, keeps_gil=False)
        self._stop = WORKERS.function(native.stop, keeps_gil=False)
        self._passes = items(native.AddPass, list(map(c_function, OPTIMIZATIONS)))
        self._machines = [Machine(target, for_here=True)]
        self._workers: list[native.Worker] = []
        self._jobs: dict[str, native.Job] = {}
        self._objects = Recent[bytes](KEPT_BYTES)

    def begin(self, pieces: Iterable[Piece]) -> None:
        """Has the other cores start on these pieces, and leaves one to the caller."""
        with LLVM_LOCK:
            for piece in pieces:
                if self._objects.get(piece.key) is None:
                    self._job_for(piece)
            self._hire(thread_count() - 1)

    def object_files(self, entry: Piece) -> dict[str, bytes]:
        """The code of a piece and of all that it calls, by their keys. All cores work on it."""
        with self:
            self.begin(pieces := entry.linked())
            objects = {piece.key: self._object_code(piece) for piece in pieces}
            self._take_finished()  # Such as those of kernels that turned out to be unused.
            return objects

    def _object_code(self, piece: Piece) -> bytes:
        while True:
            with LLVM_LOCK:
                if (code := self._objects.get(piece.key)) is not None:
                    return code
                if (job := self._job_for(piece)).is_done:
                    return self._take(piece.key)
                self._hire(thread_count())
            self._wait_for(self._queue, job)

    def learn(self, objects: Mapping[str, bytes]) -> None:
        """Takes note of the code of pieces, by their keys."""
        for key, code in objects.items():
            self._objects.put(key, code, len(code))

    def stop(self) -> None:
        """Ends the workers. Whoever waits for a piece that they have dropped asks for it again."""
        with LLVM_LOCK:
            self._stop(self._queue)
            self._take_finished()
            self._jobs.clear()

    def __enter__(self) -> "Generator":
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        if error is not None:
            self.stop()

    def _job_for(self, piece: Piece) -> native.Job:
        if (job := self._jobs.get(piece.key)) is None:
            ir = f"{self._machines[0].heading}\n{piece.alone()}".encode()
            job = self._jobs[piece.key] = native.Job(ir, self._passes, len(OPTIMIZATIONS))
            self._push(self._queue, ctypes.addressof(job))
        return job

    def _hire(self, most: int) -> None:
        for _ in range(min(most - self._queue.working, self._queue.waiting)):
            idle = (worker for worker in self._workers if not worker.is_working)
            self._start(next(idle, None) or self._new_worker())

    def _new_worker(self) -> native.Worker:
        if self._workers:
            self._machines.append(Machine(self._target, for_here=True))
        worker = native.Worker(ctypes.addressof(self._queue), self._machines[-1].address)
        self._workers.append(worker)
        return worker

    def _take_finished(self) -> None:
        with LLVM_LOCK:
            for key in [key for key, job in self._jobs.items() if job.is_done and not job.error]:
                self._take(key)

    def _take(self, key: str) -> bytes:
        job = self._jobs.pop(key)
        if not job.object_file:
            raise RuntimeError(f"LLVM refused our IR: {ctypes.string_at(job.error).decode()}")
        buffer = ctypes.cast(job.object_file, ffi.LLVMMemoryBufferRef)
        start, size = ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer)
        code = ctypes.string_at(start, size)
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
        self.learn({key: code})
        return code


_GENERATORS: dict[tuple[str, str], Generator] = {}


def generator_for(target: Target) -> Generator:
    with LLVM_LOCK:
        if (processor := (target.triple, target.cpu)) not in _GENERATORS:
            _GENERATORS[processor] = Generator(target)
        return _GENERATORS[processor]


class _Rest:
    """A lock that is taken by ending all workers. Neither a fork nor an exit may catch one in LLVM.

    A fork holds `LLVM_LOCK` too, so that none starts meanwhile.
    """

    def acquire(self, blocking: bool = True) -> bool:
        for generator in list(_GENERATORS.values()):
            generator.stop()
        return True

    def release(self) -> None:
        pass


def _renew_queues() -> None:
    """A thread that the child of a fork lacks may have been waiting for a job."""
    for generator in _GENERATORS.values():
        WORKERS.function(native.initialize)(generator._queue)


atexit.register(held_across_forks(_Rest()).acquire)
os.register_at_fork(after_in_child=_renew_queues)
