"""The way from native code that is not ours, such as jaxlib's, into a compiled function.

The caller does not hold the GIL, and knows nothing of Python's exceptions.
"""

from collections.abc import Callable
from copy import copy
from enum import IntEnum
from typing import cast

from xhlo.runtime.abi import Status
from xhlo.runtime.language.definitions import address_of, cold, imported, inlined, native
from xhlo.runtime.language.layouts import Address, Int32, Items, Struct
from xhlo.runtime.native import call, memory
from xhlo.runtime.native.call import NO_MEMORY, RUNTIME, CallPlan
from xhlo.runtime.native.externs import call_with_integers
from xhlo.runtime.native.libraries import libc, python
from xhlo.runtime.native.processor import enter_default_float_mode, set_float_mode

INTERRUPTED = 1
"""In place of a message: the results are void, and Python raises as soon as it runs again."""


@imported
class shared:
    """What keeps state in `RUNTIME`, of which another unit must not have a copy of its own."""

    enter: Callable[[CallPlan, Items[int], Items[int], Address, bool], Int32]
    take_block: Callable[[int], Address]
    give_block: Callable[[Address, int], None]
    exception_class: Address


def shared_addresses() -> dict[str, int]:
    functions = call.enter, memory.take_block, memory.give_block
    return {f.__name__: RUNTIME.address(f) for f in functions} | {"exception_class": id(Exception)}


class Thread(IntEnum):
    UNKNOWN = 0
    CRAMPED = 1
    """Its stack is too small for a kernel."""
    OTHER = 2
    MAIN = 3


class CalleePlan(Struct):
    call: CallPlan
    """Its function is null unless the code is for the CPU."""
    has_loops: bool
    has_externs: bool
    thread_key: int
    """Of the thread-specific `Thread`."""
    classify_thread: object
    """A Python function that sets it."""
    in_python: object
    """Makes the call in Python, given where the addresses of the arguments and the results lie."""
    describe: object
    """A Python function from an exception and its traceback to a message, as bytes."""


class _Raised(Struct):
    type: object
    value: object
    traceback: object


@native
def run(callee: CalleePlan, arguments: Items[int], results: Items[int]) -> Address:
    """Gives null, `INTERRUPTED`, or a message that the caller has to free."""
    plan, size_class = callee.call, memory.size_class_of(callee.call.arena_bytes)
    if not (arena := shared.take_block(size_class)):
        return libc.strdup(NO_MEMORY)
    thread, failure = libc.pthread_getspecific(callee.thread_key), 0
    listens = callee.has_loops and thread == Thread.MAIN
    if (
        cast(Address, plan.function)
        and thread > Thread.CRAMPED
        and not (listens or callee.has_externs)
    ):
        mode = enter_default_float_mode()
        plan.function(arguments, results, arena, copy(plan.context))
        set_float_mode(mode)
    else:
        gil = python.PyGILState_Ensure()
        if status := _run_with_gil(callee, arguments, results, arena):
            failure = _failure(callee, status)
        python.PyGILState_Release(gil)
    shared.give_block(arena, size_class)
    return failure


@inlined
def _run_with_gil(
    callee: CalleePlan, arguments: Items[int], results: Items[int], arena: Address
) -> Int32:
    is_known = libc.pthread_getspecific(callee.thread_key)
    if not is_known and call_with_integers(callee.classify_thread, "", 0, 0, 0):
        return Status.FAILED
    thread = libc.pthread_getspecific(callee.thread_key)
    if not cast(Address, callee.call.function) or thread == Thread.CRAMPED:
        return call_with_integers(
            callee.in_python, "nn", cast(int, arguments), cast(int, results), 0
        )
    listens = callee.has_loops and thread == Thread.MAIN
    return shared.enter(callee.call, arguments, results, arena, listens)


@cold
def _failure(callee: CalleePlan, status: Int32) -> Address:
    """Takes the exception that is set. One that a signal has caused is to be raised as it is."""
    is_error = status == Status.FAILED and python.PyErr_ExceptionMatches(shared.exception_class)
    if is_error or libc.pthread_getspecific(callee.thread_key) != Thread.MAIN:
        raised = cast(_Raised, take_exception())
        trace = raised.traceback if raised.traceback else raised.value
        text = python.PyObject_CallFunction(callee.describe, "OO", raised.value, trace)
        python.Py_DecRef(raised.type)
        python.Py_DecRef(raised.value)
        python.Py_DecRef(raised.traceback)
        libc.free(cast(Address, raised))
        if text:
            message = libc.strdup(python.PyBytes_AsString(text))
            python.Py_DecRef(text)
            return message
    raise_later(take_exception())
    return INTERRUPTED


@cold
def take_exception() -> Address:
    raised = cast(_Raised, libc.malloc(24))
    python.PyErr_Fetch(raised, address_of(raised.value), address_of(raised.traceback))
    python.PyErr_NormalizeException(raised, address_of(raised.value), address_of(raised.traceback))
    return cast(Address, raised)


@inlined
def raise_later(exception: Address) -> None:
    """Has the main thread raise what `take_exception` gave, when it next runs Python."""
    python.Py_AddPendingCall(_raise, exception)


@cold
def _raise(raised: _Raised) -> Int32:
    python.PyErr_Restore(raised.type, raised.value, raised.traceback)
    libc.free(cast(Address, raised))
    return -1
