"""`xhlo.jit`: a `jax.jit` that is marked as ours, whatever the back end."""

import re
import types
from collections.abc import Callable, Sequence
from functools import update_wrapper
from typing import Any

import numpy as np

from xhlo.errors import ArgumentError
from xhlo.jax_bridge import interception, jax_internals
from xhlo.jax_bridge.guest import GUEST_OPTION, Guest
from xhlo.jax_bridge.jax_internals import is_tracing, jax
from xhlo.jax_bridge.mutation import argument_at, refusing_lost_updates
from xhlo.jax_bridge.program import Options
from xhlo.runtime import dlpack

_DONATED_AND_USED = re.compile(r"Attempt to (use|donate) (a|the same) buffer")


class Jitted:
    def __init__(self, function: Callable[..., Any], options: Options, settings: Any) -> None:
        if not callable(function):
            raise TypeError(f"xhlo.jit takes a function, not {function!r}")
        interception.install()
        update_wrapper(self, function, updated=())
        self._recipe, self._guest = (function, options, settings), Guest.new(options)
        checked = refusing_lost_updates(function)
        self._outermost = jax.jit(checked, compiler_options={GUEST_OPTION: self._guest}, **settings)
        self._traced = jax.jit(checked, **settings)
        self._donated = jax_internals.donated_arguments(self._outermost)
        self._donates = any(self._donated)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy compiles for itself."""
        return Jitted, self._recipe

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else types.MethodType(self, instance)

    def trace(self, /, *args: Any, **kwargs: Any) -> Any:
        """As `jax.jit`'s. What is compiled from it is compiled by xhlo."""
        return self._outermost.trace(*args, **kwargs)

    def lower(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.trace(*args, **kwargs).lower()

    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        """The types of the results. Nothing is compiled."""
        return self._traced.eval_shape(*args, **kwargs)

    def clear_cache(self) -> None:
        """Has the next call trace the function again."""
        self._outermost.clear_cache()
        self._traced.clear_cache()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_tracing():
            return self._traced(*args, **kwargs)
        guest = self._guest
        failures: list[BaseException] = []
        guest.waiting[id(failures)] = failures
        try:
            result = self._outermost(*args, **kwargs)
            if guest.may_fail_late:
                jax.block_until_ready(result)
                jax.effects_barrier()
        except (TypeError, ValueError, RuntimeError) as error:
            if failure := guest.failure_behind(error):
                raise failure from failure.__cause__
            if not (mended := _mended((args, kwargs), error)):
                raise
            result = self(*mended[0], **mended[1])
        finally:
            del guest.waiting[id(failures)]
        if failures:
            raise failures[0]
        if self._donates:
            self._delete_donated(args, kwargs, result)
        return result

    def _delete_donated(self, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
        """XLA spares an array that NumPy can see. Whether it can would decide what is legal."""
        positions, names = self._donated
        donated = [args[k] for k in positions if k < len(args)], [*map(kwargs.get, names)]
        spared = [x for x in jax.tree.leaves(donated) if _is_alive(x)]
        if spared and not (jax.config.jax_disable_jit or jax.config.jax_debug_nans):
            returned = set(map(id, jax.tree.leaves(result)))
            for leaf in spared:
                if id(leaf) not in returned:
                    leaf.delete()


def _is_alive(leaf: Any) -> bool:
    is_deleted = getattr(leaf, "is_deleted", None)
    return is_deleted is not None and not is_deleted()


def _mended(arguments: Any, error: Exception) -> Any:
    """Arguments that JAX will take in place of those that it has refused, if there are any."""
    leaves = jax.tree.leaves(arguments)
    if any(map(_is_foreign, leaves)):
        return jax.tree.map_with_path(_by_dlpack, arguments)
    references = [id(leaf) for leaf in leaves if isinstance(leaf, jax.Ref)]
    if len(set(references)) < len(references):
        raise ArgumentError("the function is given one reference twice", jax_internals.caller())
    arrays = [id(leaf) for leaf in leaves if isinstance(leaf, jax.Array)]
    if len(set(arrays)) == len(arrays) or not _DONATED_AND_USED.search(str(error)):
        return None
    return jax.tree.map(_copied, arguments)


def _copied(leaf: Any) -> Any:
    return leaf.copy() if isinstance(leaf, jax.Array) else leaf


def _is_foreign(leaf: Any) -> bool:
    return hasattr(leaf, "__dlpack__") and not isinstance(leaf, np.ndarray | jax.Array)


def _by_dlpack(path: Any, leaf: Any) -> Any:
    try:
        return dlpack.to_numpy(leaf) if _is_foreign(leaf) else leaf
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"{argument_at(path)} cannot be read by DLPack: {error}") from None
