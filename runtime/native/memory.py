"""Memory for results and arenas.

Fresh pages cost more than most kernels that fill them, so freed blocks are kept for the next call,
on one list for each size class. A spin lock guards the lists, since JAX calls without the GIL.
"""

from typing import Annotated, cast

from xhlo.runtime.abi import ALIGNMENT
from xhlo.runtime.language import atomic
from xhlo.runtime.language.atomic import Atomic, Ordering
from xhlo.runtime.language.definitions import inlined, native, on_stack, variable
from xhlo.runtime.language.layouts import Address, Items, Struct
from xhlo.runtime.native.libraries import libc
from xhlo.runtime.native.processor import leading_zeros

_CLASSES = 256
_HUGE_PAGE, _MADV_HUGEPAGE = 2 << 20, 14

_HUGE_LEAD = 2048
"""A block of huge pages starts so far in. NumPy's large arrays start 16 bytes in, and on Zen 3 a
memcpy to just below its source, modulo 4 KiB, made a 64 MiB all-reduce a quarter slower."""


class _SpareBlock(Struct):
    next: Address


class _Spare(Struct):
    lists: Annotated[Items[Address], _CLASSES]
    bytes: int
    limit: int
    ceiling: int
    """Of the limit, unless it is 0."""
    is_locked: Atomic


_spare = variable(_Spare)


@inlined
def size_class_of(size: int) -> int:
    """Class c holds (5 + c % 4) << (c // 4) bytes: four to each power of two, from 256 up."""
    last = max(size, 256) - 1
    shift = 61 - leading_zeros(last)
    return 4 * shift + (last >> shift) % 4


@inlined
def _bytes_of(size_class: int) -> int:
    return (5 + size_class % 4) << (size_class // 4)


@inlined
def _lock() -> None:
    while atomic.exchange(_spare.is_locked, 1, Ordering.ACQUIRE):
        libc.sched_yield()


@inlined
def _unlock() -> None:
    atomic.store(_spare.is_locked, 0, Ordering.RELEASE)


@native
def take_block(size_class: int) -> Address:
    """A block that is aligned to `ALIGNMENT`, or 0."""
    size = _bytes_of(size_class)
    _lock()
    if block := _spare.lists[size_class]:
        _spare.lists[size_class] = cast(_SpareBlock, block).next
        _spare.bytes -= size
    _unlock()
    if block:
        return block
    fresh, lead = on_stack(int, 1), _HUGE_LEAD if size >= _HUGE_PAGE else 0
    if libc.posix_memalign(fresh, _HUGE_PAGE if lead else ALIGNMENT, lead + size):
        return 0
    if lead:
        libc.madvise(fresh[0], size, _MADV_HUGEPAGE)
    return fresh[0] + lead


@native
def give_block(block: Address, size_class: int) -> None:
    _lock()
    cast(_SpareBlock, block).next, _spare.lists[size_class] = _spare.lists[size_class], block
    _spare.bytes += _bytes_of(size_class)
    _trim()
    _unlock()


@native
def allow_spare(change: int) -> None:
    """Changes how many bytes may be kept."""
    _lock()
    _spare.limit += change
    _trim()
    _unlock()


@native
def cap_spare(size: int) -> None:
    """Keeps no more than `size` bytes, however many functions have asked for room."""
    _spare.ceiling = size


@native
def _trim() -> None:
    """At the limit all spare blocks go, so that those nobody asks for cannot crowd out the rest."""
    if _spare.bytes > _spare.limit or (_spare.ceiling and _spare.bytes > _spare.ceiling):
        for size_class in range(_CLASSES):
            while block := _spare.lists[size_class]:
                _spare.lists[size_class] = cast(_SpareBlock, block).next
                libc.free(block - _HUGE_LEAD if _bytes_of(size_class) >= _HUGE_PAGE else block)
        _spare.bytes = 0
