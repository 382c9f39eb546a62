"""What a library made by hlo-compile has in place of Python.

It has one pool for all its calls, and chooses one processor's code for all of them. The structs
that describe its functions are filled in by `tools/library/code.py`.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import cast

from xhlo.runtime.abi import Context, Main
from xhlo.runtime.capacity import MOST_THREADS
from xhlo.runtime.language import atomic
from xhlo.runtime.language.atomic import Atomic, Ordering
from xhlo.runtime.language.definitions import address_of, imported, native, on_stack, variable
from xhlo.runtime.language.layouts import Address, Int32, Items, Struct
from xhlo.runtime.native import pool
from xhlo.runtime.native.cgroups import core_limit
from xhlo.runtime.native.libraries import libc
from xhlo.runtime.native.processor import count_ones, enter_default_float_mode, set_float_mode

_MASK_WORDS = MOST_THREADS // 64


class Failure(IntEnum):
    """The statuses of the library itself, far from the small codes that custom calls tend to."""

    UNSUPPORTED_PROCESSOR = -1001
    WRONG_SIZE = -1002


class Code(Struct):
    main: Main
    constants: Address
    externs: Address


class Repacking(Struct):
    """Makes a weight in a layout that the file lacks, from the one that it has."""

    code: Code
    source: Address
    result: Address
    arena: Address
    is_done: int


class Variant(Struct):
    """A function for one processor."""

    code: Code
    weight_count: int
    weights: Items[int]
    """The arguments that follow the caller's."""
    repacking_count: int
    repackings: Items[int]
    is_ready: Atomic


class Processor(Struct):
    name: Address
    needs: int


@imported
class generated:
    xhlo_features: Callable[[], int]
    xhlo_processors: Address
    """The best comes first, and one without a name ends the list."""


class _Library(Struct):
    once: pool.Opaque
    repacking: pool.Opaque
    """A mutex."""
    pool: Address
    processor: int
    """Its position in `xhlo_processors`."""


_library = variable(_Library)


@native
def enter(
    variants: Items[Variant], given: Items[int], count: int, results: Items[int], arena: Address
) -> Int32:
    """Runs a function, which has a variant for each processor, on `count` arguments."""
    if not processor():
        return Failure.UNSUPPORTED_PROCESSOR
    variant = variants[_library.processor]
    if not atomic.load(variant.is_ready, Ordering.ACQUIRE):
        _repack(variant)
    arguments = on_stack(int, count + variant.weight_count)
    libc.memcpy(arguments, given, 8 * count)
    libc.memcpy(address_of(arguments[count]), variant.weights, 8 * variant.weight_count)
    return _run(variant.code, arguments, results, arena)


@native
def processor() -> Address:
    """The name of the processor whose code runs, or null if none can."""
    libc.pthread_once(_library.once, _start)
    return cast(Items[Processor], generated.xhlo_processors)[_library.processor].name


@native
def set_threads(count: Int32) -> Int32:
    libc.pthread_once(_library.once, _start)
    pool.resize(cast(pool.Pool, _library.pool), threads := _thread_count(count))
    return threads


@native
def end_threads() -> None:
    libc.pthread_once(_library.once, _start)
    pool.resize(workers := cast(pool.Pool, _library.pool), workers.threads.count)


@native
def refuse_size(state: Address, buffers: Items[int], context: Context) -> Int32:
    return Failure.WRONG_SIZE


@native
def _run(code: Code, arguments: Items[int], results: Items[int], arena: Address) -> Int32:
    context = Context(
        parallel_for=pool.parallel_for,
        pool=_library.pool,
        constants=code.constants,
        externs=code.externs,
    )
    mode = enter_default_float_mode()
    status = code.main(arguments, results, arena, context)
    set_float_mode(mode)
    return status


@native
def _repack(variant: Variant) -> None:
    libc.pthread_mutex_lock(_library.repacking)
    for k in range(variant.repacking_count):
        step = cast(Repacking, variant.repackings[k])
        if not step.is_done:
            sources = cast(Items[int], address_of(step.source))
            _run(step.code, sources, cast(Items[int], address_of(step.result)), step.arena)
            step.is_done = True
    atomic.store(variant.is_ready, 1, Ordering.RELEASE)
    libc.pthread_mutex_unlock(_library.repacking)


@native
def _start() -> None:
    _library.processor, _library.pool = _choose_processor(), pool.create(MOST_THREADS)
    pool.resize(cast(pool.Pool, _library.pool), _thread_count(0))
    libc.pthread_mutex_init(_library.repacking, None)
    libc.pthread_atfork(None, None, _forget_threads)


@native
def _forget_threads() -> None:
    pool.reset(_library.pool, cast(pool.Pool, _library.pool).threads.count)
    libc.pthread_mutex_init(_library.repacking, None)


@native
def _choose_processor() -> int:
    """The first that this one can stand for, and that XHLO_CPU names, if it is set."""
    listed, wanted = cast(Items[Processor], generated.xhlo_processors), libc.getenv("XHLO_CPU")
    features, k = generated.xhlo_features(), 0
    while listed[k].name:
        is_other = wanted and libc.strlen(wanted) and libc.strcmp(wanted, listed[k].name)
        if listed[k].needs & features == listed[k].needs and not is_other:
            break
        k += 1
    return k


@native
def _thread_count(asked: int) -> int:
    """What is asked for, or else XHLO_NUM_THREADS, or else the cores that this process may use."""
    count = asked
    if count <= 0 and (text := libc.getenv("XHLO_NUM_THREADS")):
        count = libc.atol(text)
    return min(count if count > 0 else max(_cores(), 1), MOST_THREADS)


@native
def _cores() -> int:
    mask, cores = on_stack(int, _MASK_WORDS), 0
    libc.memset(mask, 0, 8 * _MASK_WORDS)
    libc.sched_getaffinity(0, 8 * _MASK_WORDS, mask)
    for k in range(_MASK_WORDS):
        cores += count_ones(mask[k])
    return core_limit(cores)
