"""A key-value cache is updated where it lies, however the update is written."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import xhlo
from xhlo.dialects import context, hlo, loop
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.types.arrays import count_of
from xhlo.machine.target import Target
from xhlo.pipelines import pipeline

LAYERS, BATCH, HEADS, LENGTH, WIDTH = 3, 2, 2, 96, 16
CACHE = BATCH, LENGTH, HEADS, WIDTH

UPDATES = {
    "slice": lambda cache, x, t: lax.dynamic_update_slice(cache, x[:, None], (0, t, 0, 0)),
    "set": lambda cache, x, t: cache.at[:, t].set(x),
    "set for each sequence": lambda cache, x, t: cache.at[
        jnp.arange(BATCH), t + jnp.arange(BATCH)
    ].set(x),
    "vmapped": lambda cache, x, t: jax.vmap(
        lambda c, x, t: lax.dynamic_update_slice(c, x[None], (t, 0, 0))
    )(cache, x, t + jnp.arange(BATCH)),
    "flat": lambda cache, x, t: (
        cache.reshape(BATCH, LENGTH, -1).at[:, t].set(x.reshape(BATCH, -1)).reshape(CACHE)
    ),
    "under a cond": lambda cache, x, t: lax.cond(
        t < 50, lambda: cache.at[:, t].set(x), lambda: cache
    ),
}


def attend(q, keys, values, t):
    scores = jnp.einsum("bhd,bthd->bht", q, keys.astype(q.dtype))
    weights = jax.nn.softmax(jnp.where(jnp.arange(LENGTH) <= t, scores, -1e9))
    return jnp.einsum("bht,bthd->bhd", weights, values.astype(q.dtype))


def layer(update, reads_first):
    def run(keys, values, x, t):
        k, v = jnp.sin(x).astype(keys.dtype), jnp.cos(x).astype(keys.dtype)
        new = update(keys, k, t), update(values, v, t)
        return *new, x + attend(x, *((keys, values) if reads_first else new), t)

    return run


def in_scan(step):
    def run(keys, values, x, t):
        return lax.scan(lambda s, t: (step(*s, t), s[2]), (keys, values, x), t + jnp.arange(3))

    return run


def in_while(step):
    def run(keys, values, x, t):
        state = keys, values, x, 0
        return lax.while_loop(lambda s: s[3] < t, lambda s: (*step(*s), s[3] + 1), state)

    return run


def stacked_step(n, keys, values, x, t, reads_first):
    k, v = jnp.sin(x), jnp.cos(x)
    new = (
        keys.at[n, :, t].set(k),
        lax.dynamic_update_slice(values, v[None, :, None], (n, 0, t, 0, 0)),
    )
    seen = (keys, values) if reads_first else new
    return *new, x + attend(x, seen[0][n], seen[1][n], t)


def layer_taken_out(n, keys, values, x, t, reads_first):
    *new, x = layer(UPDATES["slice"], reads_first)(keys[n], values[n], x, t)
    return keys.at[n].set(new[0]), values.at[n].set(new[1]), x


def unrolled(step, reads_first):
    def run(keys, values, x, t):
        for n in range(LAYERS):
            keys, values, x = step(n, keys, values, x, t, reads_first)
        return keys, values, x

    return run


def looped(step, reads_first):
    return lambda keys, values, x, t: lax.fori_loop(
        0, LAYERS, lambda n, s: step(n, *s, t, reads_first), (keys, values, x)
    )


def chosen(step, reads_first):
    """Nothing is known of the layer's number."""
    return lambda keys, values, x, t: step(t - 2, keys, values, x, t, reads_first)


def scanned(_, reads_first):
    """The caches of the layers are a scan's inputs, and the new ones its outputs."""

    def run(keys, values, x, t):
        def step(x, caches):
            *caches, x = layer(UPDATES["slice"], reads_first)(*caches, x, t)
            return x, caches

        x, caches = lax.scan(step, x, (keys, values))
        return *caches, x

    return run


def restacked(_, reads_first):
    def run(keys, values, x, t):
        new = []
        for n in range(LAYERS):
            *caches, x = layer(UPDATES["slice"], reads_first)(keys[n], values[n], x, t)
            new.append(caches)
        return *map(jnp.stack, zip(*new, strict=True)), x

    return run


def check(function, shape, platform, dtype=np.float32):
    """Nothing as large as one layer's cache is copied, allocated or written in full."""

    def arguments():
        rng = np.random.default_rng(0)
        caches = (rng.standard_normal(shape).astype(dtype) for _ in range(2))
        return *caches, rng.standard_normal((BATCH, HEADS, WIDTH), np.float32), np.int32(3)

    text = jax.jit(function, donate_argnums=(0, 1)).lower(*arguments()).as_text()
    module = xhlo.parse(text)
    Target(platform="cpu" if platform == "cpu" else "cuda").attach(module)
    for step in pipeline(platform):
        step.apply(context(), module)
        if step.name == "hlo-choose-schedules":
            for op in hlo.program.fusions_of(module):
                if max(map(count_of, op.results)) >= np.prod(CACHE):
                    assert op.kind in ("update", "scatter"), str(op)
                    update = op.anchors[0].operands[1 if op.kind == "update" else 2]
                    assert count_of(update) <= BATCH * HEADS * WIDTH
    for op in all_ops(hlo.entry_of(module)):
        if isinstance(op, loop.CopyOp | loop.AllocOp):
            assert count_of((*op.operands, *op.results)[0]) < np.prod(CACHE), op
    found, expected = (xhlo.compile(text, p)(*arguments()) for p in (platform, "interpreter"))
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(*(np.asarray(x, np.float32) for x in (ours, theirs)), atol=1e-5)


each_order = pytest.mark.parametrize(
    "reads_first", [False, True], ids=["read after", "read before"]
)
each_platform = pytest.mark.parametrize("platform", ["cpu", "cuda-sim"])


@each_platform
@each_order
@pytest.mark.parametrize("name", UPDATES)
def test_a_donated_cache(name, reads_first, platform):
    check(layer(UPDATES[name], reads_first), CACHE, platform)


@each_platform
@each_order
@pytest.mark.parametrize("name", ["slice", "set", "flat", "under a cond"])
@pytest.mark.parametrize("repeat", [in_scan, in_while])
def test_a_cache_that_a_loop_carries(repeat, name, reads_first, platform):
    check(repeat(layer(UPDATES[name], reads_first)), CACHE, platform)


@each_platform
@each_order
@pytest.mark.parametrize(
    ("layers", "step"),
    [
        (unrolled, stacked_step),
        (looped, stacked_step),
        (unrolled, layer_taken_out),
        (looped, layer_taken_out),
        (chosen, layer_taken_out),
        (scanned, None),
        (restacked, None),
    ],
)
@pytest.mark.parametrize("repeat", [lambda step: step, in_scan], ids=["once", "in a scan"])
def test_a_cache_that_is_stacked_over_layers(repeat, layers, step, reads_first, platform):
    check(repeat(layers(step, reads_first)), (LAYERS, *CACHE), platform)


@each_platform
@each_order
def test_a_cache_in_a_narrower_type(reads_first, platform):
    check(layer(UPDATES["set"], reads_first), CACHE, platform, jnp.bfloat16)


def written(row, t):
    return row.at[t].set(-1.0)


def put_back(rows, row, n):
    return lax.dynamic_update_index_in_dim(rows, row, n, 0)


NEAR_MISSES = {
    "any row": lambda s, n, t: s.at[n].set(written(s[n], t)),
    "any row, read meanwhile": lambda s, n, t: (
        s.at[n].set(row := written(s[n], t).at[jnp.stack([t, t, 1])].add(2.0)) + row
    ),
    "any row, clamped": lambda s, n, t: put_back(s, written(s[n], t), n),
    "another row": lambda s, n, t: s.at[1].set(written(s[0], t)),
    "added": lambda s, n, t: s.at[1].add(written(s[1], t)),
    "changed meanwhile": lambda s, n, t: s.at[1, 2].set(7.0).at[1].set(written(s[1], t)),
    "maybe changed": lambda s, n, t: s.at[n, 2].set(7.0).at[1].set(written(s[1], t)),
    "from the first version": lambda s, n, t: (
        s.at[0].set(written(s[0], t)).at[1].set(written(s[1], t))
    ),
    "twice, with all versions read": lambda s, n, t: (
        put_back(s, written(once := written(s[n], t), t + 1), n) + once + s[n] + s
    ),
    "stacked in another order": lambda s, n, t: jnp.stack([written(s[k], t) for k in (1, 0, 2)]),
    "scanned backwards": lambda s, n, t: lax.scan(
        lambda c, row: (c + 1, written(row, c)), t, s, reverse=True
    )[1],
    "scanned, and read whole": lambda s, n, t: lax.scan(
        lambda c, row: (c + 1, row.at[c].set(s.max(0)[t])), t, s
    )[1],
    "only some rows": lambda s, n, t: lax.fori_loop(
        0, 2, lambda k, new: put_back(new, written(s[k], t), k), jnp.zeros_like(s)
    ),
}


@each_platform
@pytest.mark.parametrize("name", NEAR_MISSES)
def test_rows_that_are_not_simply_put_back_keep_their_values(name, platform):
    stack = np.arange(3 * 40, dtype=np.float32).reshape(3, 40)
    jitted = jax.jit(NEAR_MISSES[name], keep_unused=True)
    run = xhlo.compile(jitted.lower(stack, 0, 0).as_text(), platform)
    for n, t in (1, 2), (0, 39), (3, 5), (-7, 40):
        np.testing.assert_array_equal(run(stack, np.int32(n), np.int32(t)), jitted(stack, n, t))


def test_a_read_is_not_merged_with_what_follows_the_update():
    """Both reads are tiny, and share an index. One kernel for them would need both versions."""

    def run(history, x):
        def step(history, i):
            new = history.at[i].set(x)
            return new, history[7 * i] + new[5 * i]

        return lax.scan(step, history, jnp.arange(50))

    arguments = np.arange(1000, dtype=np.float32), np.float32(-1)
    module = xhlo.parse(text := jax.jit(run, donate_argnums=0).lower(*arguments).as_text())
    for step in pipeline("cpu"):
        step.apply(context(), module)
    assert all(count_of(op.target) < 1000 for op in all_ops(module) if isinstance(op, loop.CopyOp))
    expected = run(jnp.array(arguments[0]), arguments[1])
    for ours, theirs in zip(xhlo.compile(text)(*arguments), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@each_platform
def test_temporaries_borrow_results_that_are_yet_to_be_written(platform):
    def run(x, w):
        rolled = lax.fori_loop(0, 3, lambda _, x: jnp.cumsum(x[::-1], 0) % 5, x)
        small = jnp.sort(rolled, 1)[:, :3]
        return jnp.tile(small, (1, 256)), w + small.sum(), jnp.tile(x, (3, 1)) - small[0, 0]

    def arguments():
        return [np.random.default_rng(k).integers(0, 5, (64, 64)).astype("f4") for k in range(2)]

    module = xhlo.parse(text := jax.jit(run, donate_argnums=1).lower(*arguments()).as_text())
    Target(platform=platform).attach(module)
    for step in pipeline(platform):
        step.apply(context(), module)
    lenders = {op.lender for op in all_ops(module) if isinstance(op, loop.BorrowOp)}
    assert lenders and hlo.entry_of(module).args[3] not in lenders
    found = xhlo.compile(text, platform)(*arguments())
    for ours, theirs in zip(found, run(*arguments()), strict=True):
        np.testing.assert_array_equal(ours, theirs)
