"""Products keep their range however they are regrouped, and narrow sums do not stall."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal
from nvptx.checks import PLATFORMS, text_of

import xhlo

everywhere = pytest.mark.parametrize("platform", ["interpreter", "cpu", *PLATFORMS])
BF16 = jnp.bfloat16


def run(platform, program, *arguments):
    return xhlo.compile(text_of(program, arguments), platform)(*arguments)


def swinging(shape, axis, dtype):
    """Factors, and their exact running products, which swing between huge and tiny."""
    rng, reach = np.random.default_rng(shape), jnp.finfo(dtype).maxexp // 2 - 1
    swing = np.expand_dims(np.arange(shape[axis]) % 2 * 2 - 1, tuple(range(1, len(shape) - axis)))
    units = [1, -1, 1j, -1j] if np.dtype(dtype).kind == "c" else [1, -1]
    products = rng.choice(units, shape) * 2.0 ** (swing * rng.integers(reach // 2, reach, shape))
    before = np.roll(products, 1, axis)
    np.moveaxis(before, axis, 0)[0] = 1
    return (products / before).astype(dtype), products.astype(dtype)


@everywhere
@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((8,), 0, np.float32),
        ((257,), 0, np.float16),
        ((70_001,), 0, np.float32),
        ((5, 300), 1, BF16),
        ((300, 70), 0, np.float32),
        ((3, 100, 40), 1, np.float64),
        ((5000,), 0, np.complex64),
        ((100, 33), 0, np.complex128),
        ((64,), 0, jnp.float8_e5m2),
    ],
)
def test_products_whose_factors_cancel(platform, shape, axis, dtype):
    factors, products = swinging(shape, axis, dtype)

    def program(x):
        backward = lax.cumprod(lax.rev(x, [axis]), axis, reverse=True)
        return lax.reduce_prod(x, [axis]), lax.cumprod(x, axis), lax.rev(backward, [axis])

    total, forward, backward = run(platform, program, factors)
    assert_array_equal(total, products.take(-1, axis))
    assert_array_equal(forward, products)
    assert_array_equal(backward, products)


@everywhere
def test_a_product_that_meets_zero_early_stays_zero(platform):
    x = np.arange(3000, dtype=np.float32)
    total, running = run(platform, lambda x: (x.prod(), x.cumprod()), x)
    assert total == 0
    assert_array_equal(running, 0 * x)


@everywhere
def test_a_product_rounds_as_a_product_does(platform):
    x = np.exp(np.diff(np.random.default_rng(0).uniform(-40, 40, 1001))).astype(np.float32)
    assert_allclose(run(platform, jnp.cumprod, x), x.astype(np.float64).cumprod(), rtol=1e-5)


@everywhere
def test_only_the_result_overflows_or_underflows(platform):
    big, tiny = 2.0**127, 2.0**-149
    rows = [
        ([big] * 20, np.inf),
        ([-tiny] * 19 + [1], -0.0),
        ([tiny, big, 2.0**22] + [1] * 17, 1),
        ([3, tiny, 0.5] + [1] * 17, 2 * tiny),
        ([np.inf] + [tiny] * 19, np.inf),
        ([np.inf, 0] + [1] * 18, np.nan),
        ([-0.0] + [big] * 19, -0.0),
    ]
    x, expected = map(np.float32, zip(*rows, strict=True))
    got = run(platform, lambda x: x.prod(1), x)
    assert_array_equal(got, expected)
    assert_array_equal(np.signbit(got[expected == 0]), True)


@everywhere
def test_the_init_value_and_a_window_are_in_range_too(platform):
    def program(x, init):
        windows = lax.reduce_window(x, np.float32(1), lax.mul, (4, 4), (1, 1), "VALID")
        return windows, lax.reduce(x[:, 0], init, lax.mul, [0])

    x = np.tile(np.float32([2.0**40, 2.0**-40]), (6, 4))
    windows, total = run(platform, program, x, np.float32(2.0**-140))
    assert_array_equal(windows, np.ones((3, 5)))
    assert total == 2.0**100


@everywhere
def test_each_result_of_one_fold_has_its_own_accumulator(platform):
    def program(x, y, z):
        inits = np.float32(1), BF16(0), np.int32(0)
        step = lambda a, b: (a[0] * b[0], a[1] + b[1], lax.max(a[2], b[2]))  # noqa: E731
        return lax.reduce((x, y, z), inits, step, [0])

    x, z = np.tile(np.float32([4, 0.25]), 512), np.arange(1024, dtype=np.int32)
    assert run(platform, program, x, np.ones(1024, BF16), z) == (1, 1024, 1023)


@everywhere
def test_colliding_factors_of_a_scatter(platform):
    factors, products = swinging((700, 3), 0, np.float32)
    segments = np.tile(np.int32([0, 1, 2]), 700)
    got = run(platform, lambda x, i: jax.ops.segment_prod(x, i, 4), factors.ravel(), segments)
    assert_array_equal(got, [*products[-1], 1])


@everywhere
@pytest.mark.parametrize("dtype", [BF16, np.float16, jnp.float8_e5m2])
@pytest.mark.parametrize("method", ["add", "subtract"])
def test_a_scatter_sums_narrow_floats_in_f32(platform, dtype, method):
    places, ones = np.int32([0] * 4096 + [2, 7]), np.ones(4098, dtype)
    got = run(platform, lambda x, i, u: getattr(x.at[i], method)(u), 0 * ones[:3], places, ones)
    sign = 1 if method == "add" else -1
    assert_array_equal(got.astype(np.float32), [sign * 4096, 0, sign])


@everywhere
def test_beside_another_operand_too(platform):
    text = """
    both {
      a = f16[] parameter(0)  i = s32[] parameter(1)  b = f16[] parameter(2)  j = s32[] parameter(3)
      ROOT c = tuple(add(a, b), maximum(i, j))
    }
    ENTRY main {
      x = f16[1] constant({0})  y = s32[1] constant({7})  at = s32[4096] parameter(0)
      ones = f16[4096] broadcast(f16[] constant(1)), dimensions={}
      ROOT r = (f16[1], s32[1]) scatter(x, y, at, ones, at), update_window_dims={},
        inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1,
        to_apply=both
    }"""
    assert run(platform, text, np.zeros(4096, np.int32)) == (4096, 7)


@everywhere
def test_a_few_rows_of_a_large_table_are_summed_in_f32(platform):
    table, rows = (
        np.full((3, 900, 5), 256, BF16),
        np.int32([[4, 900, 4], [7, 4, 4], [899, 7, -999]]),
    )
    expected = table.copy()
    expected[:, 4], expected[:, 7] = 260, 258
    got = run(platform, lambda x, i, u: x.at[:, i].add(u), table, rows, np.ones((3, 3, 3, 5), BF16))
    assert_array_equal(got, expected)


@everywhere
def test_so_does_the_gradient_of_pooling(platform):
    def pooled(x):
        return lax.reduce_window(x, -np.inf, lax.max, (512,), (1,), "VALID").sum()

    x = np.zeros(1023, BF16)
    x[511] = 1
    assert_array_equal(run(platform, jax.grad(pooled), x), 512 * x)


@everywhere
def test_and_a_scatter_in_a_given_fusion(platform):
    text = """
    sum { a = bf16[] parameter(0)  b = bf16[] parameter(1)  ROOT c = add(a, b) }
    fused {
      i = s32[1024] parameter(0)
      zeros = bf16[2] broadcast(bf16[] constant(0)), dimensions={}
      ones = bf16[1024] broadcast(bf16[] constant(1)), dimensions={}
      ROOT y = bf16[2] scatter(zeros, i, ones), update_window_dims={}, inserted_window_dims={0},
        scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=sum
    }
    ENTRY main { ROOT y = bf16[2] fusion(s32[1024] parameter(0)), kind=kInput, calls=fused }"""
    assert_array_equal(run(platform, text, np.zeros(1024, np.int32)).astype(int), [1024, 0])
