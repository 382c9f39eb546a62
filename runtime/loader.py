# pyright: basic
"""Loads machine code into this process, with LLVM's ORC."""

import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import llvmlite.binding as llvm

from xhlo.errors import ExecutionError
from xhlo.runtime.forks import held_across_forks

LLVM_LOCK: Any = held_across_forks(llvm.ffi.lib._lock._lock)
"""llvmlite holds it during every call."""


_linkers: list[Any] = []


def prepare_linker() -> None:
    """Makes the linker of the next `Library`. A compile does that while it waits for LLVM."""
    if not _linkers:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        # A shared linker would keep a record of every library that it ever had.
        # JITLink maps a library in one piece. The older linker maps code and data apart, and aborts
        # if they land over 2 GiB from each other, as they may once CUDA has reserved its addresses.
        _linkers.append(llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True))


class Library:
    """Object files that stay loaded for as long as this object lives.

    Symbols that they do not define come from `imports`, or else from the process.
    """

    def __init__(
        self,
        objects: Iterable[bytes],
        exports: Iterable[str],
        imports: Mapping[str, int] | None = None,
    ) -> None:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for name in exports:
            builder.export_symbol(name)
        for name, address in (imports or {}).items():
            builder.import_symbol(name, address)
        with LLVM_LOCK:
            prepare_linker()
            linker = _linkers.pop()
        try:
            self._tracker = builder.link(linker, "xhlo")
        except RuntimeError as error:
            raise ExecutionError(f"compiled code could not be loaded: {error}") from None
        weakref.finalize(self, _unload, self._tracker, linker).atexit = False

    def __getitem__(self, symbol: str) -> int:
        """The address of an exported symbol."""
        return self._tracker[symbol]


def _unload(tracker: Any, linker: Any) -> None:
    """The order matters, and the garbage collector keeps to none."""
    tracker.close()
    linker.close()
