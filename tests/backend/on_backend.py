"""Tests that need `JAX_PLATFORMS=xhlo` and four devices. `test_backend.py` gives them a process."""

import gc
import logging
import math
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.extend
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify, io_callback, serialize_executable
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxlib import lapack
from numpy.testing import assert_allclose, assert_array_equal

import xhlo
from xhlo.dialects.types.elements import BY_NAME

X = np.arange(32, dtype=np.float32).reshape(4, 8)
MESH = jax.make_mesh((2, 2), ("a", "b"), (AxisType.Auto,) * 2)


def aligned(array):
    memory = np.empty(array.nbytes + 64, np.uint8)
    placed = memory[-memory.ctypes.data % 64 :][: array.nbytes].view(array.dtype)
    placed[...] = array.ravel()
    return placed.reshape(array.shape)


def test_it_is_the_cpu():
    assert jax.devices("cpu") == jax.devices() and jax.default_backend() == "cpu"
    assert list(map(repr, jax.devices())) == [f"XhloDevice(id={k})" for k in range(4)]


def test_xhlo_does_the_computing():
    """XLA flushes subnormals, and expands `lgamma` to 40 ulp."""
    assert (jnp.float32(1e-38) / 4).item() == np.float32(1e-38) / 4 != 0
    x = np.linspace(0.5, 3, 101, dtype=np.float32)
    exact = np.array([float(mpmath.loggamma(float(each))) for each in x])
    assert (abs(np.asarray(lax.lgamma(x)) - exact) <= 2 * np.spacing(np.float32(abs(exact)))).all()


def test_every_element_type_goes_in_and_out():
    with jax.enable_x64():
        dtypes = [x.dtype for x in BY_NAME.values() if x.bits != 6]
        arrays = [np.array([[1, 1, 2], [2, 1, 1]]).astype(dtype).T for dtype in dtypes]
        mirrored = jax.jit(lambda arrays: [x[::-1] for x in arrays])(arrays)
        for got, given in zip(mirrored, arrays, strict=True):
            assert_array_equal(np.asarray(got), given[::-1], strict=True)


def test_numpy_and_dlpack_share_memory():
    mine = aligned(X)
    assert np.shares_memory(np.asarray(jax.device_put(mine)), mine)
    assert np.shares_memory(np.from_dlpack(jnp.from_dlpack(mine)), mine)
    assert not np.shares_memory(np.asarray(jnp.from_dlpack(mine, copy=True)), mine)
    assert_array_equal(jnp.from_dlpack(mine.T) + 0, X.T)
    with pytest.raises(ValueError, match="requires a copy"):
        jnp.from_dlpack(mine.T, copy=False)


def test_an_array_that_xla_would_copy_is_copied():
    mine = aligned(np.zeros(101, np.float32))[1:]
    placed = jax.device_put(mine)
    mine[:] = 1
    assert not placed.any()


@pytest.mark.parametrize("view_of", [np.asarray, np.from_dlpack])
def test_a_view_outlives_its_array(view_of):
    view = view_of(x := jnp.asarray(X) + 0)
    x.delete()
    del x
    gc.collect()
    others = [jnp.asarray(X) + 1 for _ in range(4)]
    assert_array_equal(view, X)
    del view
    assert_array_equal(others, [X + 1] * 4)


def test_donation_reuses_memory_that_nobody_else_sees():
    step = jax.jit(lambda x, y: x + y[::-1], donate_argnums=0)
    first = step(jax.device_put(mine := aligned(X)), X)
    address = first.unsafe_buffer_pointer()
    second = step(first, X)
    assert first.is_deleted() and second.unsafe_buffer_pointer() == address
    seen, once = np.asarray(second), X + 2 * X[::-1]
    third = step(second, X)
    assert_array_equal(step(third, third), 4 * (X + X[::-1]))
    assert_array_equal([mine, seen], [X, once])
    with pytest.raises((RuntimeError, ValueError), match="deleted"):
        step(first, X)


def test_callbacks_run_in_order(capsys):
    def step(k, total):
        jax.debug.print("step {}", k, ordered=True)
        return jax.pure_callback(lambda y: jnp.asarray(y) * 2, total, total)

    assert_array_equal(lax.fori_loop(0, 2, step, X), X * 4)
    io_callback(lambda: print("end"), None, ordered=True)
    assert capsys.readouterr().out == "step 0\nstep 1\nend\n"


def test_an_exception_in_a_callback_is_jaxs_error_or_itself(caplog):
    def fail(x):
        raise LookupError("from the callback")

    caplog.set_level(logging.CRITICAL)
    for jit, kind in (jax.jit, jax.errors.JaxRuntimeError), (xhlo.jit, LookupError):
        with pytest.raises(kind, match="from the callback"):
            jit(lambda x: jax.pure_callback(fail, x, x))(X)


def test_checkify_and_debug_nans():
    error, _ = jax.jit(checkify.checkify(lambda x: x[7], checkify.index_checks))(X)
    assert "out-of-bounds" in error.get()
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="log"):
        jax.jit(lambda x: jnp.log(x) + 1)(-1.0)


def test_linear_algebra():
    a = X.T @ X / 1000 + np.eye(8, dtype=np.float32)
    inverse, values = jax.jit(lambda a: (jnp.linalg.inv(a), jnp.linalg.eigvalsh(a)))(a)
    assert_allclose(inverse, np.linalg.inv(a), atol=1e-5)
    assert_allclose(values, np.linalg.eigvalsh(a), rtol=1e-5)


def test_a_compiled_function_describes_itself():
    compiled = jax.jit(lambda x, w: jnp.tanh(x @ w)).lower(X, X.T).compile()
    assert_allclose(compiled(X / 100, X.T / 100), np.tanh(X @ X.T / 1e4), rtol=1e-5)
    assert re.search(r"fused \{[^%]*(%.*\n *)*ROOT .* tanh\(", compiled.as_text())
    assert compiled.cost_analysis() == {"flops": 2 * 4 * 8 * 4 + 16, "bytes accessed": 320}
    memory = compiled.memory_analysis()
    assert (memory.argument_size_in_bytes, memory.output_size_in_bytes) == (256, 64)


def test_the_text_of_a_map_shows_its_collectives():
    summed = jax.shard_map(lambda x: lax.psum(x, "a"), mesh=MESH, in_specs=P("a"), out_specs=P())
    assert " all-reduce(" in jax.jit(summed).lower(X).compile().as_text()


def test_an_executable_is_loaded_without_compiling(monkeypatch):
    mapped = jax.shard_map(lambda x: x * 2, mesh=MESH, in_specs=P("a"), out_specs=P("a"))
    for function, devices in (lambda x: x * 2, jax.devices()[:1]), (mapped, jax.devices()):
        saved = serialize_executable.serialize(jax.jit(function).lower(X).compile())
        with monkeypatch.context() as patch:
            patch.delattr("xhlo.driver.compiler.compile")
            loaded = serialize_executable.deserialize_and_load(*saved, execution_devices=devices)
        assert_array_equal(loaded(X), X * 2)


def test_the_client_compiles_by_itself():
    device, x = jax.devices()[1], jax.device_put(X, jax.devices()[1])
    options = jax.extend.backend.get_compile_options(1, 1, [[1]])
    loaded = device.client.compile_and_load(
        jax.jit(jnp.negative).lower(X).as_text(), [device], options
    )
    ((y,),) = loaded.execute_sharded([x]).disassemble_into_single_device_arrays()
    assert y.device == device
    assert_array_equal(y, -X)
    with pytest.raises(jax.errors.JaxRuntimeError, match="size"):
        loaded.execute_sharded([x[0]])


def test_an_error_shows_the_line_of_python():
    with pytest.raises(xhlo.UnsupportedError, match="not_registered") as caught:
        jax.ffi.ffi_call("not_registered", X)(X)
    assert caught.value.source_line.strip() == 'jax.ffi.ffi_call("not_registered", X)(X)'


def test_a_handler_of_jax_ffi_runs():
    """It is compiled C++, takes attributes, and wants its matrix in column-major order."""
    lapack.prepare_lapack_call("getrf_ffi", np.float32)
    handlers = {name: capsule for name, capsule, *_ in lapack.registrations()["cpu"]}
    jax.ffi.register_ffi_target("my_lu", handlers["lapack_sgetrf_ffi"])
    a = np.float32([[1, 2, 3], [4, 5, 7]])
    types = a, np.zeros(2, np.int32), np.int32(0)
    layouts = {"input_layouts": [(1, 0)], "output_layouts": [(1, 0), (0,), ()]}
    lu, pivots, _ = jax.ffi.ffi_call("my_lu", types, **layouts)(a)
    assert (lu.tolist(), pivots.tolist()) == ([[4, 5, 7], [0.25, 0.75, 1.25]], [2, 2])
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"'my_lu' failed: .*Wrong number"):
        jax.ffi.ffi_call("my_lu", a)(a)


def forever(x):
    return lax.while_loop(lambda x: x > 0, lambda x: jnp.sqrt(x), x)


@pytest.mark.parametrize(("transform", "shape"), [(jax.jit, ()), (jax.pmap, (4,))])
def test_ctrl_c_ends_a_loop(transform, shape):
    function, x = transform(forever), np.ones(shape, np.float32)
    function(0 * x)
    main = threading.main_thread().ident
    threading.Timer(0.2, signal.pthread_kill, (main, signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        function(x)
    assert not function(0 * x).any()


def test_ctrl_c_in_a_callback_is_raised_as_itself():
    def wait(x):
        signal.raise_signal(signal.SIGINT)
        time.sleep(60)

    function = jax.jit(lambda x: jax.pure_callback(wait, x, x))
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            function(X)


@pytest.mark.parametrize("stack", [0, 1 << 19])
def test_threads_call_at_once(stack):
    step = jax.jit(lambda x, y: x + y, donate_argnums=0)
    step(jnp.zeros(1000), shared := jnp.ones(1000))

    def count(start):
        x = jnp.asarray(np.full(1000, start, np.float32))
        for _ in range(100):
            x = step(x, shared)
        return np.asarray(x)

    before = threading.stack_size(stack)
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal([*pool.map(count, range(4))], np.full((1000, 4), range(100, 104)).T)
    threading.stack_size(before)


def test_shardings_are_propagated():
    x = jax.device_put(X, NamedSharding(MESH, P("a", "b")))
    results = jax.jit(lambda x: (x.T * 2, x.sum(1), x.sum(), x.reshape(2, 2, 8)))(x)
    expected = X.T * 2, X.sum(1), X.sum(), X.reshape(2, 2, 8)
    specs = P("b", "a"), P("a"), P(), P("a", None, "b")
    for got, want, spec in zip(results, expected, specs, strict=True):
        assert got.sharding == NamedSharding(MESH, spec)
        for shard in got.addressable_shards:
            assert_array_equal(shard.data, want[shard.index])


def test_a_mesh_may_have_the_devices_in_any_order():
    mesh = jax.sharding.Mesh(np.array(jax.devices())[[2, 0, 3]], ("a",))
    x = jax.device_put(X[:3], NamedSharding(mesh, P("a")))
    assert_array_equal(jax.jit(lambda x: x[::-1], out_shardings=x.sharding)(x), X[2::-1])


def test_a_sum_may_be_left_unreduced():
    with jax.set_mesh(jax.make_mesh((2, 2), ("a", "b"), (AxisType.Explicit,) * 2)):
        x, y = jax.device_put(X, P("a", "b")), jax.device_put(X.T, P("b"))
        terms = jnp.dot(x, y, out_sharding=P("a", unreduced={"b"}))
        assert terms.sharding.spec.unreduced == {"b"}
        parts = np.reshape([np.asarray(s.data) for s in terms.addressable_shards], (2, 2, 2, 4))
        assert_array_equal(parts.sum(1).reshape(4, 4), X @ X.T)
        assert_array_equal(jax.reshard(terms + terms, P()), 2 * X @ X.T)


def test_an_export_with_shardings_is_called():
    x = jax.device_put(X, NamedSharding(MESH, P("a", "b")))
    assert_array_equal(jax.export.export(jax.jit(jnp.negative))(x).call(x), -X)


def test_pmap_and_its_collectives():
    def function(x):
        ring = [(k, (k + 1) % 4) for k in range(4)]
        gathered, exchanged = lax.all_gather(x, "i"), lax.all_to_all(x[:4], "i", 0, 0)
        return lax.psum(x, "i"), lax.pmax(x, "i"), lax.ppermute(x, "i", ring), gathered, exchanged

    expected = [X.sum(0)] * 4, [X[3]] * 4, np.roll(X, 1, 0), [X] * 4, X[:, :4].T
    for got, want in zip(jax.pmap(function, "i")(X), expected, strict=True):
        assert_array_equal(got, want)


def test_a_device_that_fails_ends_the_others(caplog):
    def check(x):
        return x / math.sqrt(x[0] - 8)

    caplog.set_level(logging.CRITICAL)
    function = jax.pmap(lambda x: lax.psum(jax.pure_callback(check, x, x), "i"), "i")
    with pytest.raises(jax.errors.JaxRuntimeError, match="ValueError"):
        function(X)
    assert np.isfinite(function(X + 9)).all()


def test_flax_nnx_trains():
    nnx, optax = pytest.importorskip("flax.nnx"), pytest.importorskip("optax")

    @nnx.jit
    def step(model, optimizer):
        loss, gradient = nnx.value_and_grad(lambda model: jnp.mean(model(X / 32) ** 2))(model)
        optimizer.update(model, gradient)
        return loss

    model = nnx.Linear(8, 2, rngs=nnx.Rngs(0))
    optimizer = nnx.Optimizer(model, optax.adam(0.02), wrt=nnx.Param)
    losses = [step(model, optimizer) for _ in range(100)]
    assert losses[-1] < losses[0] / 20


def test_numpyro_samples_chains_in_parallel():
    numpyro = pytest.importorskip("numpyro")
    from numpyro.infer import MCMC, NUTS

    def model():
        numpyro.sample("x", numpyro.distributions.Normal(3.0, 0.5))

    sampler = MCMC(NUTS(model), num_warmup=200, num_samples=500, num_chains=2, progress_bar=False)
    sampler.run(jax.random.key(0))
    samples = np.asarray(sampler.get_samples(group_by_chain=True)["x"])
    assert sampler.chain_method == "parallel" and (samples[0] != samples[1]).any()
    assert_allclose([samples.mean(), samples.std()], [3, 0.5], atol=0.1)


def test_diffrax_solves():
    diffrax = pytest.importorskip("diffrax")
    term, steps = diffrax.ODETerm(lambda t, y, _: -y), diffrax.PIDController(rtol=1e-5, atol=1e-7)
    solution = diffrax.diffeqsolve(term, diffrax.Tsit5(), 0, 2, 0.1, 1.0, stepsize_controller=steps)
    assert_allclose(solution.ys, [math.exp(-2)], rtol=1e-4)
