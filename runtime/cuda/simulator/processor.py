"""Loads the native core of the simulator, and runs one launch at a time on it."""

import mmap
import os
import threading
from functools import cache

import numpy as np
from numpy.typing import NDArray

from xhlo.errors import ArgumentError
from xhlo.runtime.cuda.abi import WARP_SIZE
from xhlo.runtime.cuda.simulator.core import (
    accesses,
    copies,
    counts,
    narrowing,
    scheduler,
    threads,
    warps,
)
from xhlo.runtime.cuda.simulator.core.requests import REQUESTS
from xhlo.runtime.cuda.simulator.core.threads import Launch, State
from xhlo.runtime.forks import freed_by_forks
from xhlo.runtime.language.translator import declaration
from xhlo.runtime.language.unit import NativeUnit
from xhlo.runtime.threads import interruptibly

_SERVICES = (
    *(threads.end, threads.barrier, threads.give_way, copies.copy, copies.settle),
    *(counts.load, counts.store, counts.atomic, counts.branch, accesses.fill),
    *(warps.lane, warps.offer, warps.meet, warps.exchanged, warps.warp_barrier),
    *(warps.shuffle, warps.offer_row, warps.take_pair, warps.read_described),
)

_CONVERSIONS = {each.__name__: each for each in narrowing.CONVERSIONS}
_FUNCTIONS = {f"sim.{each.__name__}": each for each in _SERVICES} | _CONVERSIONS
_FIELDS = {
    f"sim.{name}": start + getattr(struct, name).offset
    for struct, start in ((State, 0), (Launch, vars(State)["launch"].offset))
    for name in struct.__annotations__
}
"""The symbols that kernels may use: functions, and fields by their offsets in `State`."""

_CORE = NativeUnit(threads.state, scheduler.run, *_FUNCTIONS.values(), *REQUESTS)

_BUSY = freed_by_forks(threading.RLock())
"""The core keeps its state in globals, so it is loaded once and serves one launch at a time."""


def reserve(size: int) -> NDArray[np.uint8]:
    """Zeros that cost nothing until they are touched."""
    return np.frombuffer(mmap.mmap(-1, size + 1, mmap.MAP_PRIVATE), np.uint8)


def order_of(count: int) -> NDArray[np.int64]:
    """The order in which `count` blocks, warps or lanes take turns."""
    choice = os.environ.get("XHLO_SIM_ORDER", "forward")
    if choice in ("forward", "reverse"):
        return np.arange(count)[:: 1 if choice == "forward" else -1].copy()
    if not choice.isdecimal():
        raise ArgumentError(f"XHLO_SIM_ORDER is {choice!r}, not forward, reverse or a seed")
    return np.random.default_rng(int(choice)).permutation(count)


def _thread_order(count: int) -> NDArray[np.int64]:
    lanes = order_of(WARP_SIZE)
    order = WARP_SIZE * order_of(-(-count // WARP_SIZE))[:, None] + lanes
    if count % WARP_SIZE:
        return np.take_along_axis(order, np.argsort(order >= count, stable=True), axis=1)
    return order


@cache
def declarations() -> list[str]:
    """How a module of kernels declares the core's symbols."""
    fields = [f"@{name} = external global i8" for name in _FIELDS]
    return [*fields, *(declaration(name, each) for name, each in _FUNCTIONS.items())]


class Processor:
    def __init__(self) -> None:
        self._state = State.from_address(start := _CORE.address(threads.state))
        self.symbols = {name: _CORE.address(each) for name, each in _FUNCTIONS.items()}
        self.symbols |= {name: start + offset for name, offset in _FIELDS.items()}
        self.requests = [_CORE.address(each) for each in REQUESTS]
        self._run = _CORE.function(scheduler.run, keeps_gil=False)
        self._stacks = reserve(0)

    def run(self, launch: Launch, polls: bool) -> State | None:
        """Gives a launch its order of threads and its stacks. A fault returns the state at it."""
        launch.block_order = np.ctypeslib.as_ctypes(order_of(launch.block_count))
        launch.thread_order = np.ctypeslib.as_ctypes(_thread_order(launch.thread_count).ravel())
        with _BUSY:
            if len(self._stacks) < (needed := (launch.thread_count + 2) * launch.stack_bytes):
                self._stacks = reserve(needed)
            launch.stacks = self._stacks.ctypes.data
            self._state.launch = launch
            if polls:
                interruptibly(self._run, self._cancel)
            else:
                self._run()
            return State.from_buffer_copy(self._state) if self._state.fault else None

    def _cancel(self) -> None:
        self._state.launch.is_cancelled = True


def processor() -> Processor:
    with _BUSY:
        return _processor()


_processor = cache(Processor)
