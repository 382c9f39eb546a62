"""The threads that compiled code runs on: a pool, and the one that calls it."""

import ctypes
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import cache, partial
from typing import TypeVar

from xhlo.runtime.abi import KERNEL_STACK_BYTES
from xhlo.runtime.forks import held_across_forks
from xhlo.runtime.native.call import RUNTIME
from xhlo.runtime.native.pool import Opaque, create, reset

T = TypeVar("T")

_ENOUGH_STACK = 2 * KERNEL_STACK_BYTES

_LISTENING_SECONDS = 0.05


@cache
def pool(threads: int) -> int:
    """The address of the pool of that many threads. Its workers start with its first job."""
    address = RUNTIME.function(create)(threads)
    os.register_at_fork(after_in_child=partial(RUNTIME.function(reset), address, threads))
    return address


class _Caller(threading.local):
    """The current thread."""

    def __init__(self) -> None:
        self.is_main = threading.current_thread() is threading.main_thread()
        self.has_room = _stack_bytes() >= _ENOUGH_STACK


def _stack_bytes() -> int:
    libc = ctypes.CDLL(None)
    libc.pthread_self.restype = ctypes.c_void_p
    thread = ctypes.c_void_p(libc.pthread_self())
    if hasattr(libc, "pthread_get_stacksize_np"):
        return libc.pthread_get_stacksize_np(thread)
    attributes, size = ctypes.pointer(Opaque()), ctypes.c_size_t()
    if libc.pthread_getattr_np(thread, attributes) == 0:
        libc.pthread_attr_getstacksize(attributes, ctypes.byref(size))
        libc.pthread_attr_destroy(attributes)
    return size.value


CALLER = _Caller()
os.register_at_fork(after_in_child=partial(setattr, CALLER, "is_main", True))

_RESIZING = held_across_forks(threading.Lock())


def on_large_stack(action: Callable[[], T]) -> T:
    """Runs `action` on a new thread, for a caller whose own stack is too small for a kernel."""
    _start(action, outcome := Future[T]())
    return outcome.result()


def interruptibly(action: Callable[[], T], cancel: Callable[[], None]) -> T:
    """Runs native code on a new thread, so that this one hears Ctrl-C. Then `cancel` ends it."""
    outcome = Future[T]()
    try:
        _start(action, outcome)
        # A signal that another thread receives would not end a wait.
        while not wait([outcome], _LISTENING_SECONDS).done:
            pass
    except BaseException:
        cancel()
        if not outcome.cancel():
            wait([outcome])
        raise
    return outcome.result()


def _start(action: Callable[[], T], outcome: Future[T]) -> None:
    def run() -> None:
        try:
            if outcome.set_running_or_notify_cancel():
                outcome.set_result(action())
        except BaseException as error:
            outcome.set_exception(error)

    # An executor would refuse work once the main thread has ended.
    with _RESIZING:
        before = threading.stack_size(2 * _ENOUGH_STACK)
        try:
            threading.Thread(target=run, daemon=True).start()
        finally:
            threading.stack_size(before)
