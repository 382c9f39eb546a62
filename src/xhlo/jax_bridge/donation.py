"""Lets a program overwrite a donated JAX array, where nobody else can see its memory."""

import weakref
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from xhlo.jax_bridge import jax_internals
from xhlo.jax_bridge.jax_internals import jax

_LENT: weakref.WeakValueDictionary[int, NDArray[Any]] = weakref.WeakValueDictionary()
"""Results that JAX arrays stand on, by address. Nothing but JAX keeps an entry alive."""


def lend(result: NDArray[Any]) -> NDArray[Any]:
    """A view of `result` for JAX to hold, by which `surrender` can tell when JAX lets go."""
    view = _LENT[result.ctypes.data] = result.view()
    return view


def surrender(donated: Sequence[int], leaves: Sequence[Any], arrays: list[NDArray[Any]]) -> None:
    """Deletes the donated JAX arrays. Only memory that nobody else can see stays writeable."""
    addresses = {k: _take_back(arrays, k) for k in donated}
    for k in donated:
        if isinstance(leaves[k], jax.Array):
            leaves[k].delete()
    jax_internals.release_deleted()
    for k, address in addresses.items():
        if address is None or address in _LENT:
            arrays[k].flags.writeable = False


def _take_back(arrays: list[NDArray[Any]], k: int) -> int | None:
    """Puts a new view in the place of an array, and gives its address if it was lent to JAX."""
    seen = arrays[k]
    lent = _LENT.get(address := seen.ctypes.data)
    if lent is None or (lent.shape, lent.dtype) != (seen.shape, seen.dtype):
        arrays[k] = seen.view()
        return None
    # This view refers to the owner of the memory, and so does not keep what was lent alive.
    arrays[k] = lent.view()
    return address
