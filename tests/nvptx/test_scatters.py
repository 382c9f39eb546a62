"""Scatters whose updates collide, for each way of making that safe, and select-and-scatter."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from nvptx.checks import check, random


def indices(count, limit):
    """Some lie outside."""
    return np.random.default_rng(0).integers(0, limit + 2, count, np.int32)


@pytest.mark.parametrize(
    ("dtype", "method"),
    [
        (np.float32, "add"),
        (np.float16, "add"),
        (jnp.bfloat16, "add"),
        (np.complex128, "add"),
        (np.uint64, "max"),
        (np.int32, "min"),
        (np.float64, "max"),
        (np.int8, "add"),
        (np.uint16, "multiply"),
        (np.bool_, "min"),
    ],
)
def test_colliding_updates(dtype, method):
    x, updates = random(dtype, 101, 7), random(dtype, 1003, 7)
    check(lambda x, i, u: getattr(x.at[i], method)(u), x, indices(1003, 101), updates)


def test_many_updates_into_a_computed_operand():
    def histogram(weights, i):
        return jnp.arange(1000, dtype=np.int32).at[i].add(weights)

    check(histogram, random(np.int32, 270_001), indices(270_001, 1000), kernels="loop scatter")


def test_unique_indices():
    x, updates = random(np.int16, 900, 96), random(np.int16, 700, 96)
    order = np.random.default_rng(0).permutation(1000)[:700].astype(np.int32)
    check(lambda x, i, u: x.at[i].multiply(u, unique_indices=True), x, order, updates)


ARGMAX_OF_SEGMENTS = """
better {
  a = s64[] parameter(0)
  i = s8[] parameter(1)
  b = s64[] parameter(2)
  j = s8[] parameter(3)
  wins = pred[] compare(b, a), direction=GT
  ROOT best = (s64[], s8[]) tuple(s64[] select(wins, b, a), s8[] select(wins, j, i))
}
ENTRY e {
  keys = s64[37] parameter(0)
  tags = s8[37] parameter(1)
  segments = s32[5001] parameter(2)
  new_keys = s64[5001] parameter(3)
  new_tags = s8[5001] parameter(4)
  ROOT best = (s64[37], s8[37]) scatter(keys, tags, segments, new_keys, new_tags),
    update_window_dims={}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0},
    index_vector_dim=1, to_apply=better
}
"""


def test_a_variadic_combiner_changes_its_arrays_together():
    old, new = ((random(np.int64, n), random(np.int8, n)) for n in (37, 5001))
    check(ARGMAX_OF_SEGMENTS, *old, indices(5001, 37), *new, kernels="locks scatter")


@pytest.mark.parametrize("channels", [1, 11])
def test_the_gradient_of_max_pooling(channels):
    def pooled(x):
        return (lax.reduce_window(x, -jnp.inf, lax.max, (3, 3, 1), (2, 2, 1), "SAME") ** 2).sum()

    check(jax.grad(pooled), random(np.float32, 41, 38, channels))


FUSED_SELECTION = """
ge {
  ROOT ge = pred[] compare(s32[] parameter(0), s32[] parameter(1)), direction=GE
}
add {
  ROOT sum = s32[] add(s32[] parameter(0), s32[] parameter(1))
}
fused {
  x = s32[61,50] parameter(0)
  source = s32[31,24] parameter(1)
  init = s32[] negate(s32[] parameter(2))
  ROOT y = s32[61,50] select-and-scatter(x, source, init),
    window={size=3x3 stride=2x2 pad=1_1x0_0}, select=ge, scatter=add
}
ENTRY e {
  ROOT y = s32[61,50] fusion(s32[61,50] parameter(0), s32[31,24] parameter(1), s32[] parameter(2)),
    kind=kLoop, calls=fused
}
"""


def test_select_and_scatter_inside_a_given_fusion():
    arguments = random(np.int32, 61, 50), random(np.int32, 31, 24), np.int32(9)
    check(FUSED_SELECTION, *arguments, kernels="loop scatter")
