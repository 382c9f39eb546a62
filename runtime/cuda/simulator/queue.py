"""The simulator's side of `abi.Device`. It runs work as it comes, or keeps it while recording."""

import ctypes
from collections.abc import Callable, Generator
from contextlib import contextmanager
from functools import partial
from typing import TypeAlias

from xhlo.errors import ExecutionError
from xhlo.runtime.cuda.abi import PREDICATE, Device, Mark
from xhlo.runtime.cuda.simulator.core.requests import SimulatedDevice
from xhlo.runtime.cuda.simulator.memory import Memory
from xhlo.runtime.cuda.simulator.module import SimulatedModule
from xhlo.runtime.cuda.simulator.processor import processor

PATIENCE = 1
"""Less than a GPU has, so that short loops too take both of the host function's ways."""

Work: TypeAlias = Callable[[], None]


class SimulatedQueue:
    """For one call."""

    def __init__(self, module: SimulatedModule, memory: Memory) -> None:
        self._module, self._memory = module, memory
        self._bodies: list[list[Work]] = []
        """Those that are being recorded, the outermost first."""

    @contextmanager
    def device(self) -> Generator[Device]:
        handlers = self._launch, self._copy, self._read, self._mark
        self._device = SimulatedDevice(*processor().requests, False, PATIENCE, *handlers)
        try:
            yield self._device
        finally:
            del self._device  # The cycle would keep the call's memory alive.

    def _submit(self, work: Work) -> None:
        if self._bodies:
            self._bodies[-1].append(work)
        else:
            work()

    def _launch(self, number: int, packed: int) -> None:
        kernel = self._module.kernels[number]
        values = (ctypes.c_int64 * len(kernel.parameters)).from_address(packed)
        self._submit(partial(self._module.launch, kernel, list(values), self._memory))

    def _copy(self, target: int, source: int, size: int) -> None:
        self._submit(partial(self._memory.copy, target, source, size))

    def _read(self, target: int, source: int, size: int) -> None:
        if self._bodies:
            raise ExecutionError("the host reads from the device while that is recording")
        self._memory.read(target, source, size)

    def _mark(self, kind: int, condition: int, limit: int) -> None:
        holds, bodies = partial(self._holds, condition, limit), self._bodies
        if kind == Mark.END_LOOP:
            self._submit(partial(_repeat, holds, bodies.pop()))
        elif kind == Mark.END_IF:
            self._submit(partial(_branch, holds, otherwise=bodies.pop(), then=bodies.pop()))
        else:
            bodies.append([])
        self._device.is_recording = bool(bodies)

    def _holds(self, condition: int, limit: int) -> bool:
        value = ctypes.c_uint8() if limit == PREDICATE else ctypes.c_uint32()
        self._memory.read(ctypes.addressof(value), condition, ctypes.sizeof(value))
        return value.value != 0 if limit == PREDICATE else value.value <= limit


def _repeat(holds: Callable[[], bool], body: list[Work]) -> None:
    while holds():
        for work in body:
            work()


def _branch(holds: Callable[[], bool], then: list[Work], otherwise: list[Work]) -> None:
    for work in then if holds() else otherwise:
        work()
