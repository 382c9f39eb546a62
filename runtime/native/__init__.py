"""The part of the runtime that is written in LLVM IR, so that no C compiler is needed."""

import ctypes
import platform
from functools import cache
from importlib import import_module, resources
from typing import Any

from xhlo.errors import ExecutionError, UnsupportedError
from xhlo.runtime.loader import LLVM_LOCK, Library

ARCHITECTURE = "x86_64" if platform.machine() in ("x86_64", "amd64") else "aarch64"
"""The name of the file that has this processor's own instructions."""

_EXPORTS = (
    "xhlo_allow_spare",
    "xhlo_call",
    "xhlo_call_c",
    "xhlo_call_python",
    "xhlo_enter",
    "xhlo_parallel_for",
    "xhlo_pool_create",
    "xhlo_pool_reset",
    "xhlo_rng_state",
    "xhlo_run_steps",
    "xhlo_should_stop",
)

_NUMPY_SLOTS = {"PyArray_Type": 2, "PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}
"""Positions in the table of NumPy's C interface."""


def source(*names: str, package: str = __name__) -> str:
    """The named files of a package's folder, as one module."""
    return "\n".join(resources.files(package).joinpath(f"{name}.ll").read_text() for name in names)


def address(symbol: str) -> int:
    # Two threads must not each load a copy, since the loser's would be unloaded under it.
    with LLVM_LOCK:
        return _library()[symbol]


def function(symbol: str, result: Any, *parameters: Any) -> Any:
    """A function of the runtime, to be called with the GIL held."""
    return ctypes.PYFUNCTYPE(result, *parameters)(address(symbol))


def python_function(name: str, result: Any, *parameters: Any) -> Any:
    """A function of CPython. Setting types on `ctypes.pythonapi` would change them for everyone."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


@cache
def _library() -> Library:
    if object.__basicsize__ != 2 * ctypes.sizeof(ctypes.c_void_p):
        raise UnsupportedError("compiled code needs a standard build of CPython, with its GIL")
    unwrap = python_function(
        "PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p
    )
    table = unwrap(import_module("numpy._core._multiarray_umath")._ARRAY_API, None)
    imports = {name: table[slot] for name, slot in _NUMPY_SLOTS.items()}
    return Library(
        source(ARCHITECTURE, "pool", "rng", "externs", "steps", "memory", "interrupts", "call"),
        _EXPORTS,
        imports | {"ExecutionError": id(ExecutionError)},
    )
