"""hlo-accumulate-windows: a loop adds only the windows, and every bit stays as it was."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import xhlo
from xhlo.dialects import context, hlo
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.ir.verify import verify
from xhlo.dialects.types.arrays import count_of
from xhlo.passes.accumulate import AccumulateWindowsPass
from xhlo.pipelines import pipeline

SHAPE = 96, 80
STEPS = 10


def reads_in_a_loop(read):
    """The gradient of a loop whose step is weighted by `w` and reads `x` at the indices `k`."""

    def total(x, ks, ws):
        return lax.scan(lambda c, kw: (c + read(x, *kw).astype(c.dtype), None), 0.0, (ks, ws))[0]

    return jax.grad(total)


def nested(read):
    def inner(x, k, w):
        return lax.scan(lambda c, jv: (c + read(x, k[0], jv[0]) * jv[1], None), 0.0, (k, w))[0]

    return inner


def twice_nested(x, k, w):
    inner = nested(lambda x, i, j: x[i, j])
    return lax.fori_loop(0, 2, lambda n, c: c + inner(x, k + n, w), 0.0)


def overlapping(x, k, w):
    return sum(lax.dynamic_slice(x, (k[n], k[n]), (2, 3)).sum() * w[n] for n in range(3))


GRADIENTS = {
    "element": lambda x, k, w: x[k[0], k[1]] * w[0],
    "row": lambda x, k, w: x[k[0]].sum() * w[0],
    "column": lambda x, k, w: x[:, k[0]].sum() * w[0],
    "element of a row": lambda x, k, w: x[k[0]][k[1]] * w[0],
    "fixed place": lambda x, k, w: x[2, 3] * w[0] + x[1:6:2, :4].sum() * w[1],
    "several reads": overlapping,
    "several reads in a call": jax.jit(overlapping),
    "gather": lambda x, k, w: (x[k] * w[:, None]).sum(),
    "gather of elements": lambda x, k, w: (x[k, k // 2] * w).sum(),
    "gather that fills": lambda x, k, w: x.at[k[0], k[1]].get(mode="fill", fill_value=0) * w[0],
    "along an axis": lambda x, k, w: (jnp.take_along_axis(x[:4], k[:, None], 1)[:, 0] * w).sum(),
    "cond": lambda x, k, w: lax.cond(k[1] > 1, lambda: x[k[0], 0] * w[0], lambda: w[1]),
    "switch": lambda x, k, w: lax.switch(
        k[3], [lambda: overlapping(x, k, w), lambda: (x[k, 1] * w).sum(), lambda: w[0]]
    ),
    "nested": nested(lambda x, i, j: x[i, j]),
    "nested by rows": nested(lambda x, i, j: x[i][j]),
    "nested, at any place": nested(lambda x, i, j: x[j, (i * j) % 3] + x[i, j]),
    "nested cond": nested(lambda x, i, j: lax.cond(j > 1, lambda: x[i, j], lambda: 0.0)),
    "twice nested": twice_nested,
}


def adds_in_a_loop(addend, first=lambda x: jnp.zeros_like(x), combine=jnp.add):
    def run(x, ks, ws):
        def step(state):
            n, total = state
            return n + 1, combine(total, addend(jnp.zeros_like(x), ks[n], ws[n]))

        return lax.while_loop(
            lambda state: state[0] < ks.max() % 2 + STEPS - 1, step, (0, first(x))
        )

    return run


def one_element(zeros, k, w):
    return zeros.at[k[0], k[1]].set(w[0].astype(zeros.dtype))


def two_results_of_a_branch(zeros, k, w):
    def both(k):
        return one_element(zeros, k, w), one_element(zeros, k[1:], w[1:])

    return jnp.add(*lax.cond(k[2] > 1, lambda: both(k), lambda: both(k[::-1])))


def reshaped_in_a_branch(zeros, k, w):
    def block(n):
        return lax.dynamic_update_slice(jnp.zeros(6), w[n, None], [k[n]]).reshape(2, 3)

    part = lax.cond(k[2] > 1, lambda: block(0), lambda: block(1))
    return lax.dynamic_update_slice(zeros, part, k[:2])


def in_integers(x, ks, ws):
    return adds_in_a_loop(one_element, first=lambda x: x)((x * 9).astype(np.int32), ks, ks)


PROGRAMS = {name: reads_in_a_loop(read) for name, read in GRADIENTS.items()} | {
    "batched": lambda x, ks, ws: jax.vmap(reads_in_a_loop(GRADIENTS["element"]), (0, 1, 1))(
        jnp.stack([x, x]), jnp.stack([ks, ks // 2], 1), jnp.stack([ws, -ws], 1)
    ),
    "while": adds_in_a_loop(one_element),
    "from ones": adds_in_a_loop(one_element, first=jnp.ones_like),
    "subtracted": adds_in_a_loop(one_element, combine=jnp.subtract),
    "on the left": adds_in_a_loop(one_element, combine=lambda total, x: x + total),
    "negated": adds_in_a_loop(lambda z, k, w: -z.at[k, 0].add(w)),
    "subtracted collisions": adds_in_a_loop(
        lambda z, k, w: z.at[k, 0].add(w), combine=jnp.subtract
    ),
    "transposed": adds_in_a_loop(lambda z, k, w: z.T.at[k[0], :4].set(w).T),
    "flattened": adds_in_a_loop(lambda z, k, w: z.ravel().at[k].add(w).reshape(SHAPE)),
    "converted": adds_in_a_loop(lambda z, k, w: one_element(z.astype("f2"), k, w).astype("f4")),
    "selected": adds_in_a_loop(lambda z, k, w: jnp.where(k[2] > 1, one_element(z, k, w), 0)),
    "two results of a branch": adds_in_a_loop(two_results_of_a_branch),
    "reshaped in a branch": adds_in_a_loop(reshaped_in_a_branch),
    "byte indices": adds_in_a_loop(
        lambda z, k, w: lax.dynamic_update_slice(z.ravel(), w, [k[0].astype("u1")]).reshape(SHAPE)
    ),
    "complex": lambda x, ks, ws: adds_in_a_loop(one_element)(x * 1j, ks, lax.complex(ws, -ws)),
    "bf16": lambda x, ks, ws: adds_in_a_loop(one_element)(x.astype(jnp.bfloat16), ks, ws),
    "integers from any start": in_integers,
}

MAY_HOLD_NEGATIVE_ZERO = {
    "from an argument": adds_in_a_loop(one_element, first=lambda x: x),
    "from -0": adds_in_a_loop(one_element, first=lambda x: jnp.full_like(x, -0.0)),
    "negated on the way": adds_in_a_loop(one_element, combine=lambda total, x: -(total + x)),
    "assigned on the way": adds_in_a_loop(
        one_element, combine=lambda total, x: total.at[9, 9].set(-0.0) + x
    ),
}


def arguments():
    """Indices that collide or lie outside, and weights whose sums depend on their grouping."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal(SHAPE, np.float32)
    x[::2] = -0.0
    ks = rng.choice([0, 0, 1, 1, 2, 3, -1, 79, 95, 200, -300], (STEPS, 4)).astype(np.int32)
    ws = rng.standard_normal((STEPS, 4), np.float32) * np.float32(10) ** rng.integers(-2, 3, 4)
    ws[3] = -0.0
    return x, ks, ws.astype(np.float32)


def after_the_pass(text):
    module = xhlo.parse(text)
    for step in pipeline("cpu"):
        step.apply(context(), module)
        if isinstance(step, AccumulateWindowsPass):
            verify(module)
            return module


def dense_sums(module):
    sums = (op for op in all_ops(module) if isinstance(op, hlo.AddOp | hlo.SubtractOp))
    return [op for op in sums if count_of(op.result) >= np.prod(SHAPE)]


def bits(results):
    return [np.asarray(result).tobytes() for result in jax.tree.leaves(results)]


@pytest.mark.parametrize("name", PROGRAMS)
def test_only_the_windows_are_added(name):
    text = jax.jit(PROGRAMS[name], keep_unused=True).lower(*arguments()).as_text()
    assert dense_sums(xhlo.parse(text))
    assert not dense_sums(module := after_the_pass(text))
    expected = xhlo.compile(text, "interpreter")(*arguments())
    assert bits(xhlo.compile(module, "interpreter")(*arguments())) == bits(expected)
    assert bits(xhlo.compile(text, "cpu")(*arguments())) == bits(expected)
    # On a GPU, colliding updates of a scatter come in any order. Small integers sum exactly.
    x, ks, ws = arguments()
    whole = x, ks, np.round(ws)
    expected = xhlo.compile(text, "interpreter")(*whole)
    assert bits(xhlo.compile(text, "cuda-sim")(*whole)) == bits(expected)


@pytest.mark.parametrize("platform", ["cpu", "cuda-sim"])
@pytest.mark.parametrize("name", MAY_HOLD_NEGATIVE_ZERO)
def test_zeros_are_still_added_to_a_negative_zero(name, platform):
    text = jax.jit(MAY_HOLD_NEGATIVE_ZERO[name], keep_unused=True).lower(*arguments()).as_text()
    expected = xhlo.compile(text, "interpreter")(*arguments())
    assert bits(xhlo.compile(text, platform)(*arguments())) == bits(expected)


SUMS = {
    "added": lambda total, *step: one_element(*step) + total,
    "subtracted": lambda total, *step: total - one_element(*step),
    "both": lambda total, z, k, w: total + one_element(z, k, w) - one_element(z, k[1:], w[1:]),
}


@pytest.mark.parametrize("name", SUMS)
@pytest.mark.parametrize("place", ["moves", "stays"])
def test_a_sum_from_any_start_is_added_in_full_only_while_it_holds_a_negative_zero(name, place):
    x, ks, ws = arguments()
    if place == "stays":
        ks[:, :2], ws[:] = 0, -0.0
    program = adds_in_a_loop(lambda *step: step, lambda x: x, lambda y, step: SUMS[name](y, *step))
    text = jax.jit(program).lower(x, ks, ws).as_text()
    sums = dense_sums(after_the_pass(text))
    assert sums and all(isinstance(op.parent_op(), hlo.ConditionalOp) for op in sums)
    expected = xhlo.compile(text, "interpreter")(x, ks, ws)
    assert bits(xhlo.compile(text)(x, ks, ws)) == bits(expected)
