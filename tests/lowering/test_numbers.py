"""The rules for numbers that fusion and the skeletons must keep, at sizes that split the work."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import xhlo
from xhlo.dialects import hlo
from xhlo.dialects.types.elements import BY_DTYPE, S64, U8
from xhlo.extend import FusePass, build_module, pipeline, tensor

SPLITS = [((2_000_003,), [0]), ((3, 700_001), [1]), ((700_001, 3), [0]), ((2, 300_001, 3), [1])]


def module_of(function, *arrays):
    return build_module(function, *(tensor(a.shape, BY_DTYPE[a.dtype]) for a in arrays))


@pytest.mark.parametrize(("shape", "axes"), SPLITS)
@pytest.mark.parametrize(("dtype", "bound"), [(np.float32, 1e-4), (ml_dtypes.bfloat16, 2**-8)])
def test_a_long_sum_stays_accurate(shape, axes, dtype, bound):
    x = np.full(shape, 0.1, dtype)
    total = xhlo.compile(module_of(lambda x: x.sum(axes), x))(x)
    exact = x.astype(np.float64).sum(tuple(axes))
    np.testing.assert_allclose(total.astype(np.float64), exact, rtol=bound)


@pytest.mark.parametrize(("shape", "axes"), SPLITS)
def test_a_computed_init_value_counts_once(shape, axes):
    x, start = np.ones(shape, np.int32), np.int32(1000)
    module = module_of(lambda x, a: x.reduce(lambda p, q: p + q, a * a, axes), x, start)
    np.testing.assert_array_equal(xhlo.compile(module)(x, start), x.sum(tuple(axes)) + 10**6)


def test_no_result_depends_on_the_number_of_threads(monkeypatch):
    x = np.random.default_rng(0).standard_normal((1500, 700), np.float32)
    module = module_of(lambda x: (x.sum([0]), x.sum([1]), x.sum([0, 1]), x.swap() @ x), x)
    results = set()
    for threads in ("1", "2", "7"):
        monkeypatch.setenv("XHLO_NUM_THREADS", threads)
        results.add(b"".join(result.tobytes() for result in xhlo.compile(module)(x)))
    assert len(results) == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_fusion_changes_no_value(dtype):
    def formula(a, b):
        return a * b + a, (a + b) - b, a / (b * b), (a * a).apply(hlo.SqrtOp), a * 0, a + 0, a - a

    rng = np.random.default_rng(0)
    with np.errstate(over="ignore"):
        a, b = (rng.standard_normal((2, 999)) * 10.0 ** rng.integers(-25, 25, 999)).astype(dtype)
    a[:3] = -0.0, np.inf, np.nan
    module = module_of(formula, a, b)
    apart = [FusePass(merge=False) if isinstance(step, FusePass) else step for step in pipeline()]
    expected = xhlo.compile(module, "interpreter")(a, b)
    for results in (xhlo.compile(module)(a, b), xhlo.compile(module, passes=apart)(a, b)):
        for got, want in zip(results, expected, strict=True):
            is_number = want == want
            assert (got == got).tolist() == is_number.tolist()
            assert got[is_number].tobytes() == want[is_number].tobytes()


@pytest.mark.parametrize("axis", [0, 1])
def test_argmax_keeps_the_first_nan_and_the_first_of_equals(axis):
    x = np.random.default_rng(0).integers(0, 9, (70, 301)).astype(np.float32)
    x[::3, 100::67] = np.nan
    x[5] = np.arange(301)
    np.testing.assert_array_equal(xhlo.jit(lambda x: jnp.argmax(x, axis))(x), x.argmax(axis))


def test_indices_beyond_32_bits_do_not_wrap():
    def last(first):
        places = first.builder.iota(2**31 + 100, S64) + first
        return places.reverse(0)[:3], places.reshape(2, 2**30 + 50)[1, -2:]

    ends, corner = xhlo.compile(build_module(last, tensor((), S64)))(np.int64(0))
    assert ends.tolist() == [2**31 + 99, 2**31 + 98, 2**31 + 97]
    assert corner.tolist() == [2**31 + 98, 2**31 + 99]


def test_a_sum_runs_over_more_than_2_to_the_31_elements():
    def count(one):
        return one.broadcast((2**31 + 77,)).sum([0])

    assert xhlo.compile(build_module(count, tensor((), U8)))(np.uint8(1)) == 77


def layer_norm(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5)


@pytest.mark.parametrize("function", [jax.nn.softmax, jax.nn.log_softmax, layer_norm])
@pytest.mark.parametrize("shape", [(300, 1001), (7, 33, 130), (5000, 10)])
def test_a_normalisation_is_one_kernel(function, shape):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    module = xhlo.parse(jax.jit(function).lower(x).as_text("hlo"))
    np.testing.assert_allclose(xhlo.compile(module)(x), function(x), rtol=1e-4, atol=1e-6)
    for step in pipeline():
        step.apply(None, module)
    assert [op.name for op in module.walk()].count("loop.launch") == 1


def test_tiny_values_that_mix_their_elements_stay_out_of_row_fusions():
    def function(x):
        waves = (x * x + 1).apply(hlo.SqrtOp)
        totals = waves.sum([1]).apply(hlo.FloorOp)
        return waves, totals, totals.reverse(0) + totals

    x = np.arange(7 * 9, dtype=np.float64).reshape(7, 9)
    module = module_of(function, x)
    results = (xhlo.compile(module, platform)(x) for platform in ("cpu", "interpreter"))
    for got, want in zip(*results, strict=True):
        np.testing.assert_array_equal(got, want)
