"""A module of JAX's, compiled."""

import os
import traceback
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from xhlo.dialects.types.blobs import Bytes
from xhlo.driver import compiler
from xhlo.driver.options import platform_named
from xhlo.errors import ArgumentError, Error
from xhlo.frontend.stablehlo.syntax.resources import supplying
from xhlo.jax_bridge import inspection
from xhlo.jax_bridge.callbacks import targets_in
from xhlo.jax_bridge.printing import text_of
from xhlo.jax_bridge.shardings import MappedFunction
from xhlo.jax_bridge.sources import blaming_python
from xhlo.jax_bridge.stub import Boundary
from xhlo.runtime import custom_calls
from xhlo.runtime.executable import Executable
from xhlo.runtime.function import CompiledFunction

PROGRAMS = weakref.WeakValueDictionary[bytes, "Program"]()
"""By the fingerprint of the executable that stands for each."""


@dataclass(frozen=True)
class Options:
    """Those of `xhlo.compile`."""

    platform: str = "cpu"
    cache: bool = True
    fast_math: bool = False

    @staticmethod
    def from_environment() -> "Options":
        platform = platform_named(os.environ.get("XHLO_PLATFORM") or "cpu")
        return Options(platform, fast_math=is_set("XHLO_FAST_MATH"))


def is_set(switch: str) -> bool:
    if (value := os.environ.get(switch) or "0") not in ("0", "1"):
        raise ArgumentError(f"{switch} is {value!r}, not 0 or 1")
    return value == "1"


@dataclass(frozen=True)
class Source:
    """A module as plain data."""

    text: str
    resources: Mapping[str, Bytes]
    boundary: Boundary
    options: Options

    @property
    def ranks(self) -> int | None:
        """How many threads run it. Without a `shard_map`, one program does all devices' work."""
        count = self.boundary.device_count
        return count if count > 1 and "sdy.manual_computation" in self.text else None


class Program:
    """Its `function` takes and gives whole arrays."""

    def __init__(self, source: Source, loaded: CompiledFunction) -> None:
        self.source = source
        self.function = MappedFunction(loaded) if source.ranks else loaded
        self.executable: Executable | None = getattr(loaded, "executable", None)

    @staticmethod
    def compile(
        module: Any, callbacks: Sequence[Callable[..., Any]], options: Options
    ) -> "Program":
        """`callbacks` are the Python functions that its custom calls refer to by position."""
        text, resources = text_of(module)
        with blaming_python(module, text):
            boundary, sharded = Boundary.of(module)
            source = Source(text, resources, boundary, options)
            if boundary.device_count > 1 and "custom_call" in text:
                callbacks = _knowing_shardings(callbacks, source, sharded)
            compile = partial(compiler.compile, replicas=source.ranks, **vars(options))
            with custom_calls.registering(targets_in(text, callbacks)), supplying(resources):
                if os.environ.get("XHLO_DUMP_DIR") or is_set("XHLO_PROFILE"):
                    from xhlo.jax_bridge.watching import watched

                    return Program(source, watched(module, source, compile))
                return Program(source, compile(text))


def _knowing_shardings(
    callbacks: Sequence[Callable[..., Any]], source: Source, sharded: Any
) -> Sequence[Callable[..., Any]]:
    """Where devices have threads, each calls a partitioned callback by itself."""
    count, knowing = source.boundary.device_count, [*callbacks]
    inspection.tell_inspectors(sharded, source.boundary)
    if not source.ranks:
        for k, tilings in inspection.partitioned_callbacks(sharded, source.boundary).items():
            knowing[k] = partial(inspection.for_each_device, callbacks[k], tilings, count)
    return knowing


def message_of(error: BaseException) -> str:
    """That of a callback is worded as XLA's is, since libraries search it."""
    if isinstance(error, Error):
        return str(error)
    return f"CpuCallback error calling callback: {''.join(traceback.format_exception(error))}"
