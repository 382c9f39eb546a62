"""The custom calls of a JAX program: back into Python, and to the handlers of `jax.ffi`."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xhlo.dialects.ir.configs import read_config
from xhlo.jax_bridge.jax_internals import jax
from xhlo.runtime import custom_calls
from xhlo.runtime.custom_calls import FfiHandler, InPlace, Registered

_HEARD: dict[str, FfiHandler] = {}
"""The handlers that we saw registered. Of the others, jaxlib tells all stages but `instantiate`."""


def hear_of_handler(target: str, capsules: Any) -> None:
    _HEARD[target] = FfiHandler.of(capsules)


def targets_in(text: str, callbacks: Sequence[Callable[..., Any]]) -> dict[str, Registered]:
    """The functions that a module may call, and that xhlo does not have by itself."""
    if "custom_call" not in text:
        return {}
    handlers = (custom_calls.handlers_of_jax() | _HEARD).items()
    foreign = {name: handler for name, handler in handlers if not custom_calls.is_known(name)}
    return foreign | _callback_targets(callbacks)


def _callback_targets(callbacks: Sequence[Callable[..., Any]]) -> dict[str, Registered]:
    """The function for each target. A call's config gives its position in `callbacks`."""

    def call_back(*operands: Any, config: str) -> Any:
        return callbacks[int(read_config("a callback", config, ["index"])["index"])](*operands)

    def call_back_on_buffers(*arrays: NDArray[Any], config: str) -> None:
        call_back(_Context(), *(array.view(_Buffer) for array in arrays), config=config)

    return {
        "xla_ffi_python_cpu_callback": call_back,
        "xla_ffi_partitioned_python_cpu_callback": call_back,
        "xla_buffer_python_cpu_callback": InPlace(call_back_on_buffers),
    }


class _Buffer(np.ndarray[Any, Any]):
    """An operand or a result, as `buffer_callback` presents it."""

    @property
    def writeable(self) -> bool:
        return self.flags.writeable


class _Context:
    """What `buffer_callback` tells of the execution."""

    @property
    def stage(self) -> object:
        return import_module("jax.experimental.buffer_callback").ExecutionStage.EXECUTE

    @property
    def stream(self) -> int:
        raise jax.errors.JaxRuntimeError("XLA FFI GPU context is not available on the host")
