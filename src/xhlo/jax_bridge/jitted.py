"""What `xhlo.jit` returns: a function that keeps one compiled program for each signature."""

import types
from collections.abc import Callable, Hashable
from functools import update_wrapper
from typing import Any

import numpy as np

from xhlo.errors import ArgumentError
from xhlo.jax_bridge import jax_internals
from xhlo.jax_bridge.jax_internals import jax
from xhlo.jax_bridge.mutation import argument_at, refusing_lost_updates
from xhlo.jax_bridge.program import Compiler, Program
from xhlo.runtime import dlpack


class Jitted:
    def __init__(
        self,
        function: Callable[..., Any],
        compiler: Compiler,
        statics: dict[str, Any],
        donations: dict[str, Any],
    ) -> None:
        if not callable(function):
            raise TypeError(f"xhlo.jit takes a function, not {function!r}")
        update_wrapper(self, function, updated=())
        self._recipe = function, compiler, statics, donations
        self._function, self._compiler = function, compiler
        self._jax = jax.jit(
            refusing_lost_updates(function), keep_unused=True, **statics, **donations
        )
        self._flatten = jax_internals.flattener_of(self._jax)
        self._programs: dict[Hashable, Program] = jax_internals.new_cache()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy compiles for itself."""
        return Jitted, self._recipe

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else types.MethodType(self, instance)

    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        """The types of the results. Nothing is compiled."""
        return self._jax.eval_shape(*args, **kwargs)

    def clear_cache(self) -> None:
        """Has the next call trace the function again."""
        self._jax.clear_cache()
        self._programs.clear()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if jax.config.jax_disable_jit:
            return self._function(*args, **kwargs)
        if jax_internals.is_tracing():
            return self._jax(*args, **kwargs)
        structure, leaves = self._flatten(args, kwargs)
        try:
            key = structure, jax_internals.types_of(leaves), jax_internals.configuration()
        except (TypeError, OverflowError):
            if foreign := {id(leaf) for leaf in leaves if _is_foreign(leaf)}:
                return self._call_by_dlpack(foreign, args, kwargs)
            self._jax.trace(*args, **kwargs)  # JAX's own error names the argument.
            raise
        if (program := self._programs.get(key)) is None:
            lowering = jax_internals.Lowering(self._jax, args, kwargs)
            program = self._programs[key] = Program(lowering, self._compiler)
        try:
            return program(leaves)
        except jax_internals.SpecialValueError as error:
            jax_internals.raise_at_first_special_value(error, self._function, args, kwargs)

    def _call_by_dlpack(
        self, foreign: set[int], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Calls again, with NumPy arrays in place of the leaves whose ids are `foreign`."""

        def convert(path: Any, leaf: Any) -> Any:
            try:
                return dlpack.to_numpy(leaf) if id(leaf) in foreign else leaf
            except (BufferError, RuntimeError, TypeError, ValueError) as error:
                name = argument_at(path)
                raise ArgumentError(f"{name} cannot be read by DLPack: {error}") from None

        args, kwargs = jax.tree.map_with_path(convert, (args, kwargs))
        return self(*args, **kwargs)


def _is_foreign(leaf: Any) -> bool:
    return hasattr(leaf, "__dlpack__") and not isinstance(leaf, np.ndarray | jax.Array)
