"""A compiler for XLA's HLO.

run = xhlo.compile(text)
y = run(x, w)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from xhlo.errors import (
    ArgumentError,
    Error,
    ExecutionError,
    InvalidProgramError,
    ParseError,
    UnsupportedError,
)

# Their hooks for forks and exits have to be in place before any lazy import.
from xhlo.runtime import forks, mpi  # noqa: F401 # pyright: ignore[reportUnusedImport]

if TYPE_CHECKING:
    from xhlo.driver.compiler import compile, parse
    from xhlo.jax_bridge import jit
    from xhlo.runtime.custom_calls import register_custom_call

__all__ = [
    "ArgumentError",
    "Error",
    "ExecutionError",
    "InvalidProgramError",
    "ParseError",
    "UnsupportedError",
    "compile",
    "jit",
    "parse",
    "register_custom_call",
]

# These are imported on first use, so that `import xhlo` loads neither xDSL nor LLVM.
_HOMES = {
    "compile": "xhlo.driver.compiler",
    "parse": "xhlo.driver.compiler",
    "jit": "xhlo.jax_bridge",
    "register_custom_call": "xhlo.runtime.custom_calls",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module 'xhlo' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
