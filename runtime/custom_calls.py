"""The functions behind `custom-call`, by target name."""

import ctypes
import inspect
import re
import sys
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from xhlo.dialects.hlo import lapack
from xhlo.dialects.hlo.bounded import SIZE_ERROR
from xhlo.dialects.ir.configs import read_config
from xhlo.errors import ArgumentError, Error, ExecutionError, Place, UnsupportedError
from xhlo.runtime import checks, tridiagonal
from xhlo.runtime.abi import Extern
from xhlo.runtime.native.libraries import capsule_name, capsule_pointer
from xhlo.runtime.signature import as_array, leaves

T = TypeVar("T")

Handler: TypeAlias = Callable[..., Sequence[NDArray[Any]]]
"""From the flat operands of a call to its flat results."""

_RESERVED = "xhlo."

BUILT_IN = frozenset([*lapack.TARGETS, lapack.PERTURBED_SOLVE, *checks.TARGETS])
"""Targets that SciPy and NumPy carry out, unless a function is registered for them."""

_STRAY_BYTE = re.compile(r"[\udc80-\udcff]")
"""How a string holds a byte that is not UTF-8."""

_C_SIGNATURE = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p))


@dataclass(frozen=True)
class CFunction:
    address: int
    owner: object
    """Whatever keeps the code alive."""


@dataclass(frozen=True)
class InPlace:
    """A Python function that takes the operands and then the results, and fills the latter."""

    function: Callable[..., object]


@dataclass(frozen=True)
class FfiHandler:
    """A kernel that was written for XLA's foreign function interface."""

    stages: Mapping[str, int]
    """The addresses of `execute`, and of any of `instantiate`, `prepare` and `initialize`."""
    owner: object

    @staticmethod
    def of(capsules: Any) -> "FfiHandler":
        """From what `jax.ffi.register_ffi_target` takes: a capsule, or one for each stage."""
        stages = _by_stage(capsules).items()
        return FfiHandler({k: capsule_pointer(x, capsule_name(x)) for k, x in stages}, capsules)


def _by_stage(given: object) -> dict[str, Any]:
    return cast(dict[str, Any], given) if isinstance(given, dict) else {"execute": given}


Registered: TypeAlias = CFunction | FfiHandler | InPlace | Callable[..., Any]


class CConfig:
    """A config as a C function gets it: its bytes and a NUL, after their count in 8 bytes."""

    START = 8

    def __init__(self, config: str) -> None:
        data = _bytes_of(config)
        self.memory = ctypes.create_string_buffer(len(data).to_bytes(self.START, "little") + data)
        self.address = ctypes.addressof(self.memory) + self.START


def _bytes_of(config: str) -> bytes:
    return config.encode(errors="surrogateescape")


_REGISTERED: dict[str, Registered] = {}

_SCOPED: ContextVar[Mapping[str, Registered]] = ContextVar("custom_calls")


def register_custom_call(target: str, function: Any) -> None:
    """Has programs that are compiled from now on call `function` for the custom call `target`.

    A Python callable takes the operands as read-only arrays, and returns the results. If it has a
    parameter named `config`, that gets the call's `backend_config`: as a `str` if it is UTF-8, and
    as `bytes` if it is not, or if the parameter is annotated as `bytes`.

    A ctypes function pointer, or an address, is `int f(const char *config, void **buffers)`. The
    buffers are the operands and then the results, and `((const size_t *)config)[-1]` is the length
    of the config. Any value but 0 ends the run with an error.

    A capsule, or a dict with one for each stage, is a handler as `jax.ffi.register_ffi_target`
    takes it. So is a ctypes function that is declared with one parameter, or that JAX knows as one.
    """
    if not isinstance(cast(object, target), str) or not target or target.startswith(_RESERVED):
        raise ArgumentError(f"{target!r} cannot be the name of a custom call")
    if isinstance(function, bool) or (isinstance(function, int) and not 0 <= function < 1 << 64):
        raise ArgumentError(f"the function for {target!r} is {function}, which is no address")
    if isinstance(function, int | ctypes._CFuncPtr):  # pyright: ignore
        if not (address := ctypes.cast(cast(Any, function), ctypes.c_void_p).value):
            raise ArgumentError(f"the function for {target!r} is a null pointer")
        is_handler = len(getattr(function, "argtypes", None) or ()) == 1 or _jax_knows(address)
        handler = FfiHandler({"execute": address}, function)
        _REGISTERED[target] = handler if is_handler else CFunction(address, function)
    elif _is_handler(function):
        _REGISTERED[target] = FfiHandler.of(function)
    elif callable(function):
        _REGISTERED[target] = function
    else:
        raise ArgumentError(f"the function for {target!r} is neither callable nor an address")


def _is_handler(given: Any) -> bool:
    stages = _by_stage(given)
    return "execute" in stages and all(type(x).__name__ == "PyCapsule" for x in stages.values())


def handlers_of_jax() -> dict[str, FfiHandler]:
    """Those that have been registered with XLA for the CPU, if jaxlib is loaded."""
    client = sys.modules.get("jaxlib.xla_client")
    targets: dict[str, Any] = client.custom_call_targets("Host") if client else {}
    return {name: FfiHandler.of(x) for name, x in targets.items() if type(x) is dict}


def _jax_knows(address: int) -> bool:
    return any(address == handler.stages["execute"] for handler in handlers_of_jax().values())


@contextmanager
def assigning(variable: ContextVar[T], value: T) -> Generator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


registering = partial(assigning, _SCOPED)
"""Registers functions only for the programs that this thread compiles meanwhile."""


def _registered(target: str) -> Registered | None:
    return _SCOPED.get({}).get(target, _REGISTERED.get(target))


def is_known(target: str) -> bool:
    return target in BUILT_IN or target.startswith(_RESERVED) or _registered(target) is not None


def is_lapack(target: str) -> bool:
    return target in lapack.TARGETS and _registered(target) is None


def native_function(target: str) -> CFunction | FfiHandler | None:
    function = _registered(target)
    return function if isinstance(function, CFunction | FfiHandler) else None


def bind(call: Extern) -> Handler:
    """The function that carries out `call`, with its results checked."""
    function = _registered(call.target)
    if isinstance(function, CFunction):
        return partial(_call_in_place, partial(_call_c, function, call), call)
    if isinstance(function, FfiHandler):
        from xhlo.runtime.ffi.handlers import Site

        return partial(_call_in_place, Site(function.stages, function, call), call)
    if function is None:
        return _bind_built_in(call)
    if isinstance(function, InPlace):
        return partial(_call_in_place, _configured(function.function, call.config), call)
    return partial(_call_python, _configured(function, call.config), call)


def _bind_built_in(call: Extern) -> Handler:
    if call.target == SIZE_ERROR:
        return partial(checks.refuse_size, call.config)
    if call.target not in BUILT_IN:
        raise unknown(call.target)
    if call.target in lapack.TARGETS:
        from xhlo.runtime.lapack import Plan

        return Plan(call)
    if call.target == lapack.PERTURBED_SOLVE:
        read_config(call.target, call.config)
        function = tridiagonal.perturbed_solve
    else:
        function = checks.bind(call.target, call.config)
    return _in_numpy(call.target)(partial(_call_python, function, call))


@contextmanager
def _in_numpy(target: str) -> Generator[None]:
    """A NaN is a result like any other. NumPy and SciPy refuse wrong operands in many ways."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise ExecutionError(f"{target} is not called as JAX calls it: {error}") from error


def check_code(target: str, code: int) -> None:
    """Raises for any code of a C function but 0."""
    if code:
        raise ExecutionError(f"the custom call {target!r} failed with code {code}")


def unknown(target: str, place: Place | None = None) -> UnsupportedError:
    return UnsupportedError(
        f"no function is registered for the custom call {target!r}; "
        "add one with xhlo.register_custom_call",
        place,
    )


def _configured(function: Callable[..., Any], config: str) -> Callable[..., Any]:
    """`function` with its parameter `config` bound, if it has one."""
    try:
        annotation = inspect.signature(function).parameters["config"].annotation
    except (KeyError, ValueError):
        return function
    wants_bytes = annotation in (bytes, "bytes") or _STRAY_BYTE.search(config)
    return partial(function, config=_bytes_of(config) if wants_bytes else config)


def _call_python(
    function: Callable[..., Any], call: Extern, *operands: NDArray[Any]
) -> list[NDArray[Any]]:
    # The function may keep what it is given, but the operands' memory is about to be used again.
    returned = function(*map(_read_only_copy, operands))
    if isinstance(returned, list):
        returned = tuple(cast(list[Any], returned))
    results = [] if returned is None else list(leaves(returned))
    name = f"the custom call {call.target!r}"
    if len(results) != len(call.results):
        raise ExecutionError(f"{name} returned {len(results)} arrays, not {len(call.results)}")
    try:
        return [
            as_array(result, expected, f"result {number} of {name}")
            for number, (result, expected) in enumerate(zip(results, call.results, strict=True))
        ]
    except ArgumentError as error:
        raise ExecutionError(error.message) from None


def _read_only_copy(array: NDArray[Any]) -> NDArray[Any]:
    copy = np.array(array, order="C")
    copy.flags.writeable = False
    return copy


def _call_in_place(
    function: Callable[..., object], call: Extern, *operands: NDArray[Any]
) -> list[NDArray[Any]]:
    """Calls `function` on copies of the operands and then on the results, which it fills."""
    copies = list(map(_read_only_copy, operands))
    results = [np.zeros(result.shape, result.dtype) for result in call.results]
    for result, operand in call.aliases:
        results[result] = copies[operand]
        results[result].flags.writeable = True
    function(*copies, *results)
    return results


def _call_c(function: CFunction, call: Extern, *arrays: NDArray[Any]) -> None:
    buffers = (ctypes.c_void_p * len(arrays))(*[array.ctypes.data for array in arrays])
    config = CConfig(call.config)
    check_code(call.target, _C_SIGNATURE(function.address)(config.address, buffers))
