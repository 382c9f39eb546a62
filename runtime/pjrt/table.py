"""The table of functions that jaxlib is given."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from typing import Any, cast

from xhlo.errors import Error, UnsupportedError
from xhlo.runtime.language import machine
from xhlo.runtime.language.definitions import cold, native, variable
from xhlo.runtime.language.layouts import Address, Struct
from xhlo.runtime.language.unit import NativeUnit
from xhlo.runtime.loader import Library
from xhlo.runtime.native.callee import raise_later, shared, shared_addresses, take_exception
from xhlo.runtime.native.libraries import python, python_function
from xhlo.runtime.pjrt import api, buffers, errors, layouts, replies
from xhlo.runtime.pjrt.api import Code
from xhlo.runtime.pjrt.execution import execute
from xhlo.runtime.pjrt.replies import NAMES, NUMBERS, keep_alive

Entry = Callable[[Any], None]
"""A function of the interface in Python. The annotation of `call` gives its structure."""

CAPSULE_NAME = b"pjrt_c_api"

_FROM_HOST = NUMBERS["Client_BufferFromHostBuffer"]


class _Python(Struct):
    dispatch: object


_python = variable(_Python)


@cold
def _ask_python(call: Address, number: int) -> Address:
    """jaxlib cannot be interrupted here. So after Ctrl-C we ask again, and Python raises later."""
    gil, raised = python.PyGILState_Ensure(), 0
    while not (result := python.PyObject_CallFunction(_python.dispatch, "nn", call, number)):
        is_interrupt = not python.PyErr_ExceptionMatches(shared.exception_class)
        raised = take_exception()
        if not is_interrupt:
            break
    error = python.PyLong_AsLongLong(result) if result else errors.python_failed()
    python.Py_DecRef(result)
    if raised:
        raise_later(raised)
    python.PyGILState_Release(gil)
    return error


@native
def _from_host(call: api.FromHost) -> Address:
    error = buffers.from_host(call)
    return error if error or call.buffer else _ask_python(cast(Address, call), _FROM_HOST)


_NATIVE: dict[str, Any] = {
    **errors.FUNCTIONS,
    **buffers.FUNCTIONS,
    **layouts.FUNCTIONS,
    "Client_BufferFromHostBuffer": _from_host,
    "Client_Destroy": replies.nothing,
    "Client_UpdateGlobalProcessInfo": replies.nothing,
    "Error_ForEachPayload": replies.nothing,
    "Executable_Destroy": replies.destroy,
    "LoadedExecutable_Delete": replies.nothing,
    "LoadedExecutable_Destroy": replies.destroy,
    "LoadedExecutable_Execute": execute,
    "LoadedExecutable_GetExecutable": replies.share,
    "Plugin_Initialize": replies.nothing,
}

PLUGIN = NativeUnit(
    *dict.fromkeys(_NATIVE.values()),
    *(_ask_python, errors.refuse, replies.reply, replies.release, errors.new_error),
    *(buffers.new_buffer, buffers.allocate, buffers.begin_reading, buffers.end_reading),
    *(_python, buffers.element_sizes),
    imports=shared_addresses,
)


def capsule(entries: Mapping[str, Entry]) -> object:
    """The plugin, with `entries` as its functions in Python.

    None of it is ever freed, since jaxlib may call it until the process ends.
    """
    buffers.ElementSizes.from_address(PLUGIN.address(buffers.element_sizes)).fill()
    (state := _Python.from_address(PLUGIN.address(_python))).dispatch = _dispatcher(entries)
    questions = [name for name in NAMES if name != "-" and name not in _NATIVE]
    numbered = dict.fromkeys(questions, "reply") | dict.fromkeys(entries, "ask_python")
    library = _numbering(numbered)
    addresses = {name: library[name] for name in numbered}
    addresses |= {name: PLUGIN.address(function) for name, function in _NATIVE.items()}

    def fill(struct: Any, names: Sequence[str]) -> int:
        for k, name in zip_longest(range(len(struct.functions)), names):
            struct.functions[k] = addresses.get(name) or PLUGIN.address(errors.refuse)
        struct.size = ctypes.sizeof(struct)
        keep_alive(struct)
        return ctypes.addressof(struct)

    table = api.Table()
    table.version.size, (table.major, table.minor) = api.VERSION_BYTES, api.VERSION
    for code, names in api.EXTENSIONS.items():
        table.extension = fill(api.Extension(type=code, next=table.extension), names)
    keep_alive((PLUGIN, state, library, CAPSULE_NAME))
    pointer, text = ctypes.c_void_p, ctypes.c_char_p
    wrap = python_function("PyCapsule_New", ctypes.py_object, pointer, text, pointer)
    return wrap(fill(table, api.FUNCTIONS), CAPSULE_NAME, None)


def _numbering(targets: Mapping[str, str]) -> Library:
    """For each name, a function that passes its argument on to a target, with the name's number."""
    imports = {"reply": PLUGIN.address(replies.reply), "ask_python": PLUGIN.address(_ask_python)}
    lines = [f"declare ptr @{target}(ptr, i64)" for target in imports] + [
        f"define ptr @{name}(ptr %call) {{ %error = call ptr @{target}(ptr %call, "
        f"i64 {NUMBERS[name]}) ret ptr %error }}"
        for name, target in targets.items()
    ]
    return Library([machine.object_code("\n".join(lines), optimizes=False)], targets, imports)


def _dispatcher(entries: Mapping[str, Entry]) -> Callable[[int, int], int]:
    new_error = PLUGIN.function(errors.new_error)

    def dispatch(address: int, number: int) -> int:
        try:
            entry = entries[NAMES[number]]
            layout = entry.__annotations__["call"]
            if (call := layout.from_address(address)).size <= ctypes.sizeof(layout) - 8:
                raise UnsupportedError(
                    f"this jaxlib does not fit xhlo: it gives PJRT_{NAMES[number]} "
                    f"{call.size} bytes, and version {api.VERSION} has {ctypes.sizeof(layout)}"
                )
            entry(call)
        except Exception as error:
            message = ctypes.create_string_buffer(str(error).encode(errors="replace"))
            return new_error(_code_of(error), ctypes.addressof(message))
        return 0

    return dispatch


def _code_of(error: Exception) -> Code:
    if isinstance(error, MemoryError):
        return Code.RESOURCE_EXHAUSTED
    if isinstance(error, UnsupportedError):
        return Code.UNIMPLEMENTED
    return Code.INVALID_ARGUMENT if isinstance(error, Error) else Code.INTERNAL
