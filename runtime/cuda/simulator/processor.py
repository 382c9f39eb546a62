"""Loads the native core of the simulator, and runs one launch at a time on it."""

import math
import mmap
import os
import threading
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xhlo.errors import ArgumentError
from xhlo.runtime.cuda.abi import WARP_SIZE, Kernel
from xhlo.runtime.cuda.simulator.core import (
    accesses,
    copies,
    narrowing,
    requests,
    scheduler,
    threads,
    warps,
)
from xhlo.runtime.cuda.simulator.core.threads import Fault, Launch, Region, State, Stop
from xhlo.runtime.forks import freed_by_forks
from xhlo.runtime.language.layouts import items
from xhlo.runtime.language.translator import declaration
from xhlo.runtime.language.unit import NativeUnit
from xhlo.runtime.threads import interruptibly

_SERVICES = (
    *(threads.end, threads.barrier, threads.give_way, copies.copy, copies.settle),
    *(accesses.load, accesses.store, accesses.atomic, accesses.fill),
    *(warps.lane, warps.offer, warps.meet, warps.exchanged, warps.warp_barrier),
    *(warps.shuffle, warps.offer_row, warps.take_pair, warps.multiply),
)
_REQUESTS = requests.launch, requests.copy, requests.read

_FUNCTIONS = {f"sim.{each.__name__}": each for each in _SERVICES} | {
    each.__name__: each for each in narrowing.CONVERSIONS
}
_FIELDS = {
    f"sim.{name}": start + getattr(struct, name).offset
    for struct, start in ((State, 0), (Launch, vars(State)["launch"].offset))
    for name in struct.__annotations__
}
"""The symbols that kernels may use: functions, and fields by their offsets in `State`."""

_CORE = NativeUnit(threads.state, scheduler.run, *_FUNCTIONS.values(), *_REQUESTS)

_BUSY = freed_by_forks(threading.RLock())
"""The core keeps its state in globals, so it is loaded once and serves one launch at a time."""


class Failure(NamedTuple):
    fault: Fault
    block: int
    thread: int
    line: int | None
    """None for a thread that has returned."""
    other_thread: int
    other_line: int | None
    pointer: int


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
        self.requests = [_CORE.address(each) for each in _REQUESTS]
        self._run = _CORE.function(scheduler.run, keeps_gil=False)
        self._stacks = reserve(0)

    def run(
        self,
        kernel: Kernel,
        entry: int,
        arguments: Sequence[int],
        regions: Sequence[Region],
        stack_bytes: int,
        polls: bool,
    ) -> Failure | None:
        block_count, thread_count = math.prod(kernel.grid), math.prod(kernel.block)
        launch = Launch(
            kernel=entry,
            arguments=items(int, arguments),
            regions=items(Region, regions),
            region_count=len(regions),
            block_order=np.ctypeslib.as_ctypes(order_of(block_count)),
            block_count=block_count,
            thread_order=np.ctypeslib.as_ctypes(_thread_order(thread_count).ravel()),
            thread_count=thread_count,
            nctaid=kernel.grid,
            ntid=kernel.block,
        )
        with _BUSY:
            if len(self._stacks) < (needed := (thread_count + 2) * stack_bytes):
                self._stacks = reserve(needed)
            launch.stacks, launch.stack_bytes = self._stacks.ctypes.data, stack_bytes
            self._state.launch = launch
            if polls:
                interruptibly(self._run, self._cancel)
            else:
                self._run()
            return self._failure() if self._state.fault else None

    def _cancel(self) -> None:
        self._state.launch.is_cancelled = True

    def _failure(self) -> Failure:
        state = self._state
        fault, thread, other = Fault(state.fault), state.thread, state.other_thread
        line, other_line = state.line, None
        if fault == Fault.DIVERGENT:
            line, other_line = (state.stops[k] // Stop.KINDS or None for k in (thread, other))
        return Failure(fault, state.block, thread, line, other, other_line, state.pointer)


def processor() -> Processor:
    with _BUSY:
        return _processor()


_processor = cache(Processor)
