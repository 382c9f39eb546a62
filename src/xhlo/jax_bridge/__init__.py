"""Runs JAX's programs, as the back end `xhlo` or one function at a time under `xhlo.jit`.

Either way JAX traces, lowers and dispatches as ever. Where it would hand a module to its back end,
`interception` compiles that into a `Program`, and hands over a `stub` with the same signature. XLA
runs a stub as a call of our code, and our own `backend` takes it to stand for the program.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any


def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    static_argnums: int | Sequence[int] | None = None,
    static_argnames: str | Iterable[str] | None = None,
    donate_argnums: int | Sequence[int] | None = None,
    donate_argnames: str | Iterable[str] | None = None,
    platform: str = "cpu",
    cache: bool = True,
    fast_math: bool = False,
) -> Callable[..., Any]:
    """`jax.jit`, with xhlo in place of XLA. The last three options are those of `xhlo.compile`."""
    from xhlo.driver.options import platform_named
    from xhlo.jax_bridge.jitted import Jitted
    from xhlo.jax_bridge.program import Options

    options = Options(platform_named(platform), cache, fast_math)
    statics = {"static_argnums": static_argnums, "static_argnames": static_argnames}
    donations = {"donate_argnums": donate_argnums, "donate_argnames": donate_argnames}

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        return Jitted(function, options, statics | donations)

    return decorate if function is None else decorate(function)
