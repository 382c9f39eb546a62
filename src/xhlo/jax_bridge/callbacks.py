"""The custom calls by which a JAX program calls back into Python."""

from collections.abc import Callable, Sequence
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from xhlo.dialects.ir.configs import read_config
from xhlo.runtime.custom_calls import InPlace, Registered


def callback_targets(callbacks: Sequence[Callable[..., Any]]) -> dict[str, Registered]:
    """The function for each target. A call's config gives its position in `callbacks`."""

    def call_back(*operands: Any, config: str) -> Any:
        return callbacks[int(read_config("a callback", config, ["index"])["index"])](*operands)

    def call_back_on_buffers(*buffers: Any, config: str) -> None:
        stage = import_module("jax.experimental.buffer_callback").ExecutionStage.EXECUTE
        call_back(SimpleNamespace(stage=stage), *buffers, config=config)

    return {
        "xla_ffi_python_cpu_callback": call_back,
        "xla_ffi_partitioned_python_cpu_callback": call_back,
        "xla_buffer_python_cpu_callback": InPlace(call_back_on_buffers),
    }
