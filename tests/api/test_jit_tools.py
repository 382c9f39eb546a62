"""JAX's switches, debugging aids and messages act on `xhlo.jit` as they do on `jax.jit`."""

import copy
import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import checkify, io_callback

import xhlo

both = pytest.mark.parametrize("jit", [jax.jit, xhlo.jit], ids=["jax", "xhlo"])


@both
@pytest.mark.parametrize(
    ("switch", "bad", "other"), [(jax.debug_nans, -1.0, 0.0), (jax.debug_infs, 0.0, -1.0)]
)
def test_a_special_value_is_traced_to_its_op(jit, switch, bad, other):
    function = jit(lambda x: {"y": jnp.log(x) + 1, "key": jax.random.key(0)})
    function(bad)
    with switch(True):
        assert not np.isfinite(function(other)["y"])
        with pytest.raises(FloatingPointError, match="encountered in log"):
            function(bad)
    function(bad)


@both
def test_a_donated_argument_is_kept_for_the_search_for_a_nan(jit):
    x = -jnp.ones(3)
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="in log"):
        jit(lambda x: jnp.log(x), donate_argnums=0)(x)


@both
def test_a_reused_key_is_noticed(jit):
    with jax.debug_key_reuse(True):
        draw, key = jit(lambda key: jax.random.bits(key)), jax.random.key(0)
        draw(key)
        with pytest.raises(jax.errors.KeyReuseError):
            draw(key)


@both
@pytest.mark.parametrize("clear", [lambda f: jax.clear_caches(), lambda f: f.clear_cache()])
def test_clearing_caches_traces_again(jit, clear):
    factor = 2
    scale = jit(lambda x: x * factor)
    scale(1.0)
    factor = 3
    assert scale(1.0) == 2
    clear(scale)
    assert scale(1.0) == 3


@both
def test_tracing_and_running_can_be_forbidden(jit):
    negate = jit(lambda x: -x)
    negate(1.0)
    with jax.no_tracing(True), pytest.raises(RuntimeError, match="no_tracing"):
        negate(1)
    with jax.no_execution(True), pytest.raises(RuntimeError, match="no_execution"):
        negate(2j)


@both
def test_a_result_is_not_a_transfer(jit):
    negate, x = jit(lambda x: -x), jnp.ones(3)
    negate(x)
    with jax.transfer_guard("disallow"):
        results = negate(x), negate(x)
    np.testing.assert_array_equal(results, -1)


@both
def test_without_jit_python_sees_values(jit):
    with jax.disable_jit():
        assert jit(lambda x: 1 if x > 0 else 2)(jnp.ones(())) == 1


@both
def test_each_setting_has_its_own_trace(jit):
    add = jit(lambda x: x + x[0])
    add(np.ones((2, 2)))
    with jax.numpy_rank_promotion("raise"), pytest.raises(ValueError, match="rank_promotion"):
        add(np.ones((2, 2)))


@both
def test_checkify_inside_and_outside(jit):
    def function(x):
        checkify.check(x > 0, "{} is not positive", x)
        return x

    for checked in jit(checkify.checkify(function)), checkify.checkify(jit(function)):
        assert checked(1)[0].get() is None
        assert "-1 is not positive" in checked(-1)[0].get()
    with pytest.raises(ValueError, match="functionalized"):
        jit(function)(1)


@both
def test_ordered_effects_wait_for_those_of_xla(jit):
    seen, never = [], threading.Event()

    def slow(_):
        never.wait(0.2)
        seen.append("first")

    second = jit(lambda: io_callback(lambda: seen.append("second"), None, ordered=True))
    second()
    jax.jit(lambda x: io_callback(slow, None, x @ x, ordered=True))(jnp.ones((300, 300)))
    second()
    jax.effects_barrier()
    assert seen == ["second", "first", "second"]


@both
def test_shapes_without_a_call(jit):
    assert jit(lambda x, n: x[:n], static_argnums=1).eval_shape(np.ones(5), 2).shape == (2,)


class Scaler:
    def __init__(self, jit, factor):
        self.factor = factor
        self.scale = jit(self.multiply, static_argnames="power")

    def multiply(self, x, power):
        return x * self.factor ** int(power)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_belongs_to_the_copy_of_its_owner(duplicate):
    original = Scaler(xhlo.jit, 2)
    assert original.scale(1.0, 2) == 4
    other = duplicate(original)
    other.factor = 3
    assert (other.scale(1.0, 2), original.scale(1.0, 2)) == (9, 4)


def unknown(x):
    return jax.ffi.ffi_call("not_registered", x)(x)


@pytest.mark.parametrize("platform", ["cpu", "interpreter", "cuda-sim"])
@pytest.mark.parametrize(
    "function",
    [
        unknown,
        lambda x: jax.jit(unknown)(x.sum(0)) + 1,
        lambda x: jax.lax.fori_loop(0, 3, lambda _, x: unknown(jnp.sort(x)), x),
    ],
    ids=["plain", "call", "loop"],
)
def test_an_error_shows_the_line_of_python(function, platform):
    with pytest.raises(xhlo.UnsupportedError) as caught:
        xhlo.jit(function, platform=platform)(np.ones((2, 3)))
    heading, line, caret = str(caught.value).split("\n")
    assert heading.startswith(f"{__file__}:{unknown.__code__.co_firstlineno + 1}:12: error: ")
    assert line[caret.index("^") :] == 'jax.ffi.ffi_call("not_registered", x)(x)'


def test_an_error_in_one_of_jaxs_functions_shows_its_call(monkeypatch):
    def factor(x):
        y = x + 1
        return jnp.linalg.eig(y)

    monkeypatch.setattr("xhlo.runtime.custom_calls.is_known", lambda target: False)
    with pytest.raises(xhlo.UnsupportedError) as caught:
        xhlo.jit(factor)(np.eye(3))
    assert caught.value.source_line.strip() == "return jnp.linalg.eig(y)"


def test_an_error_of_the_whole_function_shows_its_call():
    huge = xhlo.jit(lambda: jnp.zeros((1 << 22, 1 << 22)))
    with pytest.raises(xhlo.ExecutionError, match="of memory") as caught:
        huge()
    assert (caught.value.place.file, caught.value.source_line.strip()) == (__file__, "huge()")


@pytest.mark.parametrize("simplified", ["0", "1"])
def test_with_several_devices_and_either_kind_of_constants(simplified):
    """JAX reads both settings when it starts."""
    settings = {"JAX_NUM_CPU_DEVICES": "4", "JAX_USE_SIMPLIFIED_JAXPR_CONSTANTS": simplified}
    command = [sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("on_devices.py")]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
