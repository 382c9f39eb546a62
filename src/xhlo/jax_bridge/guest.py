"""How a function of `xhlo.jit` runs inside XLA's back end, and gets its exceptions out."""

import ctypes
import itertools
import weakref
from collections import deque
from functools import cache, partial
from typing import Any

import numpy as np

from xhlo.errors import UnsupportedError
from xhlo.jax_bridge.jax_internals import jax
from xhlo.jax_bridge.program import Options, Program, message_of
from xhlo.runtime.callee import Callee

GUEST_OPTION = "xhlo_jit"
"""Among the options of XLA's compiler, it marks a function as ours."""

_TARGET = "xhlo_call"

_GUESTS = weakref.WeakValueDictionary[str, "Guest"]()

_numbers = itertools.count()


class Guest(str):
    """A function of `xhlo.jit`. It is a string, so that JAX carries it among its options."""

    options: Options
    may_fail_late: bool
    """Whether any of its programs calls Python, which XLA may do after it has returned."""
    waiting: dict[int, list[BaseException]]
    """For each call under way, where to put an exception that XLA is not to hear of."""
    _failures: deque[tuple[str, BaseException]]

    @staticmethod
    def new(options: Options) -> "Guest":
        guest = Guest(next(_numbers))
        guest.options, guest.may_fail_late = options, False
        guest.waiting, guest._failures = {}, deque(maxlen=16)
        return _GUESTS.setdefault(str(guest), guest)

    @staticmethod
    def among(options: Any) -> "Guest | None":
        """In XLA's `CompileOptions`."""
        return _GUESTS.get(dict(options.env_option_overrides).get(GUEST_OPTION, ""))

    def describe(self, error: BaseException) -> str:
        self._failures.append((message := message_of(error), error))
        return message

    def failure_behind(self, error: Exception) -> BaseException | None:
        """The exception whose description jaxlib has raised as `error`."""
        for failure in list(self._failures):
            if failure[0] in str(error):
                self._failures.remove(failure)
                return failure[1]
        return None

    def stub(self, program: Program, platform: str) -> tuple[str, object]:
        """A module that calls `program`, and a callback that XLA has to keep with it.

        On one CPU device XLA calls our code directly. Otherwise the module calls the callback,
        since no other kind of call gets its arrays gathered on the host.
        """
        boundary = program.source.boundary
        if platform not in ("cpu", "gpu"):
            raise UnsupportedError(f"xhlo.jit cannot take arrays from a {platform}")
        is_callback = platform == "gpu" or boundary.device_count > 1
        self.may_fail_late |= is_callback or "custom_call" in program.source.text
        if is_callback:
            stub = boundary.stub(f"xla_ffi_python_{platform}_callback", "{index = 0 : ui64}")
            return stub, partial(self._call_back, program)
        _register_handler()
        callee, donated = (
            Callee(program.function, self.describe),
            program.function.signature.donated,
        )
        stub = boundary.stub(_TARGET, f"{{callee = {callee.address}}}", donated)
        return stub, lambda: (program, callee)

    def _call_back(self, program: Program, *arrays: Any) -> tuple[Any, ...]:
        signature = program.function.signature
        try:
            return tuple(program.function.run(signature.flatten(arrays)))
        except BaseException as error:
            if not self.waiting:
                raise
            # If one device fails, XLA has the others wait for it, and then ends the process.
            for failures in list(self.waiting.values()):
                failures.append(error)
            return tuple(np.zeros(result.shape, result.dtype) for result in signature.flat_results)


@cache
def _register_handler() -> None:
    from xhlo.runtime.ffi.guest import GUEST, handle

    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(ctypes.c_void_p(GUEST.address(handle))))
