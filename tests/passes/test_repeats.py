"""Code that repeats is fused once, to the same values and, between products, the same kernels."""

from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import xhlo
from xhlo.dialects import context, hlo
from xhlo.dialects.hlo.program import fusions_of, host_ops
from xhlo.dialects.ir.search import ops_in
from xhlo.dialects.ir.verify import verify
from xhlo.driver.options import resolve_target
from xhlo.frontend import print_hlo
from xhlo.passes.inline import InlinePass
from xhlo.passes.repeats.late import InlineLatePass
from xhlo.passes.repeats.outline import OutlineRepeatsPass
from xhlo.passes.repeats.runs import Run, runs_in
from xhlo.pipelines import pipeline

WIDTH, ROWS, LAYERS = 256, 32, 6
KEY = np.uint32([1, 2])


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32) / np.float32(16)


def weights(count=LAYERS):
    return [
        (normal(WIDTH, 2 * WIDTH, seed=k), normal(2 * WIDTH, WIDTH, seed=k), normal(WIDTH, seed=k))
        for k in range(count)
    ]


def layer(x, up, down, bias):
    x = x + jax.nn.gelu(x @ up) @ down + bias
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)


def stack(x, layers):
    for each in layers:
        x = layer(x, *each)
    return x


def with_every_state(x, layers):
    return [x := layer(x, *each) for each in layers]


def with_an_early_state(x, layers):
    """One piece has a result that its twins lack."""
    states = with_every_state(x, layers)
    return states[-1] + states[2].T.sum(0)[:, None]


def with_shared_work(x, layers, angles):
    """Each layer spells out the same table and the same mask."""
    for each in layers:
        x = jnp.where(jnp.tri(ROWS, WIDTH, dtype=bool), layer(x, *each) * jnp.cos(angles), 0.5)
    return x


def with_a_computed_mask(x, layers, starts):
    """Attention skips the tiles between segments only if it sees how the mask is made."""
    segments = jnp.cumsum(starts)
    bias = jnp.where(segments[:, None] == segments, 0, np.finfo(np.float32).min)
    for each in layers:
        x = layer(x, *each)
        x = x + jnp.tile(jax.nn.softmax(x[:, :32] @ x[:, 32:64].T + bias) @ x[:, 64:96], 8)
    return x


def in_a_loop(x, layers):
    shift = jnp.broadcast_to(jnp.arange(WIDTH, dtype=np.float32), x.shape)

    def step(_, x):
        for each in layers:
            x = layer(x, *each) + jnp.broadcast_to(jnp.arange(WIDTH, dtype=np.float32), x.shape)
        return x

    return lax.fori_loop(0, 3, step, x - shift)


def with_inner_loops(x, layers):
    for each in layers:
        x = lax.fori_loop(0, 2, lambda _, x, each=each: layer(x, *each), layer(x, *each))
        x = lax.cond(x[0, 0] > 0, jnp.negative, jnp.abs, x)
    return x


def with_caches(x, layers, caches, row):
    updated = []
    for each, cache in zip(layers, caches, strict=True):
        updated.append(lax.dynamic_update_slice(cache, x[:1], (row, 0)))
        x = layer(x, *each) + updated[-1].sum(0)
    return x, updated


def with_another_scale(x, layers):
    for k, each in enumerate(layers):
        x = layer(x, *each) * (3 if k == 5 else 2)
    return x


def with_other_wiring(x, layers):
    """The same ops in the same order, but one layer swaps two operands."""
    for k, each in enumerate(layers):
        y = layer(x, *each)
        x = x - y if k == 5 else y - x
    return x


def splits(key):
    keys = []
    for _ in range(6):
        key, other = jax.random.split(key)
        keys.append(other)
    return jnp.stack(keys)


def draws(key, x):
    for _ in range(4):
        key, other = jax.random.split(key)
        x = x * 0.5 + jax.random.normal(other, x.shape)
    return x


def splits_in_a_loop(key, fixed):
    """The splits of `fixed` are hoisted, and one of the others is dead."""

    def step(state, _):
        key, dead = state
        return (splits(key)[-1] ^ splits(fixed)[1], jax.random.split(dead)[0]), key

    return lax.scan(step, (key, key), length=10)[1]


def the_same_splits(key):
    return [jax.random.split(jax.random.split(key)[0]) + k for k in range(3)]


STARTS = np.arange(256) % 99 == 0
X = normal(ROWS, WIDTH) * 16
LAYERED = {
    "plain": (stack, X, weights()),
    "constant weights": (lambda x: stack(x, weights()), X),
    "one set of weights": (lambda x, each: stack(x, [each] * 24), X, weights(1)[0]),
    "narrow weights": (stack, X, jax.tree.map(lambda w: w.astype(jnp.bfloat16), weights())),
    "every state": (with_every_state, X, weights()),
    "shared work": (with_shared_work, X, weights(), X[0]),
    "in a loop": (in_a_loop, X, weights()),
}
PROGRAMS = LAYERED | {
    "an early state": (with_an_early_state, X, weights()),
    "a computed mask": (with_a_computed_mask, normal(256, WIDTH), weights(), STARTS),
    "inner loops": (with_inner_loops, X, weights()),
    "caches": (with_caches, X, weights(), [X + k for k in range(LAYERS)], np.int32(3)),
    "another scale": (with_another_scale, X, weights(11)),
    "other wiring": (with_other_wiring, X, weights(11)),
    "splits": (splits, KEY),
    "draws": (draws, KEY, X[0]),
    "splits in a loop": (splits_in_a_loop, KEY, KEY + 1),
    "the same splits": (the_same_splits, KEY),
}


def lowered(function, *arguments):
    return jax.jit(function).lower(*arguments).as_text(), jax.tree.leaves(arguments)


def changed(kind, replacement, passes=None):
    steps = (replacement if type(step) is kind else step for step in passes or pipeline())
    return list(filter(None, steps))


FLAT = changed(OutlineRepeatsPass, None, changed(InlinePass, InlinePass()))
SHARING = changed(InlineLatePass, InlineLatePass(share=True))


def after(name, text, passes=None, platform="cpu"):
    module = xhlo.parse(text)
    resolve_target(platform=platform).attach(module)
    for step in passes or pipeline(platform):
        step.apply(context(), module)
        if step.name == name:
            verify(module)
            return module
    raise AssertionError(f"there is no pass {name}")


def calls(module):
    return Counter(call.callee for call in ops_in(module, hlo.CallOp))


def assert_same(found, expected):
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_becomes_calls_that_keep_its_meaning(name):
    text, arguments = lowered(*PROGRAMS[name])
    module = after("hlo-outline-repeats", text)
    assert max(calls(module).values()) > 1
    expected = xhlo.compile(text, "interpreter")(*arguments)
    for source in str(module), print_hlo(module), after("hlo-inline-late", text):
        assert_same(xhlo.compile(source, "interpreter")(*arguments), expected)


@pytest.mark.parametrize("name", PROGRAMS)
def test_compiled_code_gives_the_bits_of_the_flat_program(name):
    text, arguments = lowered(*PROGRAMS[name])
    expected = xhlo.compile(text, passes=FLAT)(*arguments)
    assert_same(xhlo.compile(text)(*arguments), expected)


@pytest.mark.parametrize(("size", "kept"), [(256, 0), (1 << 24, 3)])
def test_on_a_gpu_a_call_must_outweigh_a_launch(size, kept):
    x = jax.ShapeDtypeStruct((size,), np.float32)
    text, _ = lowered(lambda x, y: thrice(mix, x, y), x, x)
    assert calls(after("hlo-inline", text, platform="cuda"))["mix"] == kept
    assert not calls(after("hlo-inline-late", text, platform="cuda"))


def kernels(module):
    """In the order in which they run, with the calls of shared ones inlined."""
    InlinePass().apply(context(), module)
    ops = host_ops(hlo.entry_of(module).body.block)
    fusions = (op for op in ops if isinstance(op, hlo.FusionOp))
    return [(op.kind, *map(str, op.result_types)) for op in fusions]


@pytest.mark.parametrize("name", LAYERED)
def test_layers_lose_no_fusion_and_no_packed_weight(name):
    text, _ = lowered(*LAYERED[name])
    found, expected = (kernels(after("hlo-order-ops", text, each)) for each in (None, FLAT))
    assert Counter(found) == Counter(expected)


@pytest.mark.parametrize("name", PROGRAMS)
def test_shared_fusions_are_packed_and_ordered_as_copies_are(name):
    text, _ = lowered(*PROGRAMS[name])
    found, expected = (kernels(after("hlo-order-ops", text, each)) for each in (SHARING, None))
    assert found == expected


def test_a_layer_sees_how_its_mask_is_made():
    """Only then does it get a kernel that bounds its queries and keys."""
    module = after("hlo-inline-late", lowered(*PROGRAMS["a computed mask"])[0])
    assert sum(len(ops_in(op, hlo.AbsOp)) for op in fusions_of(module)) == 2 * LAYERS


def test_more_layers_bring_no_more_fusions():
    texts = (lowered(stack, X, weights(count))[0] for count in (4, 12))
    few, many = (len(fusions_of(after("hlo-order-ops", text, SHARING))) for text in texts)
    assert few == many


def test_bind_gives_the_same_bits():
    text, (x, *rest) = lowered(*PROGRAMS["plain"])
    run = xhlo.compile(text)
    assert_same(run.bind(dict(enumerate(rest, 1)))(x), run(x, *rest))


def test_steps_that_wait_for_memory_stay_in_one_kernel():
    def steps(x):
        for _ in range(100):
            x = x * x + 1
        return x

    text, _ = lowered(steps, jax.ShapeDtypeStruct((1 << 24,), np.float32))
    assert not calls(after("hlo-outline-repeats", text))


def test_a_training_step_keeps_no_more_for_its_backward_pass():
    """Its layers are so wide that the time to store all their values would not show."""
    x = matrix = jax.ShapeDtypeStruct((1 << 14, 1 << 14), np.float32)
    bias = jax.ShapeDtypeStruct((1 << 14,), np.float32)
    gradient = jax.grad(lambda x, layers: stack(x, layers).sum())
    text, _ = lowered(gradient, x, [(matrix, matrix, bias)] * LAYERS)
    assert not calls(after("hlo-outline-repeats", text))


def test_effects_keep_their_order():
    seen = []

    def noisy(x, layers):
        for each in layers:
            x = layer(x, *each)
            jax.debug.callback(lambda first: seen.append(float(first)), x[0, 0], ordered=True)
        return x

    xhlo.jit(noisy)(X, weights())
    states = xhlo.jit(with_every_state)(X, weights())
    np.testing.assert_allclose(seen, [state[0, 0] for state in states], rtol=1e-4)


@jax.jit
def mix(x, y):
    for _ in range(100):
        x = jnp.sin(x * y)
    return x


@jax.jit
def mix_apart(x, y):
    return mix(x, x) + mix(y, y)


@jax.jit
def mix_until_small(x, y):
    return lax.while_loop(lambda x: x[0] > 0.1, lambda x: mix(x, y), mix(mix(x, y), y))


def thrice(function, x, y):
    return function(function(function(x, y), y), y)


@pytest.mark.parametrize(
    ("program", "kept"),
    [
        (lambda x, y: thrice(mix, x, y), {"mix": 3}),
        (lambda x, y: mix(mix(x, y), y), {}),
        (lambda x, y: thrice(mix, x, jnp.ones_like(y)), {}),
        (lambda x, y: lax.fori_loop(0, 50, lambda _, x: thrice(mix, x, y), x), {}),
        (lambda x, y: thrice(mix_apart, x, y), {"mix": 4}),
        (lambda x, y: thrice(mix_until_small, x, y), {"mix": 6}),
    ],
    ids=["heavy", "rare", "a constant", "a step", "shared work", "a loop of unknown length"],
)
def test_which_calls_stay(program, kept):
    text, _ = lowered(program, X[0], X[1])
    assert calls(after("hlo-inline", text)) == kept


@pytest.mark.parametrize(
    ("text", "runs"),
    [
        ("xy" + "abc" * 5 + "abz", [Run(2, 19, 3)]),
        ("abcdefghij" * 2, []),
        ("a" * 20 + "bc" * 10, [Run(0, 20, 1), Run(20, 40, 2)]),
        ("aaaaaaaaaaaab" * 3, [Run(0, 39, 13)]),
        ("", []),
    ],
)
def test_runs(text, runs):
    assert runs_in(list(text.encode()), 3) == runs
