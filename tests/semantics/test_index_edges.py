"""Indices at and beyond the edges, against values that no part of xhlo computes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_array_equal
from nvptx.checks import PLATFORMS, random, text_of

import xhlo

everywhere = pytest.mark.parametrize("platform", ["interpreter", "cpu", *PLATFORMS])


def add_windows(x, corners, updates):
    dimensions = tuple(range(x.ndim))
    numbers = lax.ScatterDimensionNumbers(tuple(d + 1 for d in dimensions), (), dimensions)
    return lax.scatter_add(x, corners, updates, numbers, mode="drop")


@everywhere
@pytest.mark.parametrize(
    ("shape", "window", "count", "index"),
    [
        ((4,), (2,), 9, np.int32),
        ((4,), (4,), 9, np.uint8),
        ((9, 30), (3, 21), 200, np.int8),
        ((9, 30), (1, 30), 3000, np.int64),
        ((300, 50), (1, 40), 3000, np.int32),
    ],
)
def test_a_window_that_sticks_out_is_dropped_whole(platform, shape, window, count, index):
    rng = np.random.default_rng(0)
    x, updates = random(np.float32, *shape), random(np.float32, count, *window)
    last = np.subtract(shape, window)
    corners = rng.integers(-2, last + 3, (count, len(shape)))
    corners[:4] = [0 * last, last, last + 1, 0 * last - 1]
    expected = x.copy()
    for corner, update in zip(corners, updates, strict=True):
        if ((corner >= 0) & (corner <= last)).all():
            expected[tuple(map(slice, corner, corner + window))] += update
    arguments = x, corners.astype(index), updates
    run = xhlo.compile(text_of(add_windows, arguments), platform)
    assert_array_equal(run(*arguments), expected)


@everywhere
@pytest.mark.parametrize(
    ("start", "expected"), [(-1, [0, 0, 0, 0]), (2, [0, 0, 10, 12]), (3, [0, 0, 0, 0])]
)
def test_so_is_a_lone_window_that_fuses_with_its_consumer(platform, start, expected):
    def program(corner, update):
        return 2 * add_windows(jnp.zeros(4, np.float32), corner, update)

    arguments = np.int32([[start]]), np.float32([[5, 6]])
    assert_array_equal(xhlo.compile(text_of(program, arguments), platform)(*arguments), expected)


@everywhere
def test_a_slice_that_was_filled_has_no_gradient(platform):
    def loss(x, starts):
        numbers = lax.GatherDimensionNumbers((1,), (), (0,))
        return lax.gather(x, starts, numbers, (2,), mode="fill", fill_value=0).sum()

    arguments = np.ones(4, np.float32), np.int32([[3], [0], [-1]])
    run = xhlo.compile(text_of(jax.grad(loss), arguments), platform)
    assert_array_equal(run(*arguments), [1, 1, 0, 0])


@pytest.mark.parametrize(
    "text",
    [
        f"x = s8[{2**31}] parameter(0)\nr = topk(x), k=2, largest=true",
        f'x = s8[{2**32}] parameter(0)\nr = (s8[2], s32[2]) custom-call(x), custom_call_target="TopK"',  # noqa: E501
        f"""func.func @main(%x: tensor<{2**31}xi8>) -> tensor<2xi32> {{
          %v, %i = chlo.top_k(%x, k = 2) : tensor<{2**31}xi8> -> (tensor<2xi8>, tensor<2xi32>)
          return %i : tensor<2xi32>
        }}""",
    ],
    ids=["topk", "custom call", "chlo"],
)
def test_top_k_refuses_a_row_whose_places_its_indices_cannot_hold(text):
    with pytest.raises(xhlo.Error, match="too long for indices of s32"):
        xhlo.parse(text)
