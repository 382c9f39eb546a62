"""The functions of C, CPython and NumPy that native code calls. An `object` is any address."""

import ctypes
from collections.abc import Callable
from ctypes import c_char_p, c_void_p, py_object
from importlib import import_module
from typing import Any, Concatenate

from xhlo.runtime.language.definitions import imported
from xhlo.runtime.language.layouts import Address, Int32


@imported
class libc:
    aligned_alloc: Callable[[int, int], Address]
    posix_memalign: Callable[[object, int, int], Int32]
    madvise: Callable[[Address, int, Int32], Int32]
    malloc: Callable[[int], Address]
    free: Callable[[Address], None]
    memcmp: Callable[[object, object, int], Int32]
    memcpy: Callable[[object, object, int], Address]
    memmove: Callable[[object, object, int], Address]
    memset: Callable[[object, Int32, int], Address]
    strlen: Callable[[object], int]
    strcmp: Callable[[object, object], Int32]
    strncmp: Callable[[object, object, int], Int32]
    strstr: Callable[[object, object], Address]
    strrchr: Callable[[object, Int32], Address]
    strcpy: Callable[[object, object], Address]
    strdup: Callable[[object], Address]
    atol: Callable[[object], int]
    getenv: Callable[[object], Address]
    getauxval: Callable[[int], int]
    fopen: Callable[[object, object], Address]
    fclose: Callable[[Address], Int32]
    fscanf: Callable[Concatenate[Address, object, ...], Int32]
    sscanf: Callable[Concatenate[object, object, ...], Int32]
    snprintf: Callable[Concatenate[object, int, object, ...], Int32]
    sigaction: Callable[[Int32, object, object], Int32]
    sigrelse: Callable[[Int32], Int32]
    raise_: Callable[[Int32], Int32]
    clock_gettime: Callable[[Int32, object], Int32]
    sched_yield: Callable[[], Int32]
    sched_getaffinity: Callable[[Int32, int, object], Int32]
    pthread_once: Callable[[object, Callable[[], None]], Int32]
    pthread_atfork: Callable[[object, object, Callable[[], None]], Int32]
    pthread_getspecific: Callable[[int], Address]
    pthread_setspecific: Callable[[int, Address], Int32]
    pthread_create: Callable[[object, object, object, object], Int32]
    pthread_join: Callable[[Address, object], Int32]
    pthread_detach: Callable[[Address], Int32]
    pthread_attr_init: Callable[[object], Int32]
    pthread_attr_setstacksize: Callable[[object, int], Int32]
    pthread_attr_destroy: Callable[[object], Int32]
    pthread_mutex_init: Callable[[object, object], Int32]
    pthread_mutex_lock: Callable[[object], Int32]
    pthread_mutex_unlock: Callable[[object], Int32]
    pthread_cond_init: Callable[[object, object], Int32]
    pthread_cond_wait: Callable[[object, object], Int32]
    pthread_cond_broadcast: Callable[[object], Int32]


@imported
class python:
    Py_IncRef: Callable[[object], None]
    Py_DecRef: Callable[[object], None]
    Py_AddPendingCall: Callable[[object, object], Int32]
    Py_IsInitialized: Callable[[], Int32]
    PyBytes_AsString: Callable[[object], Address]
    PyCapsule_New: Callable[[Address, object, Callable[[object], None]], object]
    PyCapsule_GetPointer: Callable[[object, object], Address]
    PyCapsule_GetContext: Callable[[object], Address]
    PyCapsule_SetContext: Callable[[object, Address], Int32]
    PyErr_CheckSignals: Callable[[], Int32]
    PyErr_ExceptionMatches: Callable[[object], Int32]
    PyErr_Fetch: Callable[[object, object, object], None]
    PyErr_NormalizeException: Callable[[object, object, object], None]
    PyErr_Occurred: Callable[[], object]
    PyErr_Restore: Callable[[object, object, object], None]
    PyErr_SetString: Callable[[object, object], None]
    PyEval_SaveThread: Callable[[], Address]
    PyEval_RestoreThread: Callable[[Address], None]
    PyGILState_Ensure: Callable[[], Int32]
    PyGILState_Release: Callable[[Int32], None]
    PyGILState_GetThisThreadState: Callable[[], Address]
    PyLong_AsLongLong: Callable[[object], int]
    PyObject_CallFunction: Callable[Concatenate[object, object, ...], object]
    PyObject_IsTrue: Callable[[object], Int32]
    PyTuple_New: Callable[[int], object]
    PyTuple_Size: Callable[[object], int]
    PyTuple_GetItem: Callable[[object, int], object]
    PyTuple_SetItem: Callable[[object, int, object], Int32]


@imported
class numpy:
    PyArray_NewFromDescr: Callable[
        [object, object, Int32, object, object, Address, Int32, object], object
    ]
    PyArray_SetBaseObject: Callable[[object, object], Int32]


def python_function(name: str, result: Any, *parameters: Any) -> Any:
    """A function of CPython. Setting types on `ctypes.pythonapi` would change them for everyone."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


capsule_name = python_function("PyCapsule_GetName", c_char_p, py_object)
capsule_pointer = python_function("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)


def numpy_addresses() -> dict[str, int]:
    """NumPy exports no symbols, but a table in which each function has a fixed position."""
    capsule = import_module("numpy._core._multiarray_umath")._ARRAY_API
    table = ctypes.cast(capsule_pointer(capsule, None), ctypes.POINTER(c_void_p))
    return {"PyArray_NewFromDescr": table[94], "PyArray_SetBaseObject": table[282]}
