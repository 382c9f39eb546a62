"""`xhlo.jit`: JAX traces and lowers a function, and xhlo compiles and runs it."""

from xhlo.errors import UnsupportedError

try:
    from xhlo.jax_bridge.jitted import Jitted
except ImportError as error:
    raise UnsupportedError(f"xhlo.jit needs JAX: install xhlo[jax] ({error})") from None

__all__ = ["Jitted"]
