# pyright: basic
"""Compiles LLVM IR for this process: on all cores, and each part only once."""

import atexit
import ctypes
import os
from collections import abc
from collections.abc import Callable, Iterable, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Protocol

from llvmlite.binding import ffi

from xhlo.lowering.llvm.machine import Backend, Machine, c_function
from xhlo.machine.target import Target
from xhlo.runtime.capacity import thread_count
from xhlo.runtime.forks import held_across_forks
from xhlo.runtime.language.layouts import items
from xhlo.runtime.language.unit import NativeUnit
from xhlo.runtime.loader import LLVM_LOCK
from xhlo.runtime.native import code_generation as native
from xhlo.runtime.recent import Recent

KEPT_BYTES = 32 << 20
"""Of object files or PTX, which take some KiB each."""

WORKERS = NativeUnit(
    native.initialize,
    native.push,
    native.start,
    native.wait_for,
    native.stop,
    imports=lambda: {name: c_function(name) for name in native.llvmlite.__annotations__},
)


class Source(Protocol):
    """What is compiled by itself: a piece for the CPU, or a GPU's kernel."""

    @property
    def key(self) -> str:
        """A digest of its code."""
        ...

    def alone(self) -> str:
        """A module of LLVM IR."""
        ...


class Generator:
    """One processor's. `LLVM_LOCK` guards it, so threads may share it."""

    def __init__(self, new_machine: Callable[[], Backend]) -> None:
        self._new_machine, self._queue = new_machine, native.Queue()
        WORKERS.function(native.initialize)(self._queue)
        self._push = WORKERS.function(native.push)
        self._start = WORKERS.function(native.start, keeps_gil=False)
        self._wait_for = WORKERS.function(native.wait_for, keeps_gil=False)
        self._stop = WORKERS.function(native.stop, keeps_gil=False)
        self._machines = [new_machine()]
        self._workers: list[native.Worker] = []
        self._jobs: dict[str, native.Job] = {}
        self._code = Recent[bytes](KEPT_BYTES)

    def begin(self, sources: Iterable[Source]) -> None:
        """Has the other cores start on those that are new, and leaves one core to the caller."""
        with LLVM_LOCK:
            for source in sources:
                if source.key not in self._jobs and not self._code.find(self._place(source.key)):
                    self._job_for(source)
            self._hire(thread_count() - 1)

    def compile(self, sources: Sequence[Source]) -> list[bytes]:
        """The code of each: an object file, or PTX. All cores work on it."""
        with ending_workers_on_error():
            self.begin(sources)
            codes = list(map(self._code_of, sources))
            self._take_finished()  # Such as those of kernels that turned out to be unused.
            return codes

    def _code_of(self, source: Source) -> bytes:
        while True:
            with LLVM_LOCK:
                if code := self._code.find(self._place(source.key)):
                    break
                if (job := self._job_for(source)).is_done:
                    code = self._take(source.key)
                    break
                self._hire(thread_count())
            self._wait_for(self._queue, job)
        self._code.keep(self._place(source.key), code, len(code))
        return code

    def _place(self, key: str) -> tuple[str, str]:
        return self._machines[0].description, key

    def stop(self) -> None:
        """Ends the workers. Whoever waits for a job that they have dropped asks for it again."""
        with LLVM_LOCK:
            self._stop(self._queue)
            self._take_finished()
            self._jobs.clear()

    def _job_for(self, source: Source) -> native.Job:
        if (job := self._jobs.get(source.key)) is None:
            ir = f"{self._machines[0].heading}\n{source.alone()}".encode()
            job = self._jobs[source.key] = native.Job(ir)
            self._push(self._queue, ctypes.addressof(job))
        return job

    def _hire(self, most: int) -> None:
        for _ in range(min(most - self._queue.working, self._queue.waiting)):
            idle = (worker for worker in self._workers if not worker.is_working)
            self._start(next(idle, None) or self._new_worker())

    def _new_worker(self) -> native.Worker:
        if self._workers:
            self._machines.append(self._new_machine())
        machine = self._machines[-1]
        passes = items(native.AddPass, list(map(c_function, machine.passes))), len(machine.passes)
        settings = *machine.addresses, machine.level, machine.makes_objects, *passes
        self._workers.append(native.Worker(ctypes.addressof(self._queue), *settings))
        return self._workers[-1]

    def _take_finished(self) -> None:
        with LLVM_LOCK:
            for key in [key for key, job in self._jobs.items() if job.is_done and not job.error]:
                self._take(key)

    def _take(self, key: str) -> bytes:
        job = self._jobs.pop(key)
        if not job.code:
            raise RuntimeError(f"LLVM refused our IR: {ctypes.string_at(job.error).decode()}")
        buffer = ctypes.cast(job.code, ffi.LLVMMemoryBufferRef)
        start, size = ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer)
        code = ctypes.string_at(start, size)
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
        self._code.put(self._place(key), code, len(code))
        return code


_GENERATORS: dict[tuple[str, ...], Generator] = {}


def generator_for(target: Target) -> Generator:
    """For code that runs on the CPU, which a GPU's entry function does too."""
    return _generator((target.triple, target.cpu), partial(Machine, target, for_here=True))


def ptx_generator_for(target: Target) -> Generator:
    from xhlo.lowering.nvptx.ptx import PtxMachine

    return _generator((target.gpu_arch,), partial(PtxMachine, target))


def _generator(processor: tuple[str, ...], new_machine: Callable[[], Backend]) -> Generator:
    with LLVM_LOCK:
        if processor not in _GENERATORS:
            _GENERATORS[processor] = Generator(new_machine)
        return _GENERATORS[processor]


@contextmanager
def ending_workers_on_error() -> abc.Generator[None]:
    """Nothing goes on compiling after an error, such as Ctrl-C."""
    try:
        yield
    except BaseException:
        _Rest().acquire()
        raise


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
