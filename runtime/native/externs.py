"""The externs that the runtime itself implements.

An exception stays set on the thread while compiled code returns, and so reaches whoever called
that. A ctypes callback would lose one that Ctrl-C raises as it starts.
"""

from collections.abc import Callable
from typing import Annotated, cast

from xhlo.runtime.abi import Context, Status
from xhlo.runtime.language import atomic
from xhlo.runtime.language.atomic import Atomic, Ordering
from xhlo.runtime.language.definitions import native, on_stack
from xhlo.runtime.language.layouts import Address, Int32, Items, Struct
from xhlo.runtime.language.unit import NativeUnit
from xhlo.runtime.native.libraries import python

STEP_WORDS = 8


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


class Word(Struct):
    """An argument. On our two architectures an int, a handle and a pointer all travel alike."""

    buffer: int
    """The position of a buffer whose address is added to `value`, or -1."""
    value: int


class WordCall(Struct):
    function: Callable[..., Int32]
    returns_code: bool
    words: Annotated[Items[Word], STEP_WORDS]


class WordCalls(Struct):
    count: int
    steps: Items[WordCall]
    check: object
    """A Python function that turns any code but 0 into an exception."""


@native
def run_steps(state: WordCalls, buffers: Items[int], context: Context) -> Int32:
    """Makes a list of C calls, such as those of MPI."""
    w = on_stack(int, STEP_WORDS)
    for k in range(state.count):
        step = state.steps[k]
        for position in range(STEP_WORDS):
            word = step.words[position]
            w[position] = word.value + (buffers[word.buffer] if word.buffer >= 0 else 0)
        code = step.function(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7])
        if code and step.returns_code:
            return call_with_integers(state.check, "n", code, 0, 0)
    return Status.OK


EXTERNS = NativeUnit(call_python, call_c, rng_state, run_steps)
