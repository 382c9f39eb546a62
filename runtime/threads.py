"""The threads that compiled code runs on: a pool, and the one that calls it."""

import ctypes
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from functools import cache, partial
from typing import TypeVar

from xhlo.runtime.abi import KERNEL_STACK_BYTES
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

_STARTING: dict[int, Callable[[], None]] = {}
"""What each new thread is to run, until it has begun."""


def on_large_stack(action: Callable[[], T]) -> T:
    """Runs `action` on a new thread, for a caller whose own stack is too small for a kernel."""
    _start(action, outcome := Future[T]())
    return outcome.result()


def interruptibly(action: Callable[[], T], cancel: Callable[[], None]) -> T:
    """Runs native code on a new thread, so that this one hears Ctrl-C. Then `cancel` ends it."""
    return side_by_side([action], cancel)[0].result()


def side_by_side(actions: Sequence[Callable[[], T]], cancel: Callable[[], None]) -> list[Future[T]]:
    """Runs each action on a new thread, and waits for all. On Ctrl-C, `cancel` ends them."""
    outcomes = [Future[T]() for _ in actions]
    try:
        for action, outcome in zip(actions, outcomes, strict=True):
            _start(action, outcome)
        # A signal that another thread receives would not end a wait.
        while wait(outcomes, _LISTENING_SECONDS).not_done:
            pass
    except BaseException:
        cancel()
        wait([outcome for outcome in outcomes if not outcome.cancel()])
        raise
    return outcomes


def _start(action: Callable[[], T], outcome: Future[T]) -> None:
    """Uses libc, as Python 3.12 refuses to start a thread once its main thread has ended."""

    def run() -> None:
        try:
            if outcome.set_running_or_notify_cancel():
                outcome.set_result(action())
        except BaseException as error:
            outcome.set_exception(error)

    libc, attributes, thread = ctypes.CDLL(None), ctypes.pointer(Opaque()), ctypes.c_void_p()
    libc.pthread_attr_init(attributes)
    libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(2 * _ENOUGH_STACK))
    _STARTING[key := id(run)] = run
    status = libc.pthread_create(ctypes.byref(thread), attributes, _enter, ctypes.c_void_p(key))
    libc.pthread_attr_destroy(attributes)
    if status:
        del _STARTING[key]
        raise RuntimeError(f"cannot start a thread: {os.strerror(status)}")
    libc.pthread_detach(thread)


@ctypes.CFUNCTYPE(None, ctypes.c_void_p)
def _enter(key: int) -> None:
    _STARTING.pop(key)()
