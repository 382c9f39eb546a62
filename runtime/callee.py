"""A compiled function as jaxlib calls it. The call itself is in native/callee.py."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from types import TracebackType
from typing import Any

from numpy.typing import NDArray

from xhlo.runtime.abi import Array, Arrays
from xhlo.runtime.cpu import CpuFunction, array_plans
from xhlo.runtime.externs import arrays_at
from xhlo.runtime.function import CompiledFunction
from xhlo.runtime.native.call import CallPlan
from xhlo.runtime.native.callee import CalleePlan, Thread
from xhlo.runtime.threads import CALLER

Describer = Callable[[BaseException], str]
"""Gives the message that stands for an exception on its way through native code."""


class Callee:
    """Lets native code call `function`, for as long as this object lives.

    Code for the CPU is entered directly, and any other function through Python.
    """

    def __init__(self, function: CompiledFunction, describe: Describer) -> None:
        self.function, signature = function, function.signature
        parameters, results = signature.flat_parameters, signature.flat_results
        self.plan = plan = CalleePlan(
            thread_key=_thread_key(),
            classify_thread=_classify_thread,
            in_python=partial(_call, function.run, parameters, results),
            describe=partial(_message, describe),
        )
        if isinstance(function, CpuFunction):
            plan.call, plan.has_loops = function.plan, function.has_loops
            plan.has_externs = bool(function.executable.externs)
        else:
            plan.call = _plan_without_code(parameters, results, signature.donors)
        self.address = ctypes.addressof(plan)


def _plan_without_code(
    parameters: Sequence[Array], results: Sequence[Array], donors: Mapping[int, int]
) -> CallPlan:
    return CallPlan(
        argument_count=len(parameters),
        arguments=array_plans(parameters, {}),
        result_count=len(results),
        results=array_plans(results, donors),
    )


def _call(
    run: Callable[[tuple[NDArray[Any], ...]], Arrays],
    parameters: Sequence[Array],
    results: Sequence[Array],
    arguments_at: int,
    results_at: int,
) -> None:
    arguments = arrays_at(arguments_at, parameters)
    for argument in arguments:
        argument.flags.writeable = False
    for target, result in zip(arrays_at(results_at, results), run(tuple(arguments)), strict=True):
        target[...] = result


def _message(describe: Describer, error: BaseException, trace: object) -> bytes:
    if isinstance(trace, TracebackType):
        error.__traceback__ = trace
    return describe(error).encode(errors="replace")


@cache
def _thread_key() -> int:
    ctypes.CDLL(None).pthread_key_create(ctypes.byref(key := ctypes.c_size_t()), None)
    return key.value


def _classify_thread() -> None:
    kind = (
        Thread.CRAMPED if not CALLER.has_room else Thread.MAIN if CALLER.is_main else Thread.OTHER
    )
    ctypes.CDLL(None).pthread_setspecific(ctypes.c_size_t(_thread_key()), ctypes.c_void_p(kind))
