"""What a GPU adds to the contract of `runtime/abi.py`.

Arguments, results, constants and the arena are in the device's memory, and are aligned to at least
`BUFFER_ALIGNMENT`. The host function reaches them only through `Context.device` and externs. All
work goes in order onto one stream, and only reads and externs that run on the host wait for it.

The device may be *recording*: it then keeps the work as a graph, to be run later. The host function
cannot read a condition meanwhile. It goes once through each body of a loop or a branch, and sets a
`Mark` at either end. A run with no `read` and no extern on the host can be recorded whole.
"""

import json
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

from xhlo.runtime.language.layouts import Address, Int32, Struct

BUFFER_ALIGNMENT = 16
POLL_MARK = "llvm.donothing"
"""A kernel calls it where the simulator should listen for Ctrl-C."""

DYNAMIC_SHARED = "dynamic_shared"
"""The symbol of the shared memory whose size a launch gives."""

WARP_SIZE = 32

SECTOR_BYTES = 32
"""What global memory moves at once."""

BANKS, BANK_BYTES = 32, 4
"""In one pass, shared memory serves a word from each of its banks."""

SCALAR = -1
"""In `Kernel.parameters`, an i64 that is passed by value."""

GEMM, LAP = QUEUED = "xhlo.cublas_gemm", "xhlo.lap"
"""The externs that only queue work. `LAP` is that of `stopwatch.py`."""

PREDICATE = -1
"""With this limit, a condition is that a byte is not 0; else, that a u32 is at most the limit."""


class Mark(IntEnum):
    """Where control flow begins or ends. Each comes with the address of its condition."""

    LOOP = 0
    """A step follows, and then the computing of the condition. Unless the device is recording, it
    starts to; it then stops at the matching `END_LOOP`, and runs all the steps or none."""
    END_LOOP = 1
    IF = 2
    ELSE = 3
    END_IF = 4


class Device(Struct):
    """What `Context.device` points to. Each function takes the device, and gives a `Status`."""

    launch: Callable[[object, int, Address], Int32]
    """Takes a kernel's position among the program's, and 8 bytes for each of its parameters."""
    copy: Callable[[object, Address, Address, int], Int32]
    """Takes a target, a source and a size. The ranges are disjoint or equal."""
    read: Callable[[object, Address, Address, int], Int32]
    """A copy to the host, which waits for the stream."""
    test: Callable[[object, Address, Address, int], Int32]
    """A `read` of a condition for which marks can stand in."""
    mark: Callable[[object, int, Address, int], Int32]
    """Takes a `Mark`, the address of a condition, and its limit."""
    is_recording: int
    patience: int
    """The steps of a loop after which the host has the rest recorded, or -1."""


class Kernel(NamedTuple):
    """A `ptx_kernel` of the device's module, and one way to launch it."""

    symbol: str
    blocks: int
    threads: int
    """In each block."""
    parameters: tuple[int, ...]
    """The bytes that each pointer may reach, or `SCALAR`."""
    shared_bytes: int = 0
    """The size of `DYNAMIC_SHARED`. Other globals may take 48 KiB."""


class Strides(NamedTuple):
    """Where the elements of a batch of matrices lie. The row or the column stride is 1."""

    batch_stride: int
    row_stride: int
    column_stride: int


class Gemm(NamedTuple):
    """The extern `GEMM`: result[b, i, j] is the sum over p of lhs[b, i, p] * rhs[b, p, j].

    The operands are both f16, bf16, f32, f64, c64 or c128, and the result is of their type, or f32
    for 16-bit operands. Sums are in f32 or wider, and never in TF32. No size is 0, and all but the
    batch strides fit an i32. A module may use it only if its target `has_cublas`.
    """

    batch: int
    m: int
    n: int
    k: int
    lhs: Strides
    rhs: Strides
    result: Strides

    @property
    def config(self) -> str:
        return json.dumps(self)

    @staticmethod
    def parse(config: str) -> "Gemm":
        batch, m, n, k, *matrices = json.loads(config)
        return Gemm(batch, m, n, k, *(Strides(*strides) for strides in matrices))
