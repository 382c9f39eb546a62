"""Attention is one kernel however it is written, and its values are the interpreter's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from machines import pipeline_on
from nvptx.checks import text_of

import xhlo
from xhlo.dialects import hlo
from xhlo.dialects.hlo.program import fusions_of
from xhlo.dialects.types.arrays import count_of
from xhlo.driver import compiler
from xhlo.driver.stages import advance
from xhlo.machine.target import Target

LOWEST = np.finfo(np.float32).min


def causal(q):
    return jnp.tri(q.shape[1], dtype=bool)


def heads_first(q, k, v):
    q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
    scores = jnp.where(jnp.tri(q.shape[2], dtype=bool), q @ k.swapaxes(2, 3) / 4, -jnp.inf)
    return (jax.nn.softmax(scores) @ v).swapaxes(1, 2)


def added_mask(q, k, v):
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) * 0.25 + jnp.where(causal(q), 0, LOWEST)
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v)


def position_bias(q, k, v):
    position = jnp.arange(q.shape[1], dtype=np.float32)
    bias = -abs(position - position[:, None]) * jnp.arange(1, 5)[:, None, None] / 64
    return jax.nn.dot_product_attention(q, k, v, bias=bias[None], local_window_size=(40, 3))


def grouped_heads(q, k, v):
    return jax.nn.dot_product_attention(q, k[:, :, :2], v[:, :, :2], is_causal=True)


def heads_inside_rows(q, k, v):
    batch, length, heads, width = q.shape
    groups = batch, length, 2, heads // 2
    scores = jnp.einsum("btkgh,bskh->btkgs", q.reshape(*groups, width), k[:, :, :2])
    scores = jnp.tanh(scores.reshape(batch, length, heads, length) / 9) * 9
    weights = jax.nn.softmax(jnp.where(causal(q)[:, None], scores, -1e30))
    return jnp.einsum("btkgs,bskh->btkgh", weights.reshape(*groups, length), v[:, :, :2])


def keys_first(q, k, v):
    one_head = lambda q, k, v: v.T @ jax.nn.softmax(k @ q.T / 4, axis=0)  # noqa: E731
    return jax.vmap(jax.vmap(one_head, 1))(q, k, v)


def scaled_heads(q, k, v):
    weights = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q / 4, k))
    weights = jnp.einsum("h,bhqk->bhqk", jnp.arange(4.0), weights)
    return jnp.einsum("bhqk,bkhd->bqhd", weights, v)


def no_softmax(q, k, v):
    weights = jax.nn.sigmoid(jnp.einsum("bkhd,bqhd->bhkq", k, q))
    return jnp.einsum("bhkq,bkhd->bqhd", weights, v)


FORMS = [
    heads_first,
    added_mask,
    position_bias,
    grouped_heads,
    heads_inside_rows,
    keys_first,
    scaled_heads,
    no_softmax,
]


def gradient(form):
    """The sum over positions keeps the backward pass from starting before the forward one ends."""
    return jax.grad(lambda *qkv: (form(*qkv).cumsum(1) ** 2).mean(), (0, 1, 2))


def inputs(length, width=16):
    rng = np.random.default_rng(0)
    return [rng.standard_normal((2, length, 4, width), np.float32) for _ in "qkv"]


def check(function, arguments, **machine):
    text = text_of(function, arguments)
    with np.errstate(all="ignore"):
        expected = xhlo.compile(text, "interpreter")(*arguments)
    actual = xhlo.compile(text, passes=pipeline_on(**machine))(*arguments)
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        scale = abs(theirs[np.isfinite(theirs)]).max(initial=0)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-5 * scale)


@pytest.mark.parametrize("form", FORMS)
def test_values(form):
    check(form, inputs(77))


@pytest.mark.parametrize("form", FORMS)
def test_values_of_a_gradient_that_recomputes_packs_and_skips(form):
    check(gradient(form), inputs(261), l2_bytes=64 << 10)


@pytest.mark.parametrize("form", [heads_first, added_mask])
@pytest.mark.parametrize(
    ("operand", "value"),
    [(1, np.inf), (1, np.nan), (1, 3e37), (0, np.nan), (2, np.inf), (2, np.nan)],
)
def test_nothing_is_skipped_that_would_have_mattered(form, operand, value):
    arguments = inputs(300)
    arguments[operand][1, 290, 2, 5] = value
    check(form, arguments)


def test_a_row_that_is_all_masked_attends_to_all_keys():
    def padded(q, k, v):
        is_kept = causal(q) & (jnp.arange(300) >= 100)
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) + jnp.where(is_kept, 0, LOWEST)
        return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v)

    check(padded, inputs(300))


def module_of(function, length):
    shape = jax.ShapeDtypeStruct((2, length, 4, 64), np.float32)
    return xhlo.parse(jax.jit(function).lower(shape, shape, shape).as_text())


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("wrap", "dots"), [(lambda form: form, [2]), (gradient, [2, 5])])
def test_each_direction_is_one_kernel_that_stores_no_scores(form, wrap, dots):
    Target().attach(module := module_of(wrap(form), 2048))
    advance(module, "scheduled")
    fusions = fusions_of(module)
    counts = (sum(isinstance(op, hlo.DotOp) for op in fusion.walk()) for fusion in fusions)
    assert list(filter(None, counts)) == dots
    assert all(count_of(result) < 2048**2 for fusion in fusions for result in fusion.results)


@pytest.mark.parametrize("function", [added_mask, gradient(grouped_heads)])
def test_scratch_grows_with_the_length(function):
    short, long = (compiler.lower(module_of(function, n), Target()) for n in (2048, 8192))
    assert long.arena_bytes <= 4.1 * short.arena_bytes
