"""The way from Python into a compiled function: checks the arguments, makes the results, calls."""

import ctypes
from copy import copy
from typing import cast

import numpy as np

from xhlo.errors import ExecutionError, UnsupportedError
from xhlo.runtime.abi import Context, Main, Status
from xhlo.runtime.language.definitions import imported, inlined, native, on_stack
from xhlo.runtime.language.layouts import Address, Int32, Items, Struct
from xhlo.runtime.language.unit import NativeUnit
from xhlo.runtime.native import pool
from xhlo.runtime.native.interrupts import is_told_to_stop, listen, should_stop
from xhlo.runtime.native.libraries import libc, numpy, numpy_addresses, python
from xhlo.runtime.native.memory import allow_spare, cap_spare, give_block, size_class_of, take_block
from xhlo.runtime.native.processor import enter_default_float_mode, set_float_mode


@imported
class _objects:
    """The linker gives their addresses, so that the code is the same in every process."""

    none: Address
    ndarray: Address
    execution_error: Address
    interrupted_error: Address


NO_MEMORY = "there is no memory left for results and temporaries"

_DENSE, _WRITEABLE = 0x101, 0x400
"""NumPy's flags. The first is NPY_ARRAY_ALIGNED | NPY_ARRAY_C_CONTIGUOUS."""


class ArrayPlan(Struct):
    """The type of an argument or a result."""

    dtype: object
    rank: int
    shape: Items[int]
    bytes: int
    donor: int
    """For a result, the argument that is donated to it, or -1."""


class CallPlan(Struct):
    """How to call one compiled function."""

    function: Main
    context: Context
    """Each call gets a copy."""
    argument_count: int
    arguments: Items[ArrayPlan]
    result_count: int
    results: Items[ArrayPlan]
    arena_bytes: int
    keeps_gil: bool


class _NdArray(Struct):
    """NumPy's `PyArrayObject`."""

    references: int
    type: Address
    data: Address
    rank: Int32
    shape: Items[int]
    strides: Items[int]
    base: object
    dtype: object
    flags: Int32


@native
def call(plan_bytes: object, given: Items[object], given_count: int) -> object:
    """The builtin `call(arrays: tuple, listens: bool)`, bound to the bytes of a `CallPlan`.

    It gives a tuple of results; or None, having done nothing, unless all arrays fit the plan.
    """
    plan, arrays, listens = cast(CallPlan, python.PyBytes_AsString(plan_bytes)), given[0], given[1]
    arguments, results = on_stack(int, plan.argument_count), on_stack(int, plan.result_count)
    if not _read_arguments(plan, arrays, arguments):
        python.Py_IncRef(_objects.none)
        return _objects.none
    outputs = _make_results(plan, arrays, arguments, results)
    size_class = size_class_of(plan.arena_bytes)
    if arena := take_block(size_class) if outputs else 0:
        status = enter(plan, arguments, results, arena, python.PyObject_IsTrue(listens) != 0)
        give_block(arena, size_class)
        if status == Status.OK:
            return outputs
        # A custom call or a signal's handler has raised, and its exception is still set.
        if not python.PyErr_Occurred():
            python.PyErr_SetString(_objects.interrupted_error, "the call was told to stop")
    else:
        python.PyErr_SetString(_objects.execution_error, NO_MEMORY)
    python.Py_DecRef(outputs)
    return None


@native
def enter(
    plan: CallPlan, arguments: Items[int], results: Items[int], arena: Address, listens: bool
) -> Int32:
    """Calls the compiled function with a context of its own, listening for Ctrl-C if asked to."""
    context = copy(plan.context)
    outer = listen(context) if listens else None
    # The signal may have come just before we began to listen.
    status = python.PyErr_CheckSignals() if listens else 0
    if status == 0:
        thread = python.PyEval_SaveThread() if not plan.keeps_gil else 0
        mode = enter_default_float_mode()
        status = plan.function(arguments, results, arena, context)
        set_float_mode(mode)
        if thread:
            python.PyEval_RestoreThread(thread)
    if listens:
        listen(outer)
    return status


@inlined
def _read_arguments(plan: CallPlan, arrays: object, arguments: Items[int]) -> bool:
    """Fills `arguments` with the arrays' addresses, and says whether all of them fit the plan."""
    if python.PyTuple_Size(arrays) != plan.argument_count:
        return False
    for k in range(plan.argument_count):
        array = cast(_NdArray, python.PyTuple_GetItem(arrays, k))
        if not _fits(array, plan.arguments[k]):
            return False
        arguments[k] = array.data
    return True


@inlined
def _fits(array: _NdArray, leaf: ArrayPlan) -> bool:
    """Whether `array` is a plain ndarray, row-major and aligned, with the leaf's type."""
    return (
        array.type == _objects.ndarray
        and array.rank == leaf.rank
        and array.dtype is leaf.dtype
        and array.flags & _DENSE == _DENSE
        and libc.memcmp(array.shape, leaf.shape, 8 * leaf.rank) == 0
    )


@inlined
def _make_results(
    plan: CallPlan, arrays: object, arguments: Items[int], results: Items[int]
) -> object:
    """A tuple of arrays, whose addresses go into `results`; or null if memory ran out."""
    outputs = python.PyTuple_New(plan.result_count)
    for k in range(plan.result_count if outputs else 0):
        array = _make_result(plan, plan.results[k], arrays, arguments)
        if not array:
            python.Py_DecRef(outputs)
            return None
        python.PyTuple_SetItem(outputs, k, array)
        results[k] = array.data
    return outputs


@inlined
def _make_result(
    plan: CallPlan, leaf: ArrayPlan, arrays: object, arguments: Items[int]
) -> _NdArray | None:
    """A new array. With a donated argument, that argument if it may be overwritten, or a copy."""
    if leaf.donor < 0:
        return _new_array(leaf)
    donor = cast(_NdArray, python.PyTuple_GetItem(arrays, leaf.donor))
    if donor.flags & _WRITEABLE and _count_overlaps(plan, arguments, donor.data, leaf.bytes) == 1:
        return _array_over(leaf, donor.data, donor)
    if duplicate := _new_array(leaf):
        libc.memcpy(duplicate.data, donor.data, leaf.bytes)
    return duplicate


@inlined
def _count_overlaps(plan: CallPlan, arguments: Items[int], start: int, size: int) -> int:
    """How many arguments have a byte in common with the `size` bytes at `start`."""
    count = 0
    for k in range(plan.argument_count):
        count += arguments[k] < start + size and start < arguments[k] + plan.arguments[k].bytes
    return count


@native
def _new_array(leaf: ArrayPlan) -> _NdArray | None:
    """An array over a block that a capsule owns, and gives back when the last view is gone."""
    size_class = size_class_of(leaf.bytes)
    if not (block := take_block(size_class)):
        return None
    if not (owner := python.PyCapsule_New(block, None, _on_result_freed)):
        give_block(block, size_class)
        return None
    python.PyCapsule_SetContext(owner, size_class)
    array = _array_over(leaf, block, owner)
    python.Py_DecRef(owner)
    return array


@native
def _on_result_freed(owner: object) -> None:
    give_block(python.PyCapsule_GetPointer(owner, None), python.PyCapsule_GetContext(owner))


@native
def _array_over(leaf: ArrayPlan, data: Address, owner: object) -> _NdArray | None:
    """A writeable, row-major array of the leaf's type at `data`, which keeps `owner` alive."""
    # NumPy takes over one reference to the dtype, and one to the owner.
    python.Py_IncRef(leaf.dtype)
    array = numpy.PyArray_NewFromDescr(
        _objects.ndarray, leaf.dtype, leaf.rank, leaf.shape, None, data, _DENSE | _WRITEABLE, None
    )
    if array:
        python.Py_IncRef(owner)
        numpy.PyArray_SetBaseObject(array, owner)
    return cast(_NdArray, array)


def _imports() -> dict[str, int]:
    if object.__basicsize__ != 2 * ctypes.sizeof(ctypes.c_void_p):
        raise UnsupportedError("compiled code needs a standard build of CPython, with its GIL")
    objects: dict[str, object] = {
        "none": None,
        "ndarray": np.ndarray,
        "execution_error": ExecutionError,
        "interrupted_error": InterruptedError,
    }
    return numpy_addresses() | {name: id(each) for name, each in objects.items()}


_POOL = pool.create, pool.reset, pool.parallel_for
_MEMORY = take_block, give_block, allow_spare, cap_spare

RUNTIME = NativeUnit(call, enter, should_stop, is_told_to_stop, *_MEMORY, *_POOL, imports=_imports)
"""What every program needs."""
