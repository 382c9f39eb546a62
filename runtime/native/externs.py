"""The externs that the runtime itself implements.

An exception stays set on the thread while compiled code returns, and so reaches whoever called
that. A ctypes callback would lose one that Ctrl-C raises as it starts.
"""

from collections.abc import Callable
from typing import cast

from xhlo.runtime.abi import Context, Status
from xhlo.runtime.language import atomic
from xhlo.runtime.language.atomic import Atomic, Ordering
from xhlo.runtime.language.definitions import native
from xhlo.runtime.language.layouts import Address, Int32, Items, Struct
from xhlo.runtime.language.unit import NativeUnit
from xhlo.runtime.native.libraries import python


@native
def call_with_integers(function: object, format: object, a: int, b: int, c: int) -> Int32:
    """Calls a Python function with as many of the integers as `format` has letters `n`."""
    gil = python.PyGILState_Ensure()
    result = python.PyObject_CallFunction(function, format, a, b, c)
    python.Py_DecRef(result)
    python.PyGILState_Release(gil)
    return Status.OK if result else Status.FAILED


@native
def call_python(function: object, buffers: Address, context: Context) -> Int32:
    return call_with_integers(function, "n", buffers, 0, 0)


class CCall(Struct):
    function: Callable[[Address, Items[int]], Int32]
    config: Address
    check: object
    """A Python function that turns any code but 0 into an exception."""


@native
def call_c(state: CCall, buffers: Items[int], context: Context) -> Int32:
    code = state.function(state.config, buffers)
    return call_with_integers(state.check, "n", code, 0, 0) if code else Status.OK


class RngState(Struct):
    seed: int
    calls: Atomic


@native
def rng_state(state: RngState, buffers: Items[int], context: Context) -> Int32:
    """Gives the seed, and a number that no other call gets."""
    result = cast(Items[int], buffers[0])
    result[0], result[1] = state.seed, atomic.fetch_add(state.calls, 1, Ordering.RELAXED)
    return Status.OK


EXTERNS = NativeUnit(call_python, call_c, rng_state)
