"""A ragged dot does the work of each group, in all its modes and for any sizes."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import xhlo
from xhlo.dialects import hlo
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.types.arrays import count_of

each_platform = pytest.mark.parametrize("platform", ["interpreter", "cpu", "cuda-sim"])

MODES = {
    "rows": ((70, 5), (4, 5, 3), [30, 0, 1, 37], ([1], [1]), ([], []), 0, [0]),
    "rows, group last": ((5, 70), (3, 5, 4), [0, 70, 0, 0], ([0], [1]), ([], []), 1, [2]),
    "batch of rows": ((2, 40, 5), (2, 2, 5, 3), [[3, 30], [40, 0]], ([2], [2]), ([0], [1]), 1, [0]),
    "inner rows": ((2, 40, 5), (2, 5, 3), [[3, 30], [40, 0]], ([2], [1]), ([], []), 1, [0]),
    "shared sizes": ((2, 40, 5), (2, 2, 5, 3), [3, 30], ([2], [2]), ([0], [1]), 1, [0]),
    "contraction": ((5, 70), (70, 3), [30, 0, 1, 37], ([1], [0]), ([], []), 1, []),
    "batch of them": ((2, 5, 40), (2, 40, 3), [[3, 30], [40, 0]], ([2], [1]), ([0], [0]), 2, []),
    "inner one": ((2, 5, 40), (40, 2, 3), [[3, 30], [40, 0]], ([0, 2], [1, 0]), ([], []), 2, []),
}


def numbers(*shape):
    return np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32)


def text_of(function, *arguments):
    """For the CPU, JAX writes the op out as a dense product."""
    text = jax.jit(function).trace(*arguments).lower(lowering_platforms=("tpu",)).as_text()
    assert "chlo.ragged_dot" in text
    return text


def check(function, platform, *arguments):
    found = xhlo.compile(text_of(function, *arguments), platform)(*arguments)
    expected = jax.jit(function)(*arguments)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def with_gradients(x, w, sizes):
    y, pull_back = jax.vjp(lambda x, w: lax.ragged_dot(x, w, sizes), x, w)
    return y, *pull_back(jnp.sign(y))


@each_platform
@pytest.mark.parametrize("mode", MODES)
def test_each_mode(mode, platform):
    lhs, rhs, sizes, contracting, batch, ragged, group = MODES[mode]
    dimensions = lax.RaggedDotDimensionNumbers((contracting, batch), [ragged], group)
    arguments = numbers(*lhs), numbers(*rhs), np.array(sizes, np.int32)
    check(lambda *operands: lax.ragged_dot_general(*operands, dimensions), platform, *arguments)


@each_platform
def test_sizes_that_do_not_fit_stay_inside_the_arrays(platform):
    x, w = numbers(50, 4), numbers(3, 4, 2)
    run = xhlo.compile(text_of(with_gradients, x, w, np.zeros(3, np.int32)), platform)
    for sizes in [0, 0, 0], [40, 40, 40], [-5, 30, 9], [30, -20, 25], [2**30, 7, -(2**30)]:
        sizes = np.array(sizes, np.int32)
        for ours, theirs in zip(run(x, w, sizes), with_gradients(x, w, sizes), strict=True):
            np.testing.assert_array_equal(ours, theirs)


@each_platform
def test_an_infinity_stays_in_its_group(platform):
    x, y, sizes = np.ones((2, 30), np.float32), np.ones((30, 2), np.float32), np.int32([10, 20])
    x[:, 10] = y[11] = np.inf
    dimensions = lax.RaggedDotDimensionNumbers((([1], [0]), ([], [])), [1], [])
    text = text_of(lambda *operands: lax.ragged_dot_general(*operands, dimensions), x, y, sizes)
    assert np.asarray(xhlo.compile(text, platform)(x, y, sizes))[:, 0, 0].tolist() == [10, np.inf]


def test_narrow_floats_are_rounded_once():
    x, sizes = np.ones((1, 4000), jnp.bfloat16), np.int32([3001, 999])
    dimensions = lax.RaggedDotDimensionNumbers((([1], [1]), ([], [])), [1], [])
    text = text_of(lambda *operands: lax.ragged_dot_general(*operands, dimensions), x, x, sizes)
    np.testing.assert_array_equal(xhlo.compile(text)(x, x, sizes).ravel(), sizes.astype(x.dtype))


def test_a_product_covers_one_tile_of_one_group():
    rows, groups, inner, columns = 4096, 16, 8, 8
    arguments = numbers(rows, inner), numbers(groups, inner, columns), np.zeros(groups, np.int32)
    module = xhlo.parse(text_of(with_gradients, *arguments))
    dots = [op for op in all_ops(module) if isinstance(op, hlo.DotOp)]
    assert len(dots) == 3
    for dot in dots:
        work = count_of(dot.result) * math.prod(dot.reduction_shape)
        assert work <= rows // groups * inner * columns // 2


def test_jit_keeps_the_op():
    """In JAX's dense form, an infinity in the matrix of an empty group reaches every row."""
    x, w, sizes = numbers(20, 4), numbers(3, 4, 2), np.int32([5, 0, 15])
    expected = jax.block_until_ready(with_gradients(x, w, sizes))  # JAX may read `w` in place.
    w[1] = np.inf
    for ours, theirs in zip(xhlo.jit(with_gradients)(x, w, sizes), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)
