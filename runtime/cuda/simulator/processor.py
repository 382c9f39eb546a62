"""The native core of the simulator, which runs one launch at a time."""

import ctypes
import math
import mmap
import os
import threading
from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xhlo.errors import ArgumentError
from xhlo.runtime import native
from xhlo.runtime.cuda.abi import WARP_SIZE, Kernel
from xhlo.runtime.cuda.simulator import machine
from xhlo.runtime.forks import freed_by_forks
from xhlo.runtime.loader import Library
from xhlo.runtime.threads import interruptibly

MOST_THREADS = 1024

_SOURCES = ("threads", "warps", "memory", "copies", "requests", "narrowing")

_BUSY = freed_by_forks(threading.RLock())
"""The core keeps its state in globals, so it is loaded once and serves one launch at a time."""


class Fault(IntEnum):
    DIVERGENT = 1
    PARTIAL_WARP = 2
    OUT_OF_BOUNDS = 3
    MISALIGNED = 4
    WRONG_SPACE = 5
    READ_ONLY = 6
    READ_AFTER_WRITE = 7
    WRITE_AFTER_WRITE = 8
    WRITE_AFTER_READ = 9
    TOO_MANY_COPIES = 10


class Region(NamedTuple):
    """As in memory.ll."""

    base: int
    size: int
    thread_stride: int
    space: int
    is_writable: bool
    histories: int = 0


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
    threads = WARP_SIZE * order_of(-(-count // WARP_SIZE))[:, None] + lanes
    if count % WARP_SIZE:
        return np.take_along_axis(threads, np.argsort(threads >= count, stable=True), axis=1)
    return threads


@cache
def _source() -> str:
    return native.source(native.ARCHITECTURE, *_SOURCES, package="xhlo.runtime.cuda.simulator")


@cache
def declarations() -> dict[str, str]:
    return machine.declarations(_source())


class Processor:
    def __init__(self) -> None:
        imports = {"xhlo_call_python": native.address("xhlo_call_python")}
        code = machine.object_code(_source(), optimizes=True)
        self._library = Library(code, declarations(), imports)
        self.symbols = {name: self._library[name] for name in declarations()}
        self._run = ctypes.CFUNCTYPE(None)(self.symbols["sim.run"])
        self._stacks = reserve(0)

    def _variable(self, name: str, position: int = 0) -> ctypes.c_int64:
        return ctypes.c_int64.from_address(self.symbols[f"sim.{name}"] + 8 * position)

    def run(
        self,
        kernel: Kernel,
        entry: int,
        arguments: Sequence[int],
        regions: Sequence[Region],
        stack_bytes: int,
        polls: bool,
    ) -> Failure | None:
        blocks, threads = math.prod(kernel.grid), math.prod(kernel.block)
        tables = {
            "arguments": np.array(arguments, np.int64),
            "regions": np.array(regions, np.int64),
            "block_order": order_of(blocks),
            "thread_order": _thread_order(threads),
        }
        settings = {name: table.ctypes.data for name, table in tables.items()}
        settings |= zip(("nctaid.x", "nctaid.y", "nctaid.z"), kernel.grid, strict=True)
        settings |= zip(("ntid.x", "ntid.y", "ntid.z"), kernel.block, strict=True)
        with _BUSY:
            if len(self._stacks) < (needed := (threads + 2) * stack_bytes):
                self._stacks = reserve(needed)
            settings.update(
                kernel=entry,
                region_count=len(regions),
                block_count=blocks,
                thread_count=threads,
                stacks=self._stacks.ctypes.data,
                stack_bytes=stack_bytes,
                is_cancelled=False,
            )
            for name, value in settings.items():
                self._variable(name).value = value
            if polls:
                interruptibly(self._run, self._cancel)
            else:
                self._run()
            return self._failure() if self._variable("fault").value else None

    def _cancel(self) -> None:
        self._variable("is_cancelled").value = True

    def _failure(self) -> Failure:
        names = "fault", "block", "thread", "other_thread", "line", "pointer"
        fault, block, thread, other, line, pointer = (self._variable(n).value for n in names)
        if fault != Fault.DIVERGENT:
            return Failure(Fault(fault), block, thread, line, other, None, pointer)
        line, other_line = (self._variable("stops", k).value // 4 or None for k in (thread, other))
        return Failure(Fault.DIVERGENT, block, thread, line, other, other_line, pointer)


def processor() -> Processor:
    with _BUSY:
        return _processor()


_processor = cache(Processor)
