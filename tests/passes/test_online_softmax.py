"""Attention a window of keys at a time stays within its error of the result in f64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cpu.test_attention import (
    FORMS,
    LOWEST,
    gradient,
    heads_first,
    inputs,
    no_softmax,
    scaled_heads,
)
from machines import pipeline_on
from nvptx.checks import text_of

import xhlo
from xhlo.dialects import hlo
from xhlo.dialects.ir.search import ops_in
from xhlo.driver import compiler
from xhlo.driver.stages import advance
from xhlo.machine.target import Target

SMALL = {"l2_bytes": 16 << 10, "fast_math": True}
"""Rows of over 128 keys are taken in windows of 32."""


def loops_in(function, arguments, **target):
    Target(**SMALL | target).attach(module := xhlo.parse(text_of(function, arguments)))
    advance(module, "fused")
    return len(ops_in(module, hlo.WhileOp))


def check(function, arguments, loops=1, bound=1e-5):
    assert loops_in(function, arguments) == loops
    with jax.enable_x64(True):
        exact = jax.jit(function)(*(x.astype(np.float64) for x in arguments))
    results = xhlo.compile(text_of(function, arguments), passes=pipeline_on(**SMALL))(*arguments)
    for ours, theirs in zip(*map(jax.tree.leaves, (results, exact)), strict=True):
        theirs = np.asarray(theirs)
        scale = abs(theirs[np.isfinite(theirs)]).max()
        np.testing.assert_allclose(ours.astype(np.float64), theirs, rtol=0, atol=bound * scale)


@pytest.mark.parametrize("form", [form for form in FORMS if form not in (no_softmax, scaled_heads)])
def test_any_way_of_writing_it(form):
    check(form, inputs(141))


def test_a_gradient():
    check(gradient(heads_first), inputs(160))


def test_narrow_floats():
    check(heads_first, [x.astype(jnp.bfloat16) for x in inputs(160)], bound=2**-6)


def scores_of(q, k):
    return jnp.einsum("bqhd,bkhd->bhqk", q, k)


def attend(scores, v):
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v)


@pytest.mark.parametrize("masked", [-np.inf, LOWEST])
def test_windows_and_rows_that_are_all_masked(masked):
    def padded(q, k, v):
        is_kept = jnp.tri(141, dtype=bool) & (jnp.arange(141) >= 70)
        return attend(jnp.where(is_kept, scores_of(q, k), np.float32(masked)), v)

    check(padded, inputs(141))


def test_scales_of_whole_rows():
    def scaled(q, k, v):
        weights = q.sum(-1).swapaxes(1, 2)[..., None] * jax.nn.softmax(scores_of(q, k)) / 3
        return jnp.einsum("bhqk,bkhd->bqhd", weights, v)

    check(scaled, inputs(141))


def test_a_maximum_that_keeps_rising_far_beyond_the_range_of_exp():
    q, k, v = (np.round(x) for x in inputs(141))
    check(lambda q, k, v: attend(scores_of(q, k) + 8 * jnp.arange(141, dtype="f"), v), (q, k, v))


def test_the_maximum_and_the_sum_serve_their_other_readers():
    def with_logarithm(q, k, v):
        peak = (scores := scores_of(q, k)).max(-1, keepdims=True, initial=3)
        total = (powers := jnp.exp(scores - peak)).sum(-1)
        return jnp.einsum("bhqk,bkhd->bhqd", powers, v), peak, jnp.log(total)

    check(with_logarithm, inputs(141))


def test_layers_whose_values_are_computed_after_their_scores():
    def layers(q, k, v):
        for _ in range(2):
            weights = jax.nn.softmax(scores_of(q, k) / 4)
            q = jnp.einsum("bhqk,bkhd->bqhd", weights, jnp.sin(v + q))
        return q

    check(layers, inputs(141), loops=2)


def test_what_stays_whole():
    def also_the_weights(q, k, v):
        return attend(scores := scores_of(q, k), v), scores

    def values_that_need_the_maximum(q, k, v):
        powers = jnp.exp((scores := scores_of(q, k)) - (peak := scores.max(-1, keepdims=True)))
        return jnp.einsum("bhqk,bkhd->bqhd", powers, v * peak.swapaxes(1, 2))

    for function in also_the_weights, values_that_need_the_maximum, no_softmax:
        assert not loops_in(function, inputs(141))
    assert not loops_in(heads_first, inputs(128))
    assert not loops_in(heads_first, inputs(141), fast_math=False)
    assert not loops_in(heads_first, inputs(141), platform="cuda")


def test_a_million_keys_need_scratch_that_grows_with_their_number_alone():
    shape = jax.ShapeDtypeStruct((1, 1 << 20, 1, 16), np.float32)
    module = xhlo.parse(text_of(heads_first, [shape] * 3))
    assert compiler.lower(module, Target(fast_math=True)).arena_bytes < 4 * 4 * shape.size
