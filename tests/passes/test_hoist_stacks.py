"""hlo-hoist-stacks changes no value, whichever stacks can leave their loop."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import xhlo
from xhlo.dialects import context, hlo
from xhlo.dialects.ir.graph import all_ops
from xhlo.passes.simplify import SimplifyPass
from xhlo.pipelines import pipeline

STEPS = 40


def scanning(step):
    return lambda x, k: lax.scan(lambda c, i: step(x, c, i), x[0, 0], k)[1]


def filling(place, steps=STEPS):
    def run(x, k):
        def step(i, y):
            return lax.dynamic_update_slice(
                y, x[i, :1] * 2, [place(i)], allow_negative_indices=False
            )

        return lax.fori_loop(0, steps, step, x[:, 1])

    return run


def counting(x, k):
    return lax.scan(lambda n, _: (n + np.int8(3), n), np.int8(-100), length=70)[1]


PROGRAMS = {
    "looked up": (scanning(lambda x, c, i: (c, abs(x[i, 2 * i]) * c)), 0),
    "a counter": (counting, 0),
    "beside a carry": (scanning(lambda x, c, i: (c + x[i, 0], (-x[i, 1], c))), 1),
    "all of it": (filling(lambda i: i), 0),
    "only a part": (filling(lambda i: i, STEPS - 1), 1),
    "other places": (filling(lambda i: i // 2), 1),
    "of a gradient": (
        lambda x, k: jax.grad(
            lambda x: lax.fori_loop(0, STEPS, lambda i, c: c + x[i, 0] ** 2, 0.0)
        )(x),
        1,
    ),
}


@pytest.mark.parametrize("platform", ["cpu", "cuda-sim"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_values_and_the_loops_that_are_left(name, platform):
    function, loops = PROGRAMS[name]
    rng = np.random.default_rng(0)
    arguments = rng.standard_normal((STEPS, 9), np.float32), rng.integers(-60, 60, STEPS, np.int32)
    module = xhlo.parse(text := jax.jit(function, keep_unused=True).lower(*arguments).as_text())
    for step in pipeline(platform):
        step.apply(context(), module)
        if isinstance(step, SimplifyPass):
            break
    assert sum(isinstance(op, hlo.WhileOp) for op in all_ops(module)) == loops
    found, expected = (xhlo.compile(text, p)(*arguments) for p in (platform, "interpreter"))
    np.testing.assert_array_equal(jnp.array(found), jnp.array(expected))
