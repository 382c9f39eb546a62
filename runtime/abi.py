"""The contract between generated code and whoever calls it.

A module becomes one native function, which returns a `Status`:

    i32 xhlo_main(void **arguments, void **results, void *arena, Context *context)

Arrays are row-major and aligned to their element; the arena is aligned to `ALIGNMENT`. A donated
argument arrives in the buffer of its result, and its own entry is not read.
"""

import ctypes
import math
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from xhlo.dialects.types.arrays import Dims
from xhlo.dialects.types.elements import BY_NAME

ENTRY_SYMBOL = "xhlo_main"

ALIGNMENT = 256
"""Of the arena. It covers a cache line and every vector access on a GPU."""

KERNEL_STACK_BYTES = 1 << 20
"""The most scratch that a CPU kernel keeps on its thread's stack."""


class Status(IntEnum):
    OK = 0
    CANCELLED = 1
    FAILED = 2


class Context(ctypes.Structure):
    """All mutable state of one call. Every field takes 8 bytes."""

    _fields_ = (
        # Every `while` polls it. Once it is not zero, the loop asks `should_stop`.
        ("cancelled", ctypes.c_int64),
        # void parallel_for(void *pool, void (*task)(void *closure, i64 begin, i64 end),
        #                   void *closure, i64 count, Context *polled)
        # runs `task` on ranges that cover [0, count). While it waits, it polls any `polled`.
        ("parallel_for", ctypes.c_void_p),
        ("pool", ctypes.c_void_p),
        # The address of each of `Program.constants`.
        ("constants", ctypes.c_void_p),
        # Two pointers for each of `Program.externs`: a function and its state. The function is
        # i32 call(void *state, void **buffers, Context *context), on the operands and then the
        # results. Any status but OK ends the run.
        ("externs", ctypes.c_void_p),
        # What a GPU platform needs to launch and copy.
        ("device", ctypes.c_void_p),
        # i32 should_stop(Context *context), on the caller's thread or a worker. Unless it gives 0,
        # the run ends as CANCELLED, and it never gives 0 again.
        ("should_stop", ctypes.c_void_p),
    )


@dataclass(frozen=True)
class Array:
    element: str
    shape: Dims

    @property
    def dtype(self) -> np.dtype[Any]:
        return BY_NAME[self.element].dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.element}[{','.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class Extern:
    """A call from compiled code to the runtime: a custom call, a library, a collective."""

    target: str
    config: str
    operands: tuple[Array, ...]
    results: tuple[Array, ...]
    aliases: tuple[Dims, ...] = ()
    """Pairs of a result and an operand that are one buffer."""


@dataclass
class Program:
    """A module in LLVM IR, with what it needs at run time."""

    host_ir: str = ""
    device_ir: str = ""
    arena_bytes: int = 0
    constants: list[bytes] = field(default_factory=list[bytes])
    externs: list[Extern] = field(default_factory=list[Extern])
