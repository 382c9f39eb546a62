"""Takes the modules that are meant for xhlo out of JAX's hands, where it would compile them."""

import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from xhlo.jax_bridge import jax_internals
from xhlo.jax_bridge.callbacks import hear_of_handler
from xhlo.jax_bridge.guest import GUEST_OPTION, Guest
from xhlo.jax_bridge.inspection import INSPECTORS
from xhlo.jax_bridge.program import PROGRAMS, Options, Program, is_set, message_of
from xhlo.runtime.cache import cache_folder, caching
from xhlo.runtime.callee import Describer
from xhlo.runtime.forks import freed_by_forks

TICKET_OPTION = "xhlo_ticket"
"""Among the options of XLA's compiler, it tells our back end which program a stub stands for."""

VERSION_MARK = "xhlo"
"""How the version of our back end begins."""

TICKETS: dict[str, tuple[Program, Describer]] = {}
"""The programs whose stubs are on their way to our back end."""

_INSTALLING = freed_by_forks(threading.RLock())


def is_plugin(backend: Any) -> bool:
    return backend.platform_version.rpartition("\n")[2].startswith(VERSION_MARK)


def install() -> None:
    """What is for neither `xhlo.jit` nor our back end passes through unchanged."""
    with _INSTALLING:
        _install_once()


@cache
def _install_once() -> None:
    jax_internals.on_lowering(
        lambda options: GUEST_OPTION in options or is_plugin(jax_internals.default_backend())
    )
    jax_internals.on_compiling(_compile, _is_for_jaxs_cache)
    jax_internals.on_analyses(_analysis_of)
    jax_internals.on_ffi_registration(hear_of_handler)
    jax_internals.on_sharding_inspection(INSPECTORS.__setitem__)


def _is_for_jaxs_cache(options: Any) -> bool:
    """A stub for XLA, and code with a profile's clocks, are of no use to another process."""
    return not (Guest.among(options) or is_set("XHLO_PROFILE"))


def _analysis_of(fingerprint: bytes) -> object:
    if not (program := PROGRAMS.get(fingerprint)):
        return None

    from xhlo.jax_bridge.analysis import Analysis

    return Analysis(program)


def _compile(
    original: Callable[..., Any],
    backend: Any,
    module: Any,
    options: Any,
    host_callbacks: Sequence[Any],
    **rest: Any,
) -> Any:
    def load(module: Any, callbacks: Sequence[Any]) -> Any:
        return original(backend, module, options=options, host_callbacks=callbacks, **rest)

    if not ((guest := Guest.among(options)) or is_plugin(backend)):
        return load(module, host_callbacks)
    ours = guest.options if guest else Options.from_environment()
    program = Program.compile(module, host_callbacks, ours)
    if guest is None or is_plugin(backend):
        TICKETS[ticket := str(id(program))] = program, guest.describe if guest else message_of
        options.env_option_overrides = [(TICKET_OPTION, ticket)]
        try:
            stub = program.source.boundary.stub("xhlo", "{}")
            return load(jax_internals.parse_module(stub, module), ())
        finally:
            del TICKETS[ticket]
    options.env_option_overrides = []
    with caching(cache_folder() if ours.cache else None):
        stub, callback = guest.stub(program, backend.platform)
    # XLA keeps its callbacks alive, and runs a program that has any on the caller's thread.
    executable = load(jax_internals.parse_module(stub, module), [callback])
    PROGRAMS[executable.fingerprint] = program
    return executable
