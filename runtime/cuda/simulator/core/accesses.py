"""Checks and carries out accesses to memory.

A kernel never sees a real address: the top 24 bits of a pointer number the region that it came
from, and the low 40 are an offset from their middle. So an access beyond one buffer is caught even
where it would have landed in another. `space` is the address space that an instruction names, or 0
for any.
"""

from enum import IntEnum
from typing import cast

from xhlo.runtime.cuda.abi import WARP_SIZE
from xhlo.runtime.cuda.simulator.core.threads import Fault, Region, end, require, state
from xhlo.runtime.language.definitions import inlined, native
from xhlo.runtime.language.layouts import Address, Byte, Items, Struct
from xhlo.runtime.native.libraries import libc

GLOBAL, SHARED, LOCAL = 1, 3, 5
"""NVPTX's address spaces."""

POISON = 0xFF
"""Repeated, it is a NaN in most types of float, and an index out of bounds."""

OFFSET_BITS = 40
_MIDDLE = 1 << OFFSET_BITS - 1

_THREAD_BITS = 16
"""A stamp says who made an access, and when: its low bits are the thread, the others the time."""


def pointer_to(region: int) -> int:
    return region << OFFSET_BITS | _MIDDLE


class History(Struct):
    """Of one byte of shared memory: when its block began, and the stamps of accesses."""

    block_began: int
    write: int
    first_read: int
    """The first that may not be over."""
    last_read: int


class _Access(IntEnum):
    READ = 0
    WRITE = 1
    ATOMIC = 2


@native
def load(pointer: Address, size: int, alignment: int, space: int) -> Address:
    real = _locate(pointer, size, alignment, space, False)
    _record(pointer, real, size, _Access.READ, real)
    return real


@native
def store(pointer: Address, size: int, alignment: int, space: int, data: Address) -> None:
    real = _locate(pointer, size, alignment, space, True)
    _record(pointer, real, size, _Access.WRITE, data)
    libc.memmove(real, data, size)


@native
def atomic(pointer: Address, size: int, alignment: int, space: int, writes: bool) -> Address:
    """For atomic and volatile accesses, which may race."""
    real = _locate(pointer, size, alignment, space, writes)
    _record(pointer, real, size, _Access.ATOMIC, real)
    return real


@native
def fill(pointer: Address, byte: Byte, size: int) -> None:
    libc.memset(atomic(pointer, size, 1, 0, True), byte, size)


@inlined
def region_of(pointer: int) -> Region:
    """The first region is empty."""
    number = pointer >> OFFSET_BITS
    return state.launch.regions[number if number < state.launch.region_count else 0]


@inlined
def _offset_of(pointer: int) -> int:
    return pointer % (1 << OFFSET_BITS) - _MIDDLE


@inlined
def _locate(pointer: int, size: int, alignment: int, space: int, writes: bool) -> Address:
    region, offset = region_of(pointer), _offset_of(pointer)
    state.pointer = pointer
    require(offset | size >= 0 and size <= region.size - offset, Fault.OUT_OF_BOUNDS)
    real = region.base + state.thread * region.thread_stride + offset
    require(real & (alignment - 1) == 0, Fault.MISALIGNED)
    require(space == 0 or space == region.space, Fault.WRONG_SPACE)
    require(not writes or region.is_writable, Fault.READ_ONLY)
    return real


@inlined
def _record(pointer: int, real: Address, size: int, access: int, data: Address) -> None:
    """In shared memory, poisons what this block has not touched yet, and looks for races."""
    histories = cast(Items[History], region_of(pointer).histories)
    if not histories:
        return
    old, new, offset = cast(Items[Byte], real), cast(Items[Byte], data), _offset_of(pointer)
    for k in range(size):
        history = histories[offset + k]
        if history.block_began != state.block_began:
            history.block_began, old[k] = state.block_began, POISON
        stamp = state.now << _THREAD_BITS | state.thread
        if access == _Access.READ:
            _require_over(history.write, Fault.READ_AFTER_WRITE)
            if not _is_concurrent(history.first_read):
                history.first_read = stamp
            history.last_read = stamp
        elif access == _Access.WRITE:
            # Threads may all write the value that is there already.
            if old[k] != new[k]:
                _require_over(history.write, Fault.WRITE_AFTER_WRITE)
                _require_over(history.first_read, Fault.WRITE_AFTER_READ)
                _require_over(history.last_read, Fault.WRITE_AFTER_READ)
            history.write = stamp


@inlined
def _require_over(stamp: int, fault: Fault) -> None:
    if _is_concurrent(stamp):
        state.other_thread = stamp % (1 << _THREAD_BITS)
        end(fault)


@inlined
def _is_concurrent(stamp: int) -> bool:
    """Whether the access was another thread's, with no barrier for both since.

    Only the running warp can have made the clock tick since its own accesses.
    """
    difference = stamp % (1 << _THREAD_BITS) ^ state.thread
    ordered_before = state.now if difference < WARP_SIZE else state.barrier_passed
    return stamp >> _THREAD_BITS >= ordered_before and difference != 0
