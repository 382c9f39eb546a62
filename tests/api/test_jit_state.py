"""State that a function keeps in its arguments is returned, or the function is refused."""

from dataclasses import dataclass
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import xhlo


@jax.tree_util.register_dataclass
@dataclass
class Counter:
    count: jax.Array
    step: jax.Array


def advance(counter):
    counter.count += counter.step


@pytest.fixture
def nnx():
    return pytest.importorskip("flax.nnx")


def test_an_update_that_would_be_lost_is_refused():
    counters = {"first": Counter(jnp.zeros(()), jnp.ones(()))}
    step = xhlo.jit(lambda x, counters: advance(counters["first"]))
    with pytest.raises(xhlo.UnsupportedError, match=r"args\[1\]\['first'\].count in") as caught:
        step(0, counters)
    assert caught.value.place.file == __file__


def test_a_first_value_that_would_be_lost_is_refused():
    def start(counter, x):
        counter.count = x

    with pytest.raises(xhlo.UnsupportedError, match=r"updates args\[0\].count"):
        xhlo.jit(start)(Counter(None, None), 1)


def test_an_update_that_is_returned_is_not_lost():
    step = xhlo.jit(lambda counter: advance(counter) or counter)
    assert step(step(Counter(0, 2))).count == 4


def test_without_jit_an_update_reaches_the_caller():
    with jax.disable_jit():
        xhlo.jit(advance)(counter := Counter(0, 2))
    assert counter.count == 2


def test_a_dict_may_serve_as_a_local_variable():
    def total(batch):
        batch["x"] = batch["x"] * batch.pop("scale")
        return batch["x"].sum()

    assert xhlo.jit(total)({"x": np.ones(3), "scale": 2}) == 6


def test_a_wrappers_own_methods_do_not_take_the_place_of_calling_it():
    inner = jax.jit(lambda x: x + 1)

    def wrapper(x):
        return inner(x) * 2

    wrapper.trace, wrapper.lower = inner.trace, inner.lower
    assert xhlo.jit(wrapper)(1) == 4


def test_equinox_keeps_its_state():
    norm, state = eqx.nn.make_with_state(eqx.nn.BatchNorm)(2, "batch", mode="ema")

    @eqx.filter_jit
    def step(state, x):
        return jax.vmap(norm, (0, None), (0, None), axis_name="batch")(x, state)[1]

    x = np.arange(6.0, dtype=np.float32).reshape(3, 2)
    ours, theirs = (f(f(state, x), x * 2) for f in (xhlo.jit(step), step))
    jax.tree.map(partial(assert_allclose, rtol=1e-6), ours, theirs)


def bump(layer):
    layer.bias[...] += 1
    return layer.bias[...]


@pytest.mark.parametrize("graph", [True, False])
@pytest.mark.parametrize("wrap", [lambda f: f, partial, lambda f: lambda layer: f(layer)])
def test_a_step_of_nnx_is_refused(nnx, graph, wrap):
    layer = nnx.Linear(2, 2, rngs=nnx.Rngs(0))
    with pytest.raises(xhlo.UnsupportedError, match=r"updates args\[0\].bias"):
        xhlo.jit(wrap(nnx.jit(bump, graph=graph)))(layer)


def test_a_step_of_nnx_updates_variables_that_are_references(nnx):
    with nnx.var_defaults(ref=True):
        layer = nnx.Linear(2, 2, rngs=nnx.Rngs(0))
    step = xhlo.jit(nnx.jit(bump))
    step(layer)
    step(layer)
    assert_array_equal(layer.bias[...], [2, 2])


def test_a_step_of_nnx_that_returns_its_model_trains(nnx):
    optax = pytest.importorskip("optax")

    @nnx.jit
    def step(model, optimizer, x):
        optimizer.update(model, nnx.grad(lambda model: (model(x) ** 2).sum())(model))
        return model, optimizer

    def train(step):
        model = nnx.Linear(2, 2, rngs=nnx.Rngs(0))
        optimizer = nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)
        for _ in range(3):
            model, optimizer = step(model, optimizer, np.ones(2))
        return model.kernel[...]

    assert_allclose(train(xhlo.jit(step)), train(step), rtol=1e-5)


@pytest.mark.parametrize(
    "transform",
    [
        lambda nnx, f: nnx.jit(f),
        lambda nnx, f: nnx.jit(nnx.jit(nnx.remat(f))),
        lambda nnx, f: nnx.jit(nnx.vmap(f, in_axes=(None, 0))),
        lambda nnx, f: nnx.jit(nnx.grad(lambda model, x: f(model, x).sum(), argnums=1)),
        lambda nnx, f: nnx.jit(nnx.scan(f, in_axes=(None, 0), out_axes=0)),
        lambda nnx, f: nnx.jit(nnx.scan(f, in_axes=(0, nnx.Carry), out_axes=nnx.Carry)),
        lambda nnx, f: lambda model, x: nnx.cond(x.sum() > 0, f, f, model, x),
        lambda nnx, f: lambda *state: nnx.fori_loop(0, 2, lambda _, s: (s[0], f(*s)), state)[1],
    ],
    ids=["jit", "nested", "vmap", "grad", "scan", "layers", "cond", "loop"],
)
def test_a_model_of_nnx_that_is_only_read_is_not_refused(nnx, transform):
    """NNX stores every variable again after a call, changed or not."""
    function = transform(nnx, lambda model, x: x * model.scale[...])
    model, x = nnx.LayerNorm(2, rngs=nnx.Rngs(0)), jnp.arange(4.0).reshape(2, 2)
    assert_array_equal(xhlo.jit(function)(model, x), function(model, x))
