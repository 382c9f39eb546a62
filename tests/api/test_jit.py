import gc
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src import hijax

import xhlo
from xhlo.driver import compiler
from xhlo.jax_bridge.printing import text_of
from xhlo.jax_bridge.program import PROGRAMS

X = jnp.linspace(-1, 1, 12).reshape(3, 4)


def assert_same(ours, theirs, tolerance=1e-5):
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for got, want in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert jax.typeof(got) == jax.typeof(want)
        assert isinstance(got, jax.Array) == isinstance(want, jax.Array)
        if want.dtype != jax.dtypes.float0:
            np.testing.assert_allclose(got, want, tolerance, tolerance)


def check(function, *args, **kwargs):
    assert_same(xhlo.jit(function)(*args, **kwargs), jax.jit(function)(*args, **kwargs))


@pytest.fixture
def compilations(monkeypatch):
    compile, seen = xhlo.compile, []

    def counting(text, **options):
        seen.append(text)
        return compile(text, **options)

    monkeypatch.setattr(compiler, "compile", counting)
    return seen


def test_pytrees_keywords_constants_and_weak_types():
    table = np.arange(4.0)

    def function(tree, unused, *, scale, nothing):
        return {"sum": tree["b"][0] + tree["a"] * table, "rest": (scale * 2, None, [])}

    check(function, {"b": [X], "a": np.ones(4)}, 1, scale=0.5, nothing=None)
    check(lambda: ())


def test_each_signature_is_compiled_once(compilations):
    @xhlo.jit(static_argnames="power")
    def function(x, power, y=1):
        return x**power + y if power else x

    for _ in range(2):
        assert_same(function(X, 2), X**2 + 1)
        assert_same(function(X + 1, power=3, y=X), (X + 1) ** 3 + X)
        assert_same(function(X[0], 0), X[0])
        gc.collect()
    assert len(compilations) == 3
    assert function(np.arange(4), 2).dtype == np.int32
    assert function(np.arange(4), 2.0).dtype == np.float32
    with pytest.raises(ValueError, match="Non-hashable static"):
        function(X, [2])


def test_jaxs_configuration_is_part_of_the_signature():
    function = xhlo.jit(lambda: jnp.ones(1))
    assert function().dtype == np.float32
    with jax.enable_x64():
        assert function().dtype == np.float64


def test_wide_elements_stay_wide_outside_x64_mode():
    with jax.enable_x64():
        wide = jnp.array([1 / 3]), jnp.array([2**40 + 1])
    assert [x.item() for x in xhlo.jit(lambda x: x)(wide)] == [1 / 3, 2**40 + 1]


def test_a_box_of_hijax_is_updated():
    if not hasattr(hijax, "Box"):
        pytest.skip("this JAX has no boxes")
    box = hijax.Box(1.0)
    xhlo.jit(lambda: box.set(box.get() + 1))()
    assert box.get() == 2


def test_programs_are_freed_with_their_function():
    function = xhlo.jit(lambda x: x + 1)
    before = set(PROGRAMS)
    function(X)
    (fingerprint,) = set(PROGRAMS) - before
    del function
    gc.collect()
    jnp.array(X)  # jaxlib lets go of Python's objects at its next call.
    assert fingerprint not in PROGRAMS


def test_a_method_with_a_static_self():
    class Scaler:
        factor = 3

        @xhlo.jit(static_argnums=0)
        def scale(self, x):
            return x * self.factor

    assert_same(Scaler().scale(X), X * 3)


def test_keys_go_in_and_come_out():
    def function(key):
        key, other = jax.random.split(key)
        return key, jax.random.uniform(other, (5,))

    (ours, drawn), (theirs, expected) = (
        jit(function)(jax.random.key(7)) for jit in (xhlo.jit, jax.jit)
    )
    assert ours == theirs
    np.testing.assert_array_equal(drawn, expected)


def test_grad_and_vmap_inside():
    check(
        jax.vmap(jax.grad(lambda x, n: jnp.tanh(x).sum() * n, (0, 1), allow_int=True)),
        X,
        jnp.arange(3),
    )


def test_a_transformation_outside_traces_through(compilations):
    assert_same(jax.grad(xhlo.jit(jnp.sin))(1.0), jax.grad(jax.jit(jnp.sin))(1.0))
    assert jax.grad(lambda x: xhlo.jit(lambda y: x * y)(3.0))(1.0) == 3
    assert not compilations


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16, jnp.float8_e4m3fn])
def test_a_dlpack_array_passes_in(dtype):
    x = X.astype(dtype)
    foreign = SimpleNamespace(__dlpack__=x.__dlpack__)
    total = xhlo.jit(lambda x, y: (x + y["y"]).astype(float))(foreign, y={"y": foreign})
    assert_same(total, (x + x).astype(float))


def test_a_dlpack_array_that_cannot_be_read_is_named():
    foreign = SimpleNamespace(__dlpack__=np.zeros(3, ">f4").__dlpack__)
    with pytest.raises(xhlo.ArgumentError, match=r"kwargs\['x'\] cannot be read by DLPack"):
        xhlo.jit(lambda x: x)(x=foreign)


def test_tokens_go_in_and_come_out():
    token, x = xhlo.jit(lambda token, x: (jax.lax.after_all(token), -x))(jax.lax.create_token(), X)
    assert jax.typeof(token) == jax.typeof(jax.lax.create_token())
    assert_same(x, -X)


def test_static_arguments_are_counted_from_the_end_too():
    repeat = xhlo.jit(lambda x, count: jnp.tile(x, count), static_argnums=-1)
    assert [repeat(X[0], count).size for count in (1, 2)] == [4, 8]


def test_a_donated_array_is_updated_in_place_unless_someone_can_see_it():
    bump = xhlo.jit(lambda x, k: x.at[k].add(1), donate_argnums=0)
    mine = np.zeros(100, np.float32)
    first = bump(mine, 0)
    address = first.unsafe_buffer_pointer()
    second = bump(first, 0)
    assert first.is_deleted()
    assert second.unsafe_buffer_pointer() == address
    seen = np.asarray(second)
    assert (bump(second, 0)[0], seen[0], mine[0]) == (3, 2, 0)


def test_an_array_that_is_donated_and_passed_again_is_read_as_it_was():
    mirror = xhlo.jit(lambda x, y: x + y[::-1], donate_argnums=0)
    x = mirror(jnp.arange(1000), np.zeros(1000, np.int32))
    assert (mirror(x, x) == 999).all()


def test_references_are_updated():
    total, count, before = jax.new_ref(X), jax.new_ref(jnp.int32(0)), np.array(X)

    @xhlo.jit
    def add(x, total):
        total[...] += x
        count[...] += 1
        return count[...] * 10

    assert add(1.0, total) == 10
    seen = total[...]
    assert add(2.0, total) == 20
    assert_same((total[...], count[...], seen), (X + 3, jnp.int32(2), X + 1))
    jax.jit(lambda: count.addupdate(5))()
    assert add(0.0, total) == 80
    np.testing.assert_array_equal(X, before)


def test_a_reference_keeps_its_memory():
    reference = jax.new_ref(jnp.zeros(1000))
    bump = xhlo.jit(lambda: reference.addupdate(1.0, 3))
    bump()
    address = reference.unsafe_buffer_pointer()
    bump()
    assert (reference.unsafe_buffer_pointer(), reference[3]) == (address, 2)


def test_one_reference_cannot_be_two_arguments():
    @xhlo.jit
    def bump(a, b):
        a[...] += 1
        b[...] += 1

    reference = jax.new_ref(X)
    bump(reference, jax.new_ref(X))
    with pytest.raises(xhlo.ArgumentError, match="one reference twice"):
        bump(reference, reference)


def test_callbacks_run_in_order(capsys):
    def function(x):
        def step(k, total):
            jax.debug.print("step {}", k, ordered=True)
            return jax.pure_callback(lambda y: np.asarray(y) * 2, total, total)

        return jax.lax.fori_loop(0, 3, step, x)

    assert_same(xhlo.jit(function)(X), X * 8)
    assert capsys.readouterr().out == "step 0\nstep 1\nstep 2\n"


def test_an_exception_in_a_callback_reaches_the_caller():
    def fail(x):
        raise LookupError("from the callback")

    with pytest.raises(LookupError, match="from the callback"):
        xhlo.jit(lambda x: jax.pure_callback(fail, x, x))(X)


def test_linear_algebra():
    a = np.random.default_rng(0).normal(size=(6, 6)).astype(np.float32)

    def function(a, b):
        values, vectors = jnp.linalg.eigh(a + a.T)
        return jnp.linalg.solve(a + 4 * jnp.eye(6), b), values, jnp.abs(vectors)

    check(function, a, a[0])


def test_a_flax_model_trains_with_optax():
    nn, optax = pytest.importorskip("flax.linen"), pytest.importorskip("optax")

    class Model(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = nn.max_pool(nn.relu(nn.Conv(4, (3, 3))(x)), (2, 2), (2, 2))
            x = nn.Dropout(0.1, deterministic=False)(nn.LayerNorm()(x))
            return nn.Dense(3)(x.reshape(len(x), -1))

    model, optimizer, key = Model(), optax.adamw(1e-2), jax.random.key(0)
    images = np.random.default_rng(0).normal(size=(4, 6, 6, 1)).astype(np.float32)

    def step(weights, state, labels):
        def loss(weights):
            logits = model.apply(weights, images, rngs=key)
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

        value, gradient = jax.value_and_grad(loss)(weights)
        updates, state = optimizer.update(gradient, state, weights)
        return optax.apply_updates(weights, updates), state, value

    def train(step, weights):
        state = optimizer.init(weights)
        for _ in range(3):
            weights, state, loss = step(weights, state, np.array([0, 1, 2, 1]))
        return weights, state, loss

    weights = jax.jit(model.init)(key, images)
    assert_same(train(xhlo.jit(step), weights), train(jax.jit(step), weights), 1e-4)


def test_diffrax_solves_with_adaptive_steps():
    diffrax = pytest.importorskip("diffrax")

    def solve(start):
        term = diffrax.ODETerm(lambda t, y, _: jnp.array([y[1], -jnp.sin(y[0]) - 0.1 * y[1]]))
        controller = diffrax.PIDController(rtol=1e-4, atol=1e-6)
        saved = diffrax.SaveAt(ts=jnp.linspace(0, 5, 6))
        return diffrax.diffeqsolve(
            term, diffrax.Tsit5(), 0, 5, 0.1, start, stepsize_controller=controller, saveat=saved
        ).ys

    ours, start = xhlo.jit(solve), jnp.array([1.0, 0.0])
    assert_same(ours(start), jax.jit(solve)(start), 1e-3)
    with pytest.raises(Exception, match="maximum number of solver steps"):
        ours(start * jnp.nan)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64", "bool", "uint8", "int4"])
def test_large_constants_reach_the_compiler_as_data(dtype):
    """Each function has the same text but for the names of its constants, and is cached by it."""
    rng = np.random.default_rng(0)
    for _ in range(2):
        a, b, c = (rng.integers(0, 2, 200_000).astype(jnp.dtype(dtype)) for _ in range(3))

        def choose(k, a=a, b=b, c=c):
            return jax.lax.cond(k > 0, jax.jit(lambda: jnp.asarray(a)), lambda: jnp.asarray(b)), c

        jitted = xhlo.jit(choose)
        for k, expected in (1, (a, c)), (0, (b, c)):
            assert [np.asarray(x).tobytes() for x in jitted(k)] == [x.tobytes() for x in expected]
    assert len(text_of(jax.jit(choose).lower(0).compiler_ir())[0]) < 10_000


def test_a_large_constant_outlives_the_module_that_jax_made():
    weights = np.arange(300_000, dtype=np.float32)
    compiled = xhlo.jit(lambda x: x + weights, cache=False).lower(np.float32(1)).compile()
    program = PROGRAMS[compiled.runtime_executable().fingerprint]
    del compiled
    jax.clear_caches()
    gc.collect()
    hoisted = [weights] * (len(program.function.signature.parameters) - 1)  # By a later JAX.
    np.testing.assert_array_equal(program.function(*hoisted, np.float32(2)), weights + 2)
