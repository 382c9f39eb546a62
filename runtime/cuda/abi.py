"""What a GPU adds to the contract of `runtime/abi.py`.

Arguments, results, constants and the arena are in the device's memory, and are aligned to at least
`BUFFER_ALIGNMENT`. The host function reaches them only through `Context.device` and externs. All
work goes in order onto one stream, and only `read` and externs that run on the host wait for it.
A run that never waits is the same each time, so the runtime may replay it as a CUDA graph.
"""

import json
from collections.abc import Callable
from typing import NamedTuple

from xhlo.runtime.language.layouts import Address, Int32, Struct

BUFFER_ALIGNMENT = 16
POLL_MARK = "llvm.donothing"
"""A kernel calls it where the simulator should listen for Ctrl-C."""

WARP_SIZE = 32
SCALAR = -1
"""In `Kernel.parameters`, an i64 that is passed by value."""

GEMM = "xhlo.cublas_gemm"


class Device(Struct):
    """What `Context.device` points to. Each function takes the device, and gives a `Status`."""

    launch: Callable[[object, int, Address], Int32]
    """Takes a kernel's position among the program's, and 8 bytes for each of its parameters."""
    copy: Callable[[object, Address, Address, int], Int32]
    """Takes a target, a source and a size. The ranges are disjoint or equal."""
    read: Callable[[object, Address, Address, int], Int32]
    """A copy to the host, which waits for the stream."""


class Kernel(NamedTuple):
    """A `ptx_kernel` of the device's module, and one way to launch it."""

    symbol: str
    blocks: int
    threads: int
    """In each block."""
    parameters: tuple[int, ...]
    """The bytes that each pointer may reach, or `SCALAR`."""
    shared_bytes: int = 0
    """The size of `external addrspace(3) global [0 x i8]`. Other globals may take 48 KiB."""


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
