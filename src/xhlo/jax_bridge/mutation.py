"""Finds updates of state that tracing would drop.

JAX traces a function on copies of its arguments. What the function stores in such a copy, as a
step of Flax's NNX does in its model, never reaches the caller's object.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from xhlo.errors import UnsupportedError
from xhlo.jax_bridge import jax_internals
from xhlo.jax_bridge.jax_internals import jax


def refusing_lost_updates(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, but it raises if it stores a value in an argument and does not return it."""

    # An attribute of `function`, such as `trace`, must not hide that of the `jax.jit` around it.
    @wraps(function, updated=())
    def checked(*args: Any, **kwargs: Any) -> Any:
        if jax.config.jax_disable_jit:
            return function(*args, **kwargs)
        objects = _stateful_objects((args, kwargs))
        before = _leaves_by_path(objects)
        result = function(*args, **kwargs)
        returned = {id(leaf): leaf for leaf in jax.tree.leaves(result)}
        for path, leaf in _leaves_by_path(objects).items():
            if id(leaf) not in returned and jax_internals.origin_of(leaf) is not before.get(path):
                raise UnsupportedError(
                    f"the function updates {argument_at(path)} in place, and "
                    "xhlo.jit would lose the update; return the updated object, and use that",
                    jax_internals.caller(),
                )
        return result

    return checked


def argument_at(path: Any) -> str:
    """Spells a path into `(args, kwargs)`, as in `args[0].bias`."""
    return f"{'kwargs' if path[0].idx else 'args'}{jax.tree_util.keystr(path[1:])}"


def _stateful_objects(arguments: Any) -> list[tuple[Any, Any]]:
    """The instances of classes among traced arguments, each with its path.

    Dicts and lists do not count: JAX's users treat those as local variables.
    """
    found = jax.tree.leaves_with_path(arguments, _is_object)
    return [(path, x) for path, x in found if all(map(_is_traced, jax.tree.leaves(x)))]


def _is_object(value: Any) -> bool:
    return not isinstance(value, dict | list | tuple)


def _is_traced(leaf: Any) -> bool:
    return isinstance(leaf, jax.core.Tracer)


def _leaves_by_path(objects: list[tuple[Any, Any]]) -> dict[Any, Any]:
    return {
        outer + inner: leaf for outer, x in objects for inner, leaf in jax.tree.leaves_with_path(x)
    }
