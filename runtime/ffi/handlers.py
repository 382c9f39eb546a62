"""Calls a handler that was written for XLA, and gives it the services that it may ask for."""

import ctypes
import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from copy import copy
from functools import cache, partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from xhlo.dialects.types.elements import BY_NAME
from xhlo.errors import ExecutionError, UnsupportedError
from xhlo.runtime.abi import Array, Context, Extern, Status
from xhlo.runtime.ffi import api, attributes
from xhlo.runtime.ffi.api import CallFrame, Stage
from xhlo.runtime.language.definitions import address_of, native, on_stack
from xhlo.runtime.language.layouts import Address, Int32, Items, Struct, items
from xhlo.runtime.language.unit import NativeUnit
from xhlo.runtime.native.externs import call_with_integers
from xhlo.runtime.signature import TOKEN

_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)


class SitePlan(Struct):
    execute: Callable[[CallFrame], Address]
    frame: CallFrame
    buffers: Items[api.Buffer]
    """The operands and then the results, without their data."""
    finish: object
    """A Python function that takes the handler's error and its future, if it has either."""


@native
def call_handler(site: SitePlan, data: Items[int], context: Context) -> Int32:
    frame, count = copy(site.frame), site.frame.operands.count + site.frame.results.count
    buffers, addresses = on_stack(api.Buffer, count), on_stack(int, count)
    for k in range(count):
        buffers[k] = site.buffers[k]
        buffers[k].data, addresses[k] = data[k], address_of(buffers[k])
    frame.operands.buffers = addresses
    frame.results.buffers = cast(Items[Address], address_of(addresses[frame.operands.count]))
    if (error := site.execute(frame)) or frame.future:
        return call_with_integers(site.finish, "nn", error, frame.future, 0)
    return Status.OK


HANDLING = NativeUnit(call_handler)


class Site:
    """One custom call of a program. The stages before `EXECUTE` run once, when it is made."""

    def __init__(self, stages: Mapping[str, int], owner: object, call: Extern) -> None:
        """`stages` has the handler's addresses, and `owner` keeps its code alive."""
        self.states: dict[int, int] = {}
        """What the handler has stored, by stage."""
        self._kept: list[object] = [owner]
        types = call.operands + call.results
        shapes = call.declared_shapes or [type.shape for type in types]
        buffers = items(api.Buffer, list(map(partial(_buffer, call.target), types, shapes)))
        described = [ctypes.addressof(buffers[k]) for k in range(len(types))]
        frame = CallFrame(
            size=CallFrame.future.offset,  # pyright: ignore[reportAttributeAccessIssue, reportUnknownMemberType]
            table=ctypes.addressof(_table()),
            context=id(self),
            operands=_buffers(described[: len(call.operands)]),
            results=_buffers(described[len(call.operands) :]),
            attributes=attributes.laid_out(attributes.parse(call.config), self._kept),
        )
        _SITES[id(self)], finish = self, partial(_finish, call.target)
        for stage in Stage:
            frame.stage = stage
            if stage != Stage.EXECUTE and (address := stages.get(stage.name.lower())):
                finish(_FUNCTION(address)(ctypes.addressof(frame)), 0)
        self.plan = SitePlan(stages["execute"], frame, buffers, finish)

    def __call__(self, *arrays: NDArray[Any]) -> None:
        """Takes the operands, and then the results to fill."""
        addresses = items(int, [array.ctypes.data for array in arrays])
        HANDLING.function(call_handler)(self.plan, addresses, Context())


def _buffer(target: str, type: Array, shape: Sequence[int]) -> api.Buffer:
    if type.element != "pred" and BY_NAME[type.element].bits < 8:
        raise UnsupportedError(f"the handler of {target!r} cannot be given {type}")
    element, shape = ("token", ()) if type == TOKEN else (type.element, shape)
    code = api.ELEMENTS.index(element)
    return api.Buffer(ctypes.sizeof(api.Buffer), 0, code, 0, len(shape), items(int, shape))


def _buffers(addresses: Sequence[int]) -> api.Buffers:
    kinds, size = items(Int32, [api.BUFFER] * len(addresses)), ctypes.sizeof(api.Buffers)
    return api.Buffers(size, 0, len(addresses), kinds, items(Address, addresses))


def _finish(target: str, error: int | None, future: int) -> None:
    if future and not error:
        error = _LENT[future].result()
    _LENT.pop(future, None)
    if error:
        message = _LENT.pop(error).value.decode(errors="replace")
        raise ExecutionError(f"the custom call {target!r} failed: {message}")


# The services. Each takes the words of its arguments, and stores its results among them.

_SITES = weakref.WeakValueDictionary[int, Site]()

_LENT: dict[int, Any] = {}
"""The errors, the futures and the memory that handlers hold, by their addresses."""


def _lend(thing: object, address: int = 0) -> int:
    _LENT[address := address or id(thing)] = thing
    return address


def _error(message: bytes) -> int:
    return _lend(ctypes.create_string_buffer(message))


def _error_create(words: Items[int]) -> int:
    return _error(ctypes.string_at(words[0]))


def _error_message(words: Items[int]) -> None:
    words[1] = ctypes.addressof(_LENT[words[0]])


def _error_destroy(words: Items[int]) -> None:
    _LENT.pop(words[0], None)


def _state_set(words: Items[int]) -> None:
    _SITES[words[0]].states[ctypes.c_int32(words[1]).value] = words[3]


def _state_get(words: Items[int]) -> int | None:
    if (state := _SITES[words[0]].states.get(ctypes.c_int32(words[1]).value)) is None:
        # jaxlib does not tell of the function that makes the state, unless we hear it registered.
        return _error(b"it has no state; call jax.devices() before the handler is registered")
    words[3] = state


def _allocate(words: Items[int]) -> None:
    size, alignment = words[1], max(words[2], 1)
    memory = np.empty(size + alignment, np.uint8)
    words[3] = _lend(memory, memory.ctypes.data + -memory.ctypes.data % alignment)


def _free(words: Items[int]) -> None:
    _LENT.pop(words[2], None)


def _schedule(words: Items[int]) -> None:
    _FUNCTION(words[1])(words[2])


def _thread_count(words: Items[int]) -> None:
    ctypes.c_int64.from_address(words[1]).value = 1


def _future_create(words: Items[int]) -> None:
    words[0] = _lend(Future[int]())


def _future_set_available(words: Items[int]) -> None:
    _LENT[words[0]].set_result(0)


def _future_set_error(words: Items[int]) -> None:
    _LENT[words[0]].set_result(words[1])


def _zero(words: Items[int]) -> None:
    words[1] = 0


_SERVICES: dict[str, Callable[[Items[int]], int | None]] = {
    "error_create": _error_create,
    "error_message": _error_message,
    "error_destroy": _error_destroy,
    "state_set": _state_set,
    "state_get": _state_get,
    "allocate": _allocate,
    "free": _free,
    "schedule": _schedule,
    "thread_count": _thread_count,
    "future_create": _future_create,
    "future_set_available": _future_set_available,
    "future_set_error": _future_set_error,
    "run_id": _zero,
    "device_ordinal": _zero,
}


def _serve(name: str, address: int) -> int | None:
    if name not in _SERVICES:
        return _error(f"it needs a service of XLA's that xhlo lacks ({name})".encode())
    try:
        return _SERVICES[name](api.Call.from_address(address).words)
    except Exception as error:
        return _error(f"its call of {name} failed: {error!r}".encode())


@cache
def _table() -> api.Table:
    table = api.Table(ctypes.sizeof(api.Table))
    table.version = api.Version(ctypes.sizeof(api.Version), 0, api.MAJOR, api.MINOR)
    names = dict(enumerate(api.FUNCTIONS))
    for k in range(len(functions := cast(Any, table.functions))):
        function = _FUNCTION(partial(_serve, names.get(k, "unknown")))
        functions[k] = _lend(function, ctypes.cast(function, ctypes.c_void_p).value or 0)
    # XLA's private functions, which a handler of its own may call, all refuse.
    table.internals = ctypes.addressof(functions) + 8 * len(names)
    return table
