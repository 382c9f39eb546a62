"""Native functions that are compiled and loaded together."""

import ctypes
import platform
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar, cast

from xhlo.runtime.cache import cached
from xhlo.runtime.language import machine
from xhlo.runtime.language.definitions import NativeFunction
from xhlo.runtime.language.translator import translate
from xhlo.runtime.loader import LLVM_LOCK, Library

F = TypeVar("F", bound=Callable[..., Any])

_ARCHITECTURE = "x86_64" if platform.machine() in ("x86_64", "amd64") else "aarch64"


class NativeUnit:
    """Compiles its members, and all that they use, when the first address is asked for.

    `imports` gives the addresses of the imported functions that the process does not export.
    """

    def __init__(self, *members: Any, imports: Callable[[], Mapping[str, int]] = dict) -> None:
        self._names = {member: _symbol(member, k) for k, member in enumerate(members)}
        self._imports = imports
        self._library: Library | None = None

    def ir(self) -> str:
        return translate({name: member for member, name in self._names.items()}, _ARCHITECTURE)

    def address(self, member: object) -> Any:
        """Where a function or a variable is. It can be given to a field of any `Callable` type."""
        # Two threads must not each load a copy, since the loser's would be unloaded under it.
        with LLVM_LOCK:
            if self._library is None:
                self._library = Library(
                    [self._object_code()], self._names.values(), self._imports()
                )
            return self._library[self._names[member]]

    def _object_code(self) -> bytes:
        ir = self.ir()
        return cached([machine.describe(), ir], partial(machine.object_code, ir, optimizes=True))

    def function(self, member: F, keeps_gil: bool = True) -> F:
        """The function, for Python to call."""
        prototype = cast(NativeFunction, member).prototype
        types: list[Any] = [
            ctypes.POINTER(p.ctype) if p.is_embedded else p.ctype for p in prototype.parameters
        ]
        wrap: Any = ctypes.PYFUNCTYPE if keeps_gil else ctypes.CFUNCTYPE
        function = wrap(prototype.result.ctype, *types)(self.address(member))
        function.unit = self  # Its code is unloaded with the unit.
        return function


def _symbol(member: object, number: int) -> str:
    """A function that LLVM itself calls, such as `__truncsfbf2`, has to keep its name."""
    name = getattr(member, "__name__", "variable")
    return name if name.startswith("__") else f"xhlo.{name}.{number}"
