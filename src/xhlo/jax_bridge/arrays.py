"""JAX's values to NumPy arrays and back. An array on one CPU device is not copied."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xhlo.jax_bridge import jax_internals
from xhlo.jax_bridge.jax_internals import jax


def reader(aval: Any) -> Callable[[Any], Any]:
    """A function from a value of type `aval` to the argument of a module that stands for it."""
    if aval is jax_internals.TOKEN:
        return _wait_for
    if jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key):
        return lambda keys: np.asarray(jax.random.key_data(keys))
    if aval.dtype == jax.dtypes.float0:
        return lambda leaf: np.zeros(np.shape(leaf), np.bool)
    return partial(np.asarray, dtype=aval.dtype)


def writer(aval: Any, sharding: Any, is_committed: bool) -> Callable[[NDArray[Any]], Any]:
    """A function from a module's result to a value of type `aval`, laid out by `sharding`."""
    if aval is jax_internals.TOKEN:
        return lambda _: jax.lax.create_token()
    if jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key):
        write = writer(*jax_internals.key_data_type(aval, sharding), is_committed)
        return lambda data: jax_internals.keys_from(write(data), aval)
    if aval.dtype == jax.dtypes.float0:
        return lambda flags: np.zeros(flags.shape, aval.dtype)
    pieces = sharding.addressable_devices_indices_map(aval.shape)
    assemble = jax_internals.assembler(aval, sharding, list(pieces), is_committed)
    if len(pieces) == 1:
        return lambda array: assemble([array])
    return lambda array: assemble([array[*index, ...] for index in pieces.values()])


def _wait_for(token: Any) -> None:
    token.block_until_ready()
