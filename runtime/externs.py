"""Ties each `abi.Extern` of a program to a native function and its state."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from xhlo.errors import InvalidProgramError
from xhlo.runtime import custom_calls
from xhlo.runtime.abi import Array, Extern
from xhlo.runtime.language.layouts import Struct, items
from xhlo.runtime.native.externs import EXTERNS, CCall, RngState, call_c, call_python, rng_state

RNG_STATE = "xhlo.rng_state"


def check_rng_state(call: Extern) -> None:
    """Any module may name this target, and `rng_state` writes 16 bytes to its first buffer."""
    if call.operands or call.results != (Array("u64", (2,)),):
        raise InvalidProgramError(f"the custom call {RNG_STATE!r} takes nothing, and gives u64[2]")


class Binding(NamedTuple):
    function: int
    state: int
    owner: object
    """Whatever keeps the state alive."""

    @staticmethod
    def of(function: int, state: Struct, *owners: object) -> "Binding":
        return Binding(function, ctypes.addressof(state), (state, owners))


Binder: TypeAlias = Callable[[Extern], Binding]

_PROVIDED: ContextVar[Mapping[str, Binder]] = ContextVar("externs")

providing = partial(custom_calls.assigning, _PROVIDED)
"""Supplies built-in targets to the programs that this thread loads meanwhile."""


def python_entry(bind: Callable[[Extern], custom_calls.Handler], call: Extern) -> Binding:
    run = partial(_on_buffers, bind(call), call)
    return Binding(EXTERNS.address(call_python), id(run), run)


def in_place_entry(bind: Callable[[Extern], Callable[..., None]], call: Extern) -> Binding:
    """For a Python function that is given the very buffers: the operands, and then the results."""
    function, types = bind(call), call.operands + call.results

    def run(address: int) -> None:
        function(*arrays_at(address, types))

    return Binding(EXTERNS.address(call_python), id(run), run)


class ExternTable:
    """What `Context.externs` points to. It has to outlive every call."""

    def __init__(self, externs: Sequence[Extern], seed: int) -> None:
        self._rng_state = RngState(seed)
        self._bindings = list(map(self._bind, externs))
        self._table = items(int, [word for binding in self._bindings for word in binding[:2]])
        self.address = ctypes.addressof(cast(Any, self._table))

    def _bind(self, call: Extern) -> Binding:
        if call.target == RNG_STATE:
            check_rng_state(call)
            return Binding.of(EXTERNS.address(rng_state), self._rng_state)
        function = custom_calls.native_function(call.target)
        if isinstance(function, custom_calls.FfiHandler):
            from xhlo.runtime.ffi.handlers import HANDLING, Site, call_handler

            site = Site(function.stages, function, call)
            return Binding.of(HANDLING.address(call_handler), site.plan, site)
        if function:
            config = custom_calls.CConfig(call.config)
            check = partial(custom_calls.check_code, call.target)
            state = CCall(function.address, config.address, check)
            return Binding.of(EXTERNS.address(call_c), state, function, config)
        if custom_calls.is_lapack(call.target):
            from xhlo.runtime.lapack import Plan

            plan = Plan(call)
            return Binding.of(plan.function, plan.batch, plan)
        binder = _PROVIDED.get({}).get(call.target, partial(python_entry, custom_calls.bind))
        return binder(call)


def _on_buffers(handler: custom_calls.Handler, call: Extern, address: int) -> None:
    arrays, count = arrays_at(address, call.operands + call.results), len(call.operands)
    for target, result in zip(arrays[count:], handler(*arrays[:count]), strict=True):
        target[...] = result


def arrays_at(addresses: int, types: Sequence[Array]) -> list[NDArray[Any]]:
    """Views of the arrays whose addresses lie in a row."""
    return list(map(array_at, (ctypes.c_size_t * len(types)).from_address(addresses), types))


def array_at(address: int, type: Array) -> NDArray[Any]:
    memory = (ctypes.c_char * type.nbytes).from_address(address)
    return np.ndarray(type.shape, type.dtype, memoryview(memory))
