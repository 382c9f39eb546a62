"""Modules with symbolic shapes: what JAX exports, at several sizes, and what people write."""

import threading
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax
from numpy.testing import assert_allclose, assert_array_equal
from samples import printed

import xhlo
from xhlo.driver import symbolic, units

f32 = np.float32
PLATFORMS = "cpu", "cuda-sim", "interpreter"


def exported(function, *shapes, constraints=(), **options):
    scope = export.SymbolicScope(constraints)
    specs = [
        jax.ShapeDtypeStruct(export.symbolic_shape(x, scope=scope), f32)
        if isinstance(x, str)
        else x
        for x in shapes
    ]
    return export.export(jax.jit(function), **options)(*specs)


def drawn(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(f32)


def assert_close(ours, theirs):
    for x, y in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert_allclose(np.asarray(x), y, rtol=1e-4, atol=1e-4, strict=True)


def scanned(x):
    return lax.scan(lambda total, row: (total + row, total * x.shape[0]), jnp.zeros(4), x)


def windows(x):
    return lax.reduce_window(x, 0.0, lax.add, (x.shape[0] - 1, 1), (1, 1), "SAME")


FUNCTIONS = {
    "reshape": lambda x: jnp.concatenate([x, x[1:]]).reshape(2, -1) / x.shape[0],
    "slices": lambda x: (x[::2], x[::-1], x[-1], x[: x.shape[0] // 2], jnp.roll(x, 1, 0)),
    "a start that is data": lambda x: lax.dynamic_slice_in_dim(x, x.argmax() % 2, x.shape[0] - 1),
    "pad": lambda x: jnp.pad(x, ((x.shape[0], 1), (0, 0)), constant_values=2),
    "gather": lambda x: x.T[jnp.array([3, 0])].at[:, 1].add(1),
    "attention": lambda x: jax.nn.softmax(jnp.tril(x @ x.T)) @ x,
    "gradient": jax.grad(lambda x: (jnp.tanh(x - x.mean(0)) ** 2).sum()),
    "convolution": lambda x: lax.conv(x.T[None], np.ones((2, 4, 3), f32), (2,), "SAME"),
    "scan": scanned,
    "cond": lambda x: lax.cond(x[0, 0] > 0, lambda: x * 2, lambda: jnp.ones_like(x)),
    "windows": lambda x: (windows(x), x.cumsum(0)),
    "orders": lambda x: (lax.top_k(x.T, x.shape[0] - 1), lax.top_k(x, 2), x.argsort(0)),
    "approximate": lambda x: lax.approx_max_k(x.T, x.shape[0] - 1),
    "random": lambda x: jax.random.normal(jax.random.key(1), x.shape),
    "bits": lambda x: lax.bitcast_convert_type(lax.bitcast_convert_type(x, jnp.uint8), jnp.int32),
    "special": lambda x: (jax.scipy.special.erf(x), jnp.arcsinh(x), jnp.fft.rfft(x)),
    "linear algebra": lambda x: jnp.linalg.solve(x @ x.T + jnp.eye(x.shape[0]), x),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_export_prints_parses_back_and_gives_the_values_of_jax(name):
    program = exported(FUNCTIONS[name], "b, 4", constraints=["b >= 3"])
    text = printed(xhlo.parse(program.mlir_module_serialized))
    assert "?" in text and printed(xhlo.parse(text)) == text
    run = xhlo.compile(text, "interpreter")
    for x in drawn(3, 4), drawn(6, 4):
        assert_close(run(x), jax.jit(FUNCTIONS[name])(x))


def test_random_bits_of_a_symbolic_shape():
    state = np.arange(4, dtype=np.uint32)

    def bits(x, state):
        return lax.rng_bit_generator(state, x.shape, algorithm=lax.RandomAlgorithm.RNG_PHILOX)

    run = xhlo.compile(exported(bits, "b", state).mlir_module(), "interpreter")
    assert_close(run(drawn(5), state), bits(drawn(5), state))


@pytest.fixture(scope="module")
def layer():
    return exported(lambda w, x: jax.nn.softmax(x @ w) * x.shape[0], "k, 8", "b, k")


@pytest.mark.parametrize("platform", PLATFORMS)
def test_bind_keeps_its_arrays_for_every_size(layer, platform):
    run, w = xhlo.compile(layer.mlir_module(), platform), drawn(5, 8)
    serve = run.bind({0: (given := w.copy())})
    given[:] = 0
    assert str(serve.signature) == "(f32[?,?]) -> f32[?,8]"
    for x in drawn(1, 5), drawn(7, 5):
        assert_close([serve(x), run(w, x)], [layer.call(w, x)] * 2)
    assert_close(serve.bind({0: x})(), layer.call(w, x))


def test_a_shape_assertion_has_the_message_of_jax(layer):
    run = xhlo.compile(layer.mlir_module(), "interpreter")
    with pytest.raises(xhlo.ArgumentError, match=r"Found inconsistency.*\(= 3\).*'k' \(= 5\)"):
        run(drawn(5, 8), drawn(2, 3))
    with pytest.raises(xhlo.ArgumentError, match="Expected value >= 1 for dimension variable 'b'"):
        run(drawn(5, 8), drawn(0, 5))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([drawn(5, 8)], "takes 2 arguments"),
        ([drawn(5, 9), drawn(2, 5)], r"parameter 0 must be f32\[\?,8\], but got f32\[5,9\]"),
        ([drawn(5, 8), drawn(5)], r"parameter 1 must be f32\[\?,\?\], but got f32\[5\]"),
        ([drawn(5, 8), np.ones((2, 5))], r"parameter 1 must be f32.*, but got f64\[2,5\]"),
        ([drawn(5, 8), None], "parameter 1 must be"),
        ([drawn(5, 8), [[1], []]], "parameter 1 must be"),
    ],
)
def test_wrong_arguments(layer, arguments, message):
    with pytest.raises(xhlo.ArgumentError, match=message):
        xhlo.compile(layer.mlir_module(), "interpreter")(*arguments)


def test_the_code_of_the_last_sizes_is_kept(layer, monkeypatch):
    monkeypatch.setattr(symbolic, "MOST_KEPT", 2)
    run = xhlo.compile(layer.mlir_module(), "interpreter")
    one, two, again, _, still, anew = (
        run.specialize(drawn(5, 8), drawn(b, 5)) for b in (1, 2, 1, 3, 1, 2)
    )
    assert one is again is still and two is not anew
    assert str(anew.signature) == "(f32[5,8], f32[2,5]) -> f32[2,8]"


def test_threads_may_bring_new_sizes_at_once(layer, monkeypatch):
    monkeypatch.setattr(symbolic, "MOST_KEPT", 2)
    run, w, sums = xhlo.compile(layer.mlir_module(), "interpreter"), drawn(5, 8), {}

    def work(k):
        sums[k] = [round(float(run(w, drawn(b, 5)).sum())) for b in (1, 2, 3, 1, 2, 3)]

    threads = [threading.Thread(target=work, args=[k]) for k in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert list(sums.values()) == [[1, 4, 9, 1, 4, 9]] * 4


def by_platform(x):
    return lax.platform_dependent(x, cpu=jnp.sin, cuda=jnp.cos, default=jnp.linalg.cholesky)


@pytest.mark.parametrize("shape", ["b, b", "2, 2"])
def test_the_platform_index(shape):
    program, x = exported(by_platform, shape, platforms=["tpu", "cuda", "cpu"]), drawn(2, 2)
    for platform, function in zip(PLATFORMS, (np.sin, np.cos, np.sin), strict=True):
        assert_close(xhlo.compile(program.serialize(), platform)(x), function(x))
    run = xhlo.compile(program.mlir_module(), "interpreter")
    assert_close([run(2, x), run(1, x)], [np.sin(x), np.cos(x)])


def test_a_donated_argument_is_reused_only_where_the_shapes_agree():
    run = xhlo.compile("""
        func.func @main(%x: tensor<?xf32> {tf.aliasing_output = 0}, %y: tensor<?xf32>)
            -> tensor<?xf32> {
          %z = stablehlo.negate %y : tensor<?xf32>
          return %z : tensor<?xf32>
        }""")
    x = drawn(3)
    assert np.shares_memory(run(x, drawn(3)), x)
    assert_array_equal(run(x, drawn(4)), -drawn(4))


COUNTING = """
    func.func @main(%n: tensor<i64>, %step: tensor<i64>) -> tensor<?xi64> {
      %twice = call @twice(%n) : (tensor<i64>) -> tensor<i64>
      %shape = stablehlo.reshape %twice : (tensor<i64>) -> tensor<1xi64>
      %x = stablehlo.dynamic_iota %shape, dim = 0 : (tensor<1xi64>) -> tensor<?xi64>
      %y = chlo.broadcast_multiply %x, %step : (tensor<?xi64>, tensor<i64>) -> tensor<?xi64>
      return %y : tensor<?xi64>
    }
    func.func private @twice(%n: tensor<i64>) -> tensor<i64> {
      %twice = stablehlo.add %n, %n : tensor<i64>
      return %twice : tensor<i64>
    }"""


@pytest.mark.parametrize("platform", PLATFORMS)
def test_only_a_scalar_that_decides_a_size_is_compiled_in(platform):
    run = xhlo.compile(COUNTING, platform)
    assert_array_equal(run(2, 3), [0, 3, 6, 9])
    assert_array_equal(run(1, 3), [0, 3])
    assert run(0, 3).shape == (0,)
    assert run.specialize(2, 5) is run.specialize(np.int64(2), 3)
    assert_array_equal(run.bind({0: 1})(7), [0, 7])
    assert_array_equal(run.bind({1: 7})(1), [0, 7])
    with pytest.raises(xhlo.ArgumentError, match="sizes must not be negative"):
        run(-1, 3)
    with pytest.raises(xhlo.UnsupportedError, match="size in bytes"):
        run(1 << 60, 3)


def test_a_function_is_copied_for_each_size_that_it_is_called_with():
    count = jax.jit(lambda x: jnp.arange(x.shape[0]).sum() + x.sum())
    program = exported(lambda x: [count(y) for y in (x, x[1:], x + 1)], "b", constraints=["b >= 2"])
    assert_close(xhlo.compile(program.mlir_module())(drawn(4)), program.call(drawn(4)))


def test_a_kernel_that_does_not_change_is_not_compiled_again(monkeypatch):
    program = exported(lambda w, x: (jnp.tanh(w @ w) * 1.25, x * 1.25), "9, 9", "b")
    run, lowered = xhlo.compile(program.mlir_module(), cache=False), []
    run(drawn(9, 9), drawn(1001))
    original = units.translate_kernels

    def spy(module, *rest):
        lowered.append(str(module))
        return original(module, *rest)

    monkeypatch.setattr(units, "translate_kernels", spy)
    run(drawn(9, 9), drawn(1002))
    assert len(lowered) == 1 and "1002" in lowered[0]


def test_the_dialects_that_compute_sizes():
    text = """
    func.func @main(%x: tensor<?x?xf32>, %y: tensor<?xf32>) -> (tensor<?xf32>, tensor<3xi32>) {
      %a = shape.shape_of %x : tensor<?x?xf32> -> tensor<2xindex>
      %b = shape.shape_of %y : tensor<?xf32> -> tensor<1xindex>
      %fit = shape.cstr_broadcastable %a, %b : tensor<2xindex>, tensor<1xindex>
      %one = arith.constant 1 : index
      %rows = tensor.dim %x, %one : tensor<?x?xf32>
      %is_wide = arith.cmpi sge, %rows, %one : index
      %wide = shape.cstr_require %is_wide, "x needs a column"
      %all = shape.assuming_all %fit, %wide
      %z:2 = shape.assuming %all -> (tensor<?x?xf32>, tensor<?xindex>) {
        %c = shape.broadcast %a, %b : tensor<2xindex>, tensor<1xindex> -> tensor<?xindex>
        %sum = chlo.broadcast_add %x, %y : (tensor<?x?xf32>, tensor<?xf32>) -> tensor<?x?xf32>
        shape.assuming_yield %sum, %c : tensor<?x?xf32>, tensor<?xindex>
      }
      %count = shape.num_elements %z#1 : tensor<?xindex> -> index
      %flat = tensor.from_elements %count : tensor<1xindex>
      %r = stablehlo.dynamic_reshape %z#0, %flat
        : (tensor<?x?xf32>, tensor<1xindex>) -> tensor<?xf32>
      %fixed = shape.const_shape [6, 4] : tensor<2xindex>
      %four = tensor.extract %fixed[%one] : tensor<2xindex>
      %area = arith.muli %four, %rows : index
      %whole = shape.shape_of %x : tensor<?x?xf32> -> !shape.shape
      %rank = shape.rank %whole : !shape.shape -> !shape.size
      %index = shape.size_to_index %rank : !shape.size
      %list = tensor.from_elements %area, %count, %index : tensor<3xindex>
      %narrow = arith.index_cast %list : tensor<3xindex> to tensor<3xi32>
      return %r, %narrow : tensor<?xf32>, tensor<3xi32>
    }"""
    run = xhlo.compile(printed(xhlo.parse(text)), "interpreter")
    x, y = drawn(2, 1), drawn(3)
    assert_close(run(x, y), ((x + y).ravel(), np.int32([4, 6, 2])))
    with pytest.raises(xhlo.ArgumentError, match=r"\[2, 2\] and \[3\] do not broadcast"):
        run(drawn(2, 2), y)
    with pytest.raises(xhlo.ArgumentError, match="x needs a column"):
        run(drawn(2, 0), drawn(1))


def test_sizes_that_tensorflow_would_compute():
    run = xhlo.compile(
        """func.func @main(%x: tensor<?xf32>, %shape: tensor<2xi32>) -> tensor<?xf32> {
          %one = stablehlo.constant dense<1> : tensor<i32>
          %all = stablehlo.reduce(%shape init: %one) applies stablehlo.multiply
            across dimensions = [0] : (tensor<2xi32>, tensor<i32>) -> tensor<i32>
          %real = stablehlo.convert %all : (tensor<i32>) -> tensor<f32>
          %part = stablehlo.constant dense<0.5> : tensor<f32>
          %half = stablehlo.multiply %real, %part : tensor<f32>
          %size = stablehlo.convert %half : (tensor<f32>) -> tensor<i32>
          %sizes = stablehlo.broadcast_in_dim %size, dims = [] : (tensor<i32>) -> tensor<2xi32>
          %limit = stablehlo.dynamic_slice %sizes, %one, sizes = [1]
            : (tensor<2xi32>, tensor<i32>) -> tensor<1xi32>
          %ones = stablehlo.constant dense<1> : tensor<1xi32>
          %y = stablehlo.real_dynamic_slice %x, %ones, %limit, %ones
            : (tensor<?xf32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<?xf32>
          return %y : tensor<?xf32>
        }""",
        "interpreter",
    )
    assert_array_equal(run(drawn(9), np.int32([3, 3])), drawn(9)[1:4])


def test_a_size_that_depends_on_data_is_refused():
    run = xhlo.compile("""
        func.func @main(%x: tensor<1xf32>) -> tensor<?xf32> {
          %y = stablehlo.exponential %x : tensor<1xf32>
          %n = stablehlo.convert %y : (tensor<1xf32>) -> tensor<1xi32>
          %z = stablehlo.dynamic_iota %n, dim = 0 : (tensor<1xi32>) -> tensor<?xf32>
          return %z : tensor<?xf32>
        }""")
    with pytest.raises(xhlo.UnsupportedError, match=r"(?s):5:11: .*depend on the data.*%z ="):
        run(drawn(1))


def test_tuples_and_quantised_types_may_have_open_sizes():
    quantised = "tensor<?x2x!quant.uniform<i8:f32:1, {0.5:1, 0.25}>>"
    text = f"""
        func.func @main(%t: tuple<tensor<?x2xf32>, tensor<f32>>) -> tensor<?x2xf32> {{
          %x = stablehlo.get_tuple_element %t[0]
            : (tuple<tensor<?x2xf32>, tensor<f32>>) -> tensor<?x2xf32>
          %q = stablehlo.uniform_quantize %x : (tensor<?x2xf32>) -> {quantised}
          %y = stablehlo.uniform_dequantize %q : ({quantised}) -> tensor<?x2xf32>
          return %y : tensor<?x2xf32>
        }}"""
    run = xhlo.compile(printed(xhlo.parse(text)), "interpreter")
    assert_array_equal(run((f32([[1.1, 1.2], [99, 99]]), 0.0)), [[1, 1.25], [63, 31.75]])
    assert_array_equal(run.bind({0: (f32([[1.1, 1.2]]), 0.0)})(), [[1, 1.25]])


def test_shapes_that_do_not_fit_together_name_their_op():
    run = xhlo.compile("""func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
          %z = stablehlo.add %x, %y : tensor<?xf32>
          return %z : tensor<?xf32>
        }""")
    with pytest.raises(xhlo.ArgumentError, match=r":2:11: error: %z: .*f32\[2\] and f32\[3\]"):
        run(drawn(2), drawn(3))


def test_a_size_may_pass_through_a_loop_that_does_not_change_it():
    run = xhlo.compile("""
        func.func @main(%x: tensor<?xf32>, %n: tensor<i32>) -> tensor<?xf32> {
          %shape = shape.shape_of %x : tensor<?xf32> -> tensor<1xindex>
          %one = stablehlo.constant dense<1> : tensor<i32>
          %r:3 = stablehlo.while(%i = %one, %s = %shape, %y = %x)
            : tensor<i32>, tensor<1xindex>, tensor<?xf32>
          cond {
            %more = stablehlo.compare LE, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
            stablehlo.return %more : tensor<i1>
          } do {
            %step = stablehlo.dynamic_iota %s, dim = 0 : (tensor<1xindex>) -> tensor<?xf32>
            %sum = stablehlo.add %y, %step : tensor<?xf32>
            %next = stablehlo.add %i, %one : tensor<i32>
            stablehlo.return %next, %s, %sum : tensor<i32>, tensor<1xindex>, tensor<?xf32>
          }
          return %r#2 : tensor<?xf32>
        }""")
    assert_array_equal(run(f32([1, 1, 1]), 4), [1, 5, 9])


def test_sizes_share_the_arrays_that_bind_prepares():
    program = exported(lambda w, x: x + w.cumsum(0), "9", "b, 9")
    serve = xhlo.compile(program.mlir_module()).bind({0: drawn(9)})
    (one,), (other,) = (serve.specialize(drawn(b, 9)).binder.prepared for b in (2, 3))
    assert one is other


def test_old_sizes_go_when_their_weights_fill_the_memory(monkeypatch):
    monkeypatch.setattr(symbolic, "memory_bytes", lambda: 4 * 3500)
    program = exported(lambda w, x: (w * x.shape[0]).cumsum() + x.sum(), "250", "b")
    serve = xhlo.compile(program.mlir_module()).bind({0: drawn(250)})
    first, second = (weakref.ref(serve.specialize(drawn(b))) for b in (2, 3))
    serve(drawn(4)), serve(drawn(5))
    assert first() is None and second() is not None


def test_the_pass_among_the_passes_of_compile_gives_a_static_function():
    run = xhlo.compile(COUNTING, "interpreter", passes='hlo-refine-shapes{shapes="0=2"}')
    assert str(run.signature) == "(s64[], s64[]) -> s64[4]"
    assert_array_equal(run(2, 3), [0, 3, 6, 9])


def test_a_start_stays_data_though_it_is_built_twice():
    run = xhlo.compile("""
        func.func @main(%x: tensor<?xf32>, %i: tensor<i32>, %n: tensor<1xi32>) -> tensor<?xf32> {
          %start = stablehlo.reshape %i : (tensor<i32>) -> tensor<1xi32>
          %again = stablehlo.reshape %i : (tensor<i32>) -> tensor<1xi32>
          %limit = stablehlo.add %n, %again : tensor<1xi32>
          %one = stablehlo.constant dense<1> : tensor<1xi32>
          %y = stablehlo.real_dynamic_slice %x, %start, %limit, %one
            : (tensor<?xf32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) -> tensor<?xf32>
          return %y : tensor<?xf32>
        }""")
    x, n = drawn(6), np.int32([2])
    assert_array_equal([run(x, 1, n), run(x, 9, n)], [x[1:3], x[4:]])
    assert run.specialize(x, 1, n) is run.specialize(x, 2, n)


def test_a_composite_that_is_its_own_decomposition():
    run = xhlo.compile("""func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
          %y = stablehlo.composite "a.b" %x {decomposition = @main}
            : (tensor<?xf32>) -> tensor<?xf32>
          return %y : tensor<?xf32>
        }""")
    with pytest.raises(xhlo.Error, match="recursion: main calls main"):
        run(drawn(2))


@pytest.mark.parametrize("platform", ["interpreter", "cpu"])
def test_sizes_do_not_repeat_each_others_random_numbers(platform):
    text = """
    func.func @main(%x: tensor<?xf32>, %a: tensor<f32>, %b: tensor<f32>) -> tensor<2xf32> {
      %s = stablehlo.constant dense<2> : tensor<1xi64>
      %r = stablehlo.rng %a, %b, %s, distribution = UNIFORM
        : (tensor<f32>, tensor<f32>, tensor<1xi64>) -> tensor<2xf32>
      return %r : tensor<2xf32> }"""

    def draws(run):
        return [tuple(run(np.ones(n, np.float32), 0.0, 1.0)) for n in (1, 2, 1, 3)]

    first = draws(run := xhlo.compile(text, platform, seed=2**64 - 1))
    assert len(set(first)) == 4 and first == draws(xhlo.compile(text, platform, seed=2**64 - 1))
    with pytest.raises(xhlo.ArgumentError, match="specialize"):
        run.outfeed.get()
