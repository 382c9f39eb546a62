"""JAX's loop over the pivots becomes a formula, and no other loop does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import xhlo
from xhlo.dialects import hlo
from xhlo.driver.stages import advance


def ops_after_simplifying(text, kind):
    advance(module := xhlo.parse(text), "simplified")
    return [op for op in module.walk() if isinstance(op, kind)]


@pytest.mark.parametrize(
    ("shape", "form", "is_wide"),
    [((4, 4), "hlo", False), ((9, 5, 3), "stablehlo", True), ((2, 1, 3, 2, 6), "stablehlo", False)],
)
def test_the_loop_goes(shape, form, is_wide):
    a = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    with jax.enable_x64(is_wide):
        text = jax.jit(lambda a: lax.linalg.lu(a)[2]).lower(a).as_text(form)
    assert not ops_after_simplifying(text, hlo.WhileOp)
    np.testing.assert_array_equal(xhlo.compile(text)(a), lax.linalg.lu(a)[2])


@pytest.mark.parametrize(
    ("step", "goes"),
    [
        (lambda p, i, j: p.at[i].set(p[j]).at[j].set(p[i]), True),
        (lambda p, i, j: p.at[i].set(p[j]).at[j].set(p[j]), False),
        (lambda p, i, j: p.at[i].set(p[j]).at[j].add(p[i]), False),
        (lambda p, i, j: p.at[i].set(p[j - 1]).at[j - 1].set(p[i]), False),
    ],
)
def test_a_loop_that_does_something_else_stays(step, goes):
    def function(a):
        pivots = lax.linalg.lu(a)[1]
        return lax.fori_loop(0, 4, lambda i, p: step(p, i, pivots[i]), jnp.arange(4))

    text = jax.jit(function).lower(np.eye(4, dtype=np.float32)).as_text()
    assert len(ops_after_simplifying(text, hlo.WhileOp)) == (not goes)


def test_a_matrix_that_a_loop_does_not_change_is_factored_once():
    def function(a, x):
        return lax.fori_loop(0, 100, lambda _, x: jnp.linalg.solve(a, x), x)

    text = jax.jit(function).lower(jnp.eye(5), jnp.ones(5)).as_text()
    (lu,) = ops_after_simplifying(text, hlo.LapackOp)
    assert not isinstance(lu.parent_op(), hlo.WhileOp)
