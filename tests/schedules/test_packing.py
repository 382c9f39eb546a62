"""A weight is packed once, by the passes that hoist, share and fold any other op."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from nvptx.checks import random, text_of

import xhlo
from xhlo.dialects import context, hlo
from xhlo.driver.stages import passes_to


def layer(x, w):
    return jnp.clip(x @ w, -2, 2)


def packs_in(function, *arguments):
    """How many packs run outside loops and inside them, and how many products read panels."""
    text = text_of(function, arguments)
    expected = xhlo.compile(text, "interpreter")(*arguments)
    np.testing.assert_equal(xhlo.compile(text)(*arguments), expected)
    module = xhlo.parse(text)
    for step in passes_to("scheduled", module, "cpu"):
        step.apply(context(), module)
    np.testing.assert_equal(xhlo.compile(module, "interpreter")(*arguments), expected)
    fusions = [op.parent_op() for op in module.walk() if isinstance(op, hlo.PackOp)]
    in_loops = sum(isinstance(fusion.parent_op(), hlo.WhileOp) for fusion in fusions)
    unpacks = sum(isinstance(op, hlo.UnpackOp) for op in module.walk())
    return len(fusions) - in_loops, in_loops, unpacks


X, A, B = random(np.float32, 16, 700), *(random(np.float32, 700, 700, seed=k) for k in (1, 2))


def test_twin_layers_in_nested_loops_pack_each_weight_once_outside():
    def twins(x, a, b):
        def inner(_, x):
            return lax.fori_loop(0, 4, lambda _, x: layer(layer(x, a), b), x)

        return lax.fori_loop(0, 3, inner, x)

    assert packs_in(twins, X, A, B) == (2, 0, 2)


def test_a_weight_that_the_loop_changes_is_not_packed_ahead():
    def flipping(x, w):
        return lax.fori_loop(0, 9, lambda _, state: (layer(*state), -state[1]), (x, w))[0]

    assert packs_in(flipping, X, A) == (0, 0, 0)


def test_a_matrix_that_an_outer_loop_changes_is_not_packed_for_a_loop_that_may_not_run():
    def step(_, state):
        x, w = state
        return lax.while_loop(lambda x: x[0, 0] > 2, lambda x: layer(x, w), x), -w

    assert packs_in(lambda x, w: lax.fori_loop(0, 9, step, (x, w))[0], X, A) == (0, 0, 0)


def test_products_that_share_a_weight_share_its_panels():
    def unrolled(x, w):
        for _ in range(9):
            x = layer(x, w)
        return x

    assert packs_in(unrolled, X, A) == (1, 0, 9)


@pytest.mark.parametrize("turn", [jnp.asarray, jnp.transpose])
def test_a_constant_is_packed_as_it_is_compiled(turn):
    assert packs_in(lambda x: x[:, :203] @ turn(A[:203, :203]), X) == (0, 0, 1)


def test_a_weight_that_is_used_once_is_packed_by_its_kernel():
    assert packs_in(layer, X, A) == (0, 0, 0)


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16, np.int8])
def test_batches_and_several_dimensions_of_a_role(dtype):
    def heads(x, w):
        def step(_, x):
            return jnp.clip(jnp.einsum("bid,dbhk->bihk", x, w), -2, 2).reshape(x.shape)

        return lax.fori_loop(0, 30, step, x)

    x, w = random(dtype, 2, 12, 90), random(dtype, 90, 2, 3, 30)
    assert packs_in(heads, x, w) == (1, 0, 1)


def test_the_kernel_of_a_convolution():
    def blur(x, w):
        def step(_, x):
            numbers = "NHWC", "HWIO", "NHWC"
            return jnp.clip(
                lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, numbers), -2, 2
            )

        return lax.fori_loop(0, 30, step, x)

    assert packs_in(blur, random(np.float32, 1, 4, 4, 200), random(np.float32, 3, 3, 200, 200)) == (
        1,
        0,
        1,
    )


def test_a_pack_cancels_an_unpack():
    module = xhlo.parse("""
        func.func @main(%p: tensor<1x2x5x4xf32>) -> tensor<1x2x5x4xf32> {
          %w = hlo.unpack %p rows = [1] columns = [0] width = 4 : tensor<8x5xf32>
          %q = hlo.pack %w rows = [1] columns = [0] width = 4 : tensor<1x2x5x4xf32>
          func.return %q : tensor<1x2x5x4xf32>
        }""")
    for step in passes_to("simplified", module, "cpu"):
        step.apply(context(), module)
    assert not any(isinstance(op, hlo.PackOp | hlo.UnpackOp) for op in module.walk())
