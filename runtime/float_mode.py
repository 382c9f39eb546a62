"""The floating-point mode of arithmetic in Python. Compiled code sets its own, in native/."""

import ctypes
import sys
from collections.abc import Generator
from contextlib import contextmanager

_LIBM = ctypes.CDLL(None)

_Environment = ctypes.c_int64 * 8
"""Room for any system's `fenv_t`."""

_DEFAULT = _LIBM["_FE_DFL_ENV"] if sys.platform == "darwin" else ctypes.c_void_p(-1)
"""C's `FE_DFL_ENV`."""


@contextmanager
def default_float_mode() -> Generator[None]:
    """Has this thread round to nearest and keep subnormals, whatever the caller has set."""
    _LIBM.fegetenv(before := _Environment())
    try:
        _LIBM.fesetenv(_DEFAULT)
        yield
    finally:
        _LIBM.fesetenv(before)
