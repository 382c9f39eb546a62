"""Attention on a GPU, and other row fusions with dots. No wide value reaches memory."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from nvptx.checks import PLATFORMS, both_kinds_of_tensor_cores, check, kernels_of, lowered, text_of

import xhlo
from xhlo.runtime.cuda.simulator.counting import counting

BF16 = jnp.bfloat16


each_way_to_multiply = pytest.mark.parametrize(
    ("dtype", "arch"), [(BF16, "sm_80"), (BF16, "sm_90a"), (np.float32, "sm_80")]
)


def normals(*shapes, dtype=BF16):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def attend(q, k, v, bias=0):
    scores = jnp.einsum("hqd,hkd->hqk", q, k, preferred_element_type=np.float32) / 8 + bias
    return jnp.einsum("hqk,hkd->hqd", jax.nn.softmax(scores).astype(v.dtype), v)


def check_sweeps(function, arguments, kernels, arch):
    """A sum in another order may move a result, or a weight, to a neighbouring float."""
    dtype = arguments[0].dtype
    tolerance = 1e-5 if dtype == np.float32 else 2 * float(jnp.finfo(dtype).eps)
    check(function, *arguments, kernels=kernels, tolerance=tolerance, arch=arch)


@each_way_to_multiply
@pytest.mark.parametrize(
    ("queries", "keys", "features", "values"),
    [(64, 192, 64, 64), (70, 131, 24, 40), (33, 128, 32, 16), (80, 270, 72, 20)],
)
def test_attention_is_one_kernel(queries, keys, features, values, dtype, arch):
    shapes = (2, queries, features), (2, keys, features), (2, keys, values)
    arguments = normals(*shapes, dtype=dtype)
    check_sweeps(attend, arguments, "sweep", arch)


@both_kinds_of_tensor_cores
def test_grouped_heads_with_a_causal_mask(arch):
    def causal(q, k, v):
        return jax.nn.dot_product_attention(q, k, v, is_causal=True)

    check_sweeps(causal, normals((1, 136, 4, 16), *[(1, 136, 2, 16)] * 2), "sweep", arch)


def test_a_bias_and_weights_that_are_also_a_result():
    def attend_and_tell(q, k, v, bias):
        weights = jax.nn.softmax(q @ k.mT + bias)
        return weights @ v, weights

    shapes = (2, 40, 16), (2, 150, 16), (2, 150, 16), (40, 150)
    arguments = [np.round(x) for x in normals(*shapes, dtype=np.float16)]
    check_sweeps(attend_and_tell, arguments, "sweep", None)


@pytest.mark.parametrize("dtype", [BF16, np.float32])
def test_rows_with_infinities_and_nans_stay_apart(dtype):
    q, k, v, bias = normals((1, 64, 16), (1, 70, 16), (1, 70, 16), (64, 70), dtype=dtype)
    bias[3], bias[5, 69], bias[7, :69], v[0, 69, 2] = -np.inf, np.nan, -np.inf, np.inf
    check_sweeps(attend, [q, k, v, bias], "sweep", None)


@both_kinds_of_tensor_cores
@pytest.mark.parametrize(("queries", "keys"), [(128, 128), (75, 138)])
def test_the_gradient_is_two_kernels(queries, keys, arch):
    def gradient(q, k, v, cotangent):
        with jax.default_matmul_precision("BF16_BF16_F32"):
            return jax.vjp(attend, q, k, v)[1](cotangent)

    arguments = normals((2, queries, 32), (2, keys, 32), (2, keys, 32), (2, queries, 32))
    check_sweeps(gradient, arguments, "sweep sweep", arch)


@each_way_to_multiply
def test_the_gradient_with_dots_of_f32(dtype, arch):
    """That of the scores is f32 whatever the arguments are, so bf16 has both kinds of dots."""

    def gradient(q, k, v, cotangent):
        return jax.vjp(attend, q, k, v)[1](cotangent)

    arguments = normals((1, 75, 24), (1, 138, 24), (1, 138, 36), (1, 75, 36), dtype=dtype)
    check_sweeps(gradient, arguments, "sweep sweep", arch)


def test_f32_operands_may_lie_either_way():
    def turned(q, k, v):
        return jnp.einsum("qk,dk->qd", jax.nn.softmax(jnp.einsum("dq,dk->qk", q, k) / 8), v)

    check_sweeps(turned, normals((20, 68), (20, 150), (12, 150), dtype=np.float32), "sweep", None)


def selected(scores, is_kept):
    return jnp.where(is_kept, scores, -1e30)


def biased(scores, is_kept):
    return scores + jnp.where(is_kept, 0, jnp.finfo(scores.dtype).min)


def masked_attention(mask, q, k, v, is_kept):
    return jax.nn.softmax(mask(q @ k.T / 4, is_kept)) @ v


@pytest.mark.parametrize(
    ("mask", "dtype"), [(selected, BF16), (selected, np.float32), (biased, np.float32)]
)
def test_masked_tiles_are_skipped_and_no_value_changes(mask, dtype):
    function = partial(masked_attention, mask)
    q, k, v = normals((64, 16), (260, 16), (260, 16), dtype=dtype)
    sparse = np.tri(64, 260, dtype=bool)
    sparse[5], sparse[41, 259], sparse[20, 130] = False, True, True
    run, passes = xhlo.compile(text_of(function, (q, k, v, sparse)), "cuda-sim"), []
    for is_kept in (sparse, np.ones_like(sparse)):
        with counting() as counts:
            run(q, k, v, is_kept)
        passes.append(sum(own.shared_passes for own in counts.values()))
    assert passes[0] < 0.8 * passes[1]
    check_sweeps(function, [q, k, v, sparse], None, None)
    k[200, 0], v[210, 1] = np.nan, np.inf
    check_sweeps(function, [q, k, v, sparse], None, None)


def test_scores_that_are_also_used_unmasked_are_all_computed():
    def attend_and_tell(q, k, v):
        scores = q @ k.T
        weights = jax.nn.softmax(selected(scores, jnp.tri(64, 200, dtype=bool)))
        return weights @ v, scores.max(-1)

    arguments = normals((64, 16), (200, 16), (200, 16), dtype=np.float32)
    check_sweeps(attend_and_tell, arguments, "sweep", None)


@each_way_to_multiply
def test_two_layers_of_a_narrow_network(dtype, arch):
    def network(x, w1, b, w2):
        return jax.nn.relu(x @ w1 + b) @ w2 + x

    arguments = [np.round(x) for x in normals((100, 32), (32, 200), (200,), (200, 32), dtype=dtype)]
    check(network, *arguments, kernels="sweep", arch=arch)


@pytest.mark.parametrize("divisor", [3, 6, 2 - 2**-23, 2**24 - 1, -7, 2**-40, 3e38, 0, np.inf])
def test_divisions_in_a_sweep_round_correctly(divisor):
    """Each row of dividends takes either the quick way or the plain one."""

    def divided(q, k, x, y):
        quotient = x * (1 + jnp.matmul(q, k.T, preferred_element_type=np.float32)) / y
        return quotient, quotient.astype(BF16) @ k

    scales = 2.0 ** np.linspace(-149, 126, 64).round()[:, None]
    x = (np.random.default_rng(0).uniform(-2, 2, (64, 64)) * scales).astype(np.float32)
    x[30, :2], x[31, 0], x[32, 0], x[33] = (0, -0.0), np.inf, np.nan, 1
    zeros, y = np.zeros((64, 16), BF16), np.full((64, 1), divisor, np.float32)
    text = text_of(divided, (zeros, zeros, x, y))
    assert "rcp.approx" in lowered(text).device_ir
    with np.errstate(all="ignore"):
        expected = x / y
    for platform in PLATFORMS:
        got, _ = xhlo.compile(text, platform)(zeros, zeros, x, y)
        np.testing.assert_array_equal(np.isnan(got), np.isnan(expected))
        assert got[~np.isnan(got)].tobytes() == expected[~np.isnan(got)].tobytes()


@pytest.mark.parametrize(
    ("features", "dtype", "arch"),
    [(64, BF16, "sm_80"), (128, BF16, "sm_80"), (256, BF16, "sm_90a"), (128, np.float32, "sm_80")],
)
def test_scratch_grows_with_the_length(features, dtype, arch):
    def loss(*arguments):
        return jax.nn.dot_product_attention(*arguments).astype(np.float32).var()

    x = jax.ShapeDtypeStruct((1, 8192, 2, features), dtype)
    assert lowered(text_of(jax.grad(loss, (0, 1, 2)), [x] * 3), arch=arch).arena_bytes < 8192 * 8192


@pytest.mark.parametrize(
    "function",
    [
        lambda q, k, v: jax.nn.softmax(q @ k.mT),
        lambda q, k, v: jnp.roll(q @ k.mT, 1, -1) @ v,
        lambda q, k, v: jax.nn.softmax(jnp.float64(q) @ k.mT) @ v,
    ],
    ids=["nothing contracts it", "it is read elsewhere", "f64"],
)
def test_what_a_sweep_would_only_slow_down(function):
    text = text_of(function, normals((2, 64, 16), (2, 256, 16), (2, 256, 16)))
    assert "sweep" not in kernels_of(lowered(text))
