"""Tests that need four CPU devices. `test_jit_tools.py` runs them in a process of their own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import xhlo

X = np.arange(32, dtype=np.float32).reshape(4, 8)
DEVICES = jax.devices()
AUTO = jax.make_mesh((2, 2), ("a", "b"), (AxisType.Auto,) * 2)
EXPLICIT = jax.make_mesh((2, 2), ("a", "b"), (AxisType.Explicit,) * 2)
SINGLE = jax.make_mesh((1, 1), ("a", "b"), (AxisType.Auto,) * 2, devices=DEVICES[3:])


def assert_same(ours, theirs):
    for got, want in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert jax.typeof(got) == jax.typeof(want)
        assert (got.sharding, got.committed) == (want.sharding, want.committed)
        if jax.dtypes.issubdtype(got.dtype, jax.dtypes.prng_key):
            got, want = jax.random.key_data(got), jax.random.key_data(want)
        for mine, other in zip(got.addressable_shards, want.addressable_shards, strict=True):
            assert mine.device == other.device
            np.testing.assert_array_equal(mine.data, other.data, strict=True)


def check(function, *args):
    assert_same(xhlo.jit(function)(*args), jax.jit(function)(*args))


def spread(x, mesh, *spec):
    return jax.device_put(x, NamedSharding(mesh, P(*spec)))


def test_results_follow_committed_arguments_and_the_default_device():
    def function(x, y):
        return x + y, y * 2

    ours, theirs = xhlo.jit(function), jax.jit(function)
    for x in X, jnp.array(X), *(jax.device_put(X, device) for device in DEVICES[:2]):
        assert_same(ours(x, 1.0), theirs(x, 1.0))
        with jax.default_device(DEVICES[2]):
            assert_same(ours(x, 1.0), theirs(x, 1.0))
    with pytest.raises(ValueError, match="incompatible devices"):
        ours(*(jax.device_put(X, device) for device in DEVICES[:2]))


@pytest.mark.parametrize("mesh", [AUTO, EXPLICIT, SINGLE], ids=["auto", "explicit", "single"])
def test_results_have_the_shardings_of_jax(mesh):
    def function(x, y):
        return x.T * 2, x.sum(1), x.sum(), x @ np.ones((8, 2)) if mesh is AUTO else x, y + 1

    ours, theirs = xhlo.jit(function), jax.jit(function)
    for spec in ("a", "b"), ("b",), (None, ("b", "a")), ():
        x = spread(X, mesh, *spec)
        assert_same(ours(x, 1.0), theirs(x, 1.0))


def test_shardings_that_the_function_asks_for():
    columns = NamedSharding(AUTO, P(None, "a"))
    check(lambda x: jax.lax.with_sharding_constraint(x + 1, columns), X)
    check(jax.jit(jnp.negative, out_shardings=columns), X)
    check(lambda x: jax.reshard(x, NamedSharding(EXPLICIT, P("b"))), spread(X, EXPLICIT, "a"))


def test_the_mesh_around_the_call_counts():
    def function():
        return jnp.ones((4, 2), out_sharding=P("a"))

    ours, theirs = xhlo.jit(function), jax.jit(function)
    for devices in DEVICES[:2], DEVICES[2:]:
        with jax.set_mesh(jax.make_mesh((2,), ("a",), (AxisType.Explicit,), devices=devices)):
            assert_same(ours(), theirs())


def test_the_kind_of_memory_is_kept():
    host = jax.sharding.make_single_device_sharding(DEVICES[0], memory_kind="pinned_host")
    check(lambda x: x, jax.device_put(X, host))
    check(lambda x: jax.device_put(x, jax.memory.Space.Host), X)


@pytest.mark.parametrize("mesh", [AUTO, EXPLICIT], ids=["auto", "explicit"])
def test_sharded_keys(mesh):
    keys = spread(jax.random.split(jax.random.key(0), 4), mesh, "a")
    check(jax.vmap(jax.random.split), keys)


@pytest.mark.parametrize("spec", [("a",), ()])
def test_sharded_state_is_donated_or_updated_by_reference(spec):
    step = xhlo.jit(lambda x: x + 1, donate_argnums=0)
    first = step(spread(X, AUTO, *spec))
    seen = np.asarray(first.addressable_data(0))
    assert_same(step(first), spread(X + 2, AUTO, *spec))
    assert first.is_deleted()
    assert seen[0, 0] == 1
    reference = jax.new_ref(spread(X, AUTO, *spec))
    xhlo.jit(lambda: reference.addupdate(jnp.ones_like(X)))()
    assert_same(reference[...], spread(X + 1, AUTO, *spec))


def test_a_callback_sees_the_whole_array_once():
    seen = []
    xhlo.jit(lambda x: jax.debug.callback(seen.append, x))(spread(X, AUTO, "a"))
    np.testing.assert_array_equal(seen, [X])
    negate = xhlo.jit(lambda x: jax.pure_callback(np.negative, x, x))
    np.testing.assert_array_equal(negate(spread(X, AUTO, "a")), -X)


@pytest.mark.parametrize(
    "mapped",
    [
        jax.shard_map(lambda x: jax.lax.psum(x, "a"), mesh=AUTO, in_specs=P("a"), out_specs=P()),
        jax.pmap(jnp.negative),
    ],
    ids=["shard_map", "pmap"],
)
def test_a_map_over_devices_runs(mapped):
    check(mapped, X)


def test_a_map_over_one_device_runs():
    check(jax.shard_map(jnp.negative, mesh=SINGLE, in_specs=P("a"), out_specs=P("a")), X)


def test_a_sum_that_is_left_unreduced():
    x = spread(X, EXPLICIT, None, "a")
    product = xhlo.jit(lambda x: jnp.dot(x, x.T, out_sharding=P(unreduced={"a"})))
    with jax.set_mesh(EXPLICIT):
        np.testing.assert_array_equal(jax.reshard(product(x), P()), X @ X.T)
        terms = jnp.dot(x, x.T, out_sharding=P(unreduced={"a"}))
        doubled = xhlo.jit(lambda y: jax.reshard(y + y, P()))(terms)
        np.testing.assert_array_equal(doubled, 2 * X @ X.T)


def test_constants_among_tokens_references_and_donations(capsys):
    table, keys = jnp.arange(4000.0), jax.random.split(jax.random.key(0), 100)
    wide, total = np.arange(4000), jax.new_ref(jnp.zeros(4000))

    def function(x):
        jax.debug.print("called", ordered=True)
        total[...] += table
        return x + table * wide, keys[3]

    ours, x = xhlo.jit(function, donate_argnums=0), jnp.ones(4000)
    assert_same(ours(ours(x)[0]), jax.jit(function)(jax.jit(function)(jnp.ones(4000))[0]))
    jax.effects_barrier()
    assert x.is_deleted()
    assert (total[1], table[1], wide[1]) == (4, 1, 1)
    assert capsys.readouterr().out == "called\n" * 4


def test_a_constant_that_is_sharded():
    table = spread(np.tile(X, 100), AUTO, "a")
    check(lambda x: table * x, 2.0)


def test_an_exception_in_a_callback_reaches_the_caller():
    def fail(x):
        raise LookupError("from the callback")

    with pytest.raises(LookupError, match="from the callback"):
        xhlo.jit(lambda x: jax.pure_callback(fail, x, x))(spread(X, AUTO, "a"))


def test_each_executable_has_its_own_analysis():
    x = spread(X, AUTO, "a")
    compiled = [xhlo.jit(function).lower(x).compile() for function in (jnp.sin, jnp.tanh)]
    assert ["tanh" in each.as_text() for each in compiled] == [False, True]


def test_a_sharding_is_inspected():
    def function(x):
        for value in x, x.T * 2:
            jax.debug.inspect_array_sharding(value, callback=seen.append)
        return x

    seen = []
    xhlo.jit(function)(spread(X, AUTO, "a"))
    assert [sharding.shard_shape((8, 8)) for sharding in seen] == [(4, 8), (8, 4)]


def test_a_partitioned_callback_sees_each_tile():
    seen = []
    xhlo.jit(lambda x: jax.debug.callback(seen.append, x * 2, partitioned=True))(
        spread(X, AUTO, "a")
    )
    np.testing.assert_array_equal(seen, np.repeat(np.split(X * 2, 2), 2, 0))


def test_a_function_with_custom_partitioning():
    def running_sums(x):
        return jnp.cumsum(x, axis=1)

    rows, partitioned = NamedSharding(AUTO, P("a")), custom_partitioning(running_sums)
    partitioned.def_partition(
        partition=lambda mesh, *_: (mesh, running_sums, rows, (rows,)), sharding_rule="i j -> i j"
    )
    check(partitioned, jax.device_put(X, rows))
