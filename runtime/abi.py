"""The contract between generated code and whoever calls it.

A module becomes one native function, which returns a `Status`:

    i32 xhlo_main(void **arguments, void **results, void *arena, Context *context)

Arrays are row-major and aligned to their element; the arena is aligned to `ALIGNMENT`. A donated
argument arrives in the buffer of its result, and its own entry is not read.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xhlo.dialects.types.arrays import Dims, spell_shape
from xhlo.dialects.types.elements import BY_NAME
from xhlo.runtime.language.atomic import Atomic
from xhlo.runtime.language.layouts import Address, Int32, Items, Struct

Arrays: TypeAlias = Sequence[NDArray[Any]]

ENTRY_SYMBOL = "xhlo_main"

ALIGNMENT = 256
"""Of the arena. It covers a cache line and every vector access on a GPU."""

KERNEL_STACK_BYTES = 1 << 20
"""The most scratch that a CPU kernel keeps on its thread's stack."""


class Status(IntEnum):
    OK = 0
    CANCELLED = 1
    FAILED = 2


Task = Callable[[Address, int, int], None]
"""task(closure, begin, end) does a part of a kernel."""


class Context(Struct):
    """All mutable state of one call. Every field takes 8 bytes."""

    cancelled: Atomic
    """Every `while` polls it. Once it is not zero, the loop asks `should_stop`."""
    parallel_for: Callable[..., None]
    """`native.pool.parallel_for`."""
    pool: Address
    constants: Address
    """The address of each of `Executable.constants`."""
    externs: Address
    """Two addresses for each of `Executable.externs`: an `ExternFunction` and its state."""
    device: Address
    """What a GPU platform needs to launch and copy."""
    should_stop: Callable[[object], Int32] | None
    """Takes this context, on the caller's thread or a worker. Unless it gives 0, the run ends as
    CANCELLED, and it never gives 0 again."""


Main = Callable[[Items[int], Items[int], Address, Context], Int32]

ExternFunction = Callable[[Address, Items[int], Context], Int32]
"""Takes its state, and the operands and then the results. Any status but OK ends the run."""


@dataclass(frozen=True)
class Array:
    element: str
    shape: Dims
    """A symbolic size is -1."""
    bounded: Dims = ()
    """The dimensions along which an array may be shorter than `shape`."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return BY_NAME[self.element].dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.element}[{spell_shape(self.shape, self.bounded)}]"


@dataclass(frozen=True)
class Extern:
    """A call from compiled code to the runtime: a custom call, a library, a collective."""

    target: str
    config: str
    operands: tuple[Array, ...]
    results: tuple[Array, ...]
    aliases: tuple[Dims, ...] = ()
    """Pairs of a result and an operand that are one buffer."""
    declared_shapes: tuple[Dims, ...] = ()
    """Of the operands and the results, if a layout has put their dimensions in another order."""
