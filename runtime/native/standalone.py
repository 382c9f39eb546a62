"""What a library made by hlo-compile has in place of Python: one pool for all its calls."""

from xhlo.runtime.abi import Context, Main
from xhlo.runtime.capacity import MOST_THREADS
from xhlo.runtime.language.definitions import native, on_stack, variable
from xhlo.runtime.language.layouts import Address, Int32, Items, Struct
from xhlo.runtime.native import pool
from xhlo.runtime.native.cgroups import core_limit
from xhlo.runtime.native.libraries import libc
from xhlo.runtime.native.processor import count_ones, enter_default_float_mode, set_float_mode

_MASK_WORDS = MOST_THREADS // 64


class _Library(Struct):
    once: pool.Opaque
    pool: Address
    threads: int


_library = variable(_Library)


@native
def enter(
    main: Main,
    arguments: Items[int],
    results: Items[int],
    arena: Address,
    constants: Address,
    externs: Address,
) -> Int32:
    libc.pthread_once(_library.once, _create_pool)
    context = Context(
        parallel_for=pool.parallel_for, pool=_library.pool, constants=constants, externs=externs
    )
    mode = enter_default_float_mode()
    status = main(arguments, results, arena, context)
    set_float_mode(mode)
    return status


@native
def _create_pool() -> None:
    _library.threads = min(max(_thread_count(), 1), MOST_THREADS)
    _library.pool = pool.create(_library.threads)
    libc.pthread_atfork(None, None, _reset_pool)


@native
def _reset_pool() -> None:
    pool.reset(_library.pool, _library.threads)


@native
def _thread_count() -> int:
    """XHLO_NUM_THREADS, or else the cores that this process may use."""
    if (text := libc.getenv("XHLO_NUM_THREADS")) and libc.atol(text) > 0:
        return libc.atol(text)
    mask, cores = on_stack(int, _MASK_WORDS), 0
    libc.memset(mask, 0, 8 * _MASK_WORDS)
    libc.sched_getaffinity(0, 8 * _MASK_WORDS, mask)
    for k in range(_MASK_WORDS):
        cores += count_ones(mask[k])
    return core_limit(cores)
