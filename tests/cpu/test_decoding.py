"""A matrix times a vector reads narrow weights where they lie, in either orientation."""

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax
from nvptx.checks import text_of

import xhlo
from xhlo.driver import compiler
from xhlo.machine.target import Target

OUT, IN, GROUP = 203, 768, 32


def by_columns(w, scales):
    return w.astype(np.float32) * scales[:, :1]


def by_groups(w, scales):
    return (w.astype(np.float32).reshape(OUT, -1, GROUP) * scales[..., None]).reshape(OUT, IN)


def neighbours(w, scales):
    return by_groups(jnp.stack([w & 15, w >> 4], -1).astype(np.int8) - 8, scales)


def halves(w, scales):
    w = w.reshape(OUT, -1, GROUP // 2)
    return by_groups(jnp.concatenate([(w << 4) >> 4, w >> 4], -1), scales)


def shifted(w, scales):
    return by_groups(w[..., None] >> jnp.arange(0, 8, 4, np.uint8) & 15, scales)


def bitcast(w, scales):
    return by_groups(lax.bitcast_convert_type(w, ml_dtypes.int4), scales)


@pytest.mark.parametrize("tokens", [(), (3,)])
@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(
    ("widen", "dtype", "per_element"),
    [
        (by_columns, ml_dtypes.bfloat16, 1),
        (by_columns, np.int8, 1),
        (by_groups, np.int8, 1),
        (by_groups, ml_dtypes.int4, 1),
        (neighbours, np.uint8, 2),
        (halves, np.int8, 2),
        (shifted, np.uint8, 2),
        (bitcast, np.uint8, 2),
    ],
)
def test_weights_are_widened_inside_the_product(widen, dtype, per_element, is_transposed, tokens):
    def step(x, w, scales):
        return x @ widen(*((w.T, scales.T) if is_transposed else (w, scales))).T

    rng = np.random.default_rng(0)
    w = rng.integers(-128, 128, (OUT, IN // per_element)).astype(dtype)
    scales = rng.integers(1, 4, (OUT, IN // GROUP)).astype(np.float32)
    x = rng.integers(-3, 4, (*tokens, IN)).astype(np.float32)
    arguments = [x, *(np.ascontiguousarray(a.T if is_transposed else a) for a in (w, scales))]
    text = text_of(step, arguments)
    np.testing.assert_equal(xhlo.compile(text, cache=False)(*arguments), step(*arguments))
    assert compiler.lower(xhlo.parse(text), Target()).arena_bytes < OUT * IN
