"""A compiled function on the CPU. The call itself is in native/call.py; this is its plan."""

import ctypes
import weakref
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xhlo.dialects.types.blobs import Bytes, allocate
from xhlo.runtime import externs, threads
from xhlo.runtime.abi import ALIGNMENT, ENTRY_SYMBOL, Array, Arrays, Context
from xhlo.runtime.capacity import thread_count
from xhlo.runtime.executable import Executable
from xhlo.runtime.function import CompiledFunction
from xhlo.runtime.language.atomic import Atomic
from xhlo.runtime.language.layouts import Address, Int32, Items, Struct, items
from xhlo.runtime.loader import Library
from xhlo.runtime.native.call import RUNTIME, ArrayPlan, CallPlan, call
from xhlo.runtime.native.interrupts import is_told_to_stop, should_stop
from xhlo.runtime.native.libraries import python_function
from xhlo.runtime.native.memory import allow_spare
from xhlo.runtime.native.pool import parallel_for
from xhlo.runtime.threads import CALLER

_METH_FASTCALL = 0x80


class _MethodDefinition(Struct):
    """CPython's `PyMethodDef`."""

    name: bytes
    function: Address
    flags: Int32
    documentation: bytes


class CpuFunction(CompiledFunction):
    def __init__(self, executable: Executable, seed: int, last: Sequence[Any] = ()) -> None:
        """Every call passes the arrays of `last` after the caller's arguments."""
        signature, self._last = executable.signature, tuple(last)
        super().__init__(signature.without_last(len(last)))
        self._library = Library(executable.host_code, [ENTRY_SYMBOL])
        self._externs = externs.ExternTable(executable.externs, seed)
        self._constants = [_aligned(data) for data in executable.constants]
        self._addresses = np.array([array.ctypes.data for array in self._constants], np.uintp)
        context = Context(
            parallel_for=RUNTIME.address(parallel_for),
            pool=threads.pool(thread_count()),
            constants=self._addresses.ctypes.data,
            externs=self._externs.address,
            should_stop=RUNTIME.address(should_stop),
        )
        self.plan = CallPlan(
            self._library[ENTRY_SYMBOL],
            context,
            len(signature.flat_parameters),
            array_plans(signature.flat_parameters, {}),
            len(signature.flat_results),
            array_plans(signature.flat_results, signature.donors),
            executable.arena_bytes,
            executable.is_brief,
        )
        self._call, self._is_stopped = _builtin(self.plan), Atomic()
        self.has_loops = executable.has_loops
        self._takes_flat = signature.parameters == signature.flat_parameters
        self._gives_flat = signature.result == signature.flat_results
        self._gives_one = isinstance(signature.result, Array)
        _keep_spare_memory(self, executable)

    def __call__(self, *arguments: Any) -> Any:
        # Plain arrays of the right types need no look from Python: the builtin checks them.
        results = self._try(arguments) if self._takes_flat else None
        if results is None:
            results = self.run(self.signature.flatten(arguments))
        if self._gives_one:
            return results[0]
        return results if self._gives_flat else self.signature.nest(results)

    def run(self, arrays: tuple[NDArray[Any], ...]) -> Arrays:
        results = self._try(arrays)
        assert results is not None
        return results

    def stop_loops(self, is_stopped: bool) -> None:
        self._is_stopped.value, context = is_stopped, self.plan.context
        if not context.device:
            context.cancelled.value, context.device = 1, ctypes.addressof(self._is_stopped)
            context.should_stop = RUNTIME.address(is_told_to_stop)
            self._call = _builtin(self.plan)

    def _try(self, arrays: tuple[Any, ...]) -> Arrays | None:
        if CALLER.has_room:
            return self._call(arrays + self._last, self.has_loops and CALLER.is_main)
        return threads.on_large_stack(partial(self._try, arrays))


def array_plans(types: Sequence[Array], donors: Mapping[int, int]) -> Items[ArrayPlan]:
    """`donors` gives, for the position of a result, that of the argument that is donated to it."""
    leaves = [
        ArrayPlan(
            type.dtype, len(type.shape), items(int, type.shape), type.nbytes, donors.get(k, -1)
        )
        for k, type in enumerate(types)
    ]
    return items(ArrayPlan, leaves)


def _aligned(data: Bytes) -> NDArray[np.uint8]:
    """A large constant lies right already, and so is in memory once."""
    array = np.frombuffer(data, np.uint8)
    if array.ctypes.data % ALIGNMENT == 0:
        return array
    copy = np.frombuffer(allocate(len(data)), np.uint8)
    copy[:] = array
    return copy


@cache
def _definition() -> _MethodDefinition:
    return _MethodDefinition(b"xhlo_call", RUNTIME.address(call), _METH_FASTCALL)


def _builtin(plan: CallPlan) -> Any:
    pointer, reference = ctypes.c_void_p, ctypes.py_object
    bind = python_function("PyCFunction_NewEx", reference, pointer, reference, pointer)
    return bind(ctypes.addressof(_definition()), bytes(plan), None)


def _keep_spare_memory(function: CpuFunction, executable: Executable) -> None:
    """While `function` lives, enough freed memory is kept for `x = function(x)` to need no more."""
    sizes = [executable.arena_bytes, *(array.nbytes for array in function.signature.flat_results)]
    allowance = sum(3 * max(size, ALIGNMENT) for size in sizes)
    allow = RUNTIME.function(allow_spare)
    allow(allowance)
    weakref.finalize(function, allow, -allowance)
