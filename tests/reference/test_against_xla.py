"""The interpreter gives what XLA gives, on the less common forms of each op."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from xhlo.dialects import hlo
from xhlo.frontend import parse
from xhlo.reference import interpret
from xhlo.reference.meaning import MEANINGS


def numbers(*shape, low=-9, high=10, dtype=np.float32):
    """Small integers, so that the order of a sum does not matter."""
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def indices(*shape, low=-2, high=8):
    return numbers(*shape, low=low, high=high, dtype=np.int32)


def check(function, *arguments, tolerance=0.0):
    with jax.enable_x64():
        lowered = jax.jit(function).lower(*arguments)
        expected = jax.tree.leaves(lowered.compile()(*arguments))
    got = interpret(parse(lowered.as_text()))(arguments)
    for mine, theirs in zip(got, map(np.asarray, expected), strict=True):
        assert (mine.dtype, mine.shape) == (theirs.dtype, theirs.shape)
        if tolerance:
            np.testing.assert_allclose(mine, theirs, atol=tolerance)
        else:
            np.testing.assert_array_equal(mine, theirs)


def test_every_op_that_computes_has_a_meaning():
    run_by_the_interpreter_itself = {
        *("after_all", "call", "conditional", "custom_call", "fusion", "get_tuple_element"),
        *("lapack", "opt_barrier", "return", "rng", "tuple", "while"),
    }
    run_by_a_rank = hlo.DeviceIdOp, hlo.TransferOp, hlo.CollectiveOp
    local = [
        op
        for op in hlo.HLO.operations
        if not issubclass(op, (*run_by_a_rank, hlo.SymbolicOp, hlo.SizeOp))
    ]
    missing = {op.name.removeprefix("hlo.") for op in local if op not in MEANINGS}
    assert missing == run_by_the_interpreter_itself


def test_pad():
    edges = [(-3, 4, 2), (2, -5, 1), (-9, 7, 0), (7, -9, 0), (-1, -1, 3), (-3, -3, 1)]
    check(lambda x: [lax.pad(x, x[0, 0], [edge, (1, 0, 0)]) for edge in edges], numbers(4, 2))


def test_convolutions():
    def convolve(x, by_feature, by_batch):
        window = (2, 1), [(-1, 2), (3, 0)], (1, 2), (2, 1), ("CHNW", "WIHO", "HNWC")
        return (
            lax.conv_general_dilated(x, by_feature, *window, feature_group_count=3),
            lax.conv_general_dilated(x, by_batch, *window, batch_group_count=2),
        )

    check(convolve, numbers(6, 7, 4, 5), numbers(3, 2, 2, 9), numbers(3, 6, 2, 4))


@pytest.mark.parametrize("window", [(2, 3), (7, 11)])
def test_reduce_window(window):
    def pool(x):
        layout = window, (2, 3), [(3, 1), (0, 4)], (2, 1), (1, 2)
        return lax.reduce_window(x, 0, lax.add, *layout)

    check(pool, numbers(9, 30, dtype=np.int64))


def test_long_reductions_keep_their_order():
    x = numbers(5, 1001)
    x[1, [77, 500]] = np.nan
    check(lambda x: (jnp.argmax(x, 1), lax.cummax(x, 1, reverse=True), jnp.cumsum(x, 1)), x)


def test_reducer_with_control_flow_runs_on_each_element():
    def larger(a, b):
        return lax.cond(a > b, lambda: a, lambda: b)

    x = numbers(3, 4)
    module = parse(jax.jit(lambda x: lax.reduce(x, -9.0, larger, [1])).lower(x).as_text())
    np.testing.assert_array_equal(interpret(module)([x])[0], x.max(1))


def test_select_and_scatter():
    def pooled(x):
        return lax.reduce_window(x, -np.inf, lax.max, (3, 2), (2, 1), "SAME").sum()

    check(jax.grad(pooled), numbers(7, 6))


def test_batched_gather_and_scatter():
    def shuffle(x, i, updates):
        return x[i], x.at[i].add(updates), x.at[i].min(updates), x.at[i[0], 1:].multiply(2)

    check(jax.vmap(shuffle, (1, 0, 0)), numbers(6, 2, 3), indices(2, 4, 5), numbers(2, 4, 5, 3))


def test_sorts():
    def sort(a, b, c):
        return lax.sort((a, b, c), 1, num_keys=2), lax.top_k(a, 3)

    check(sort, numbers(2, 77, 5), indices(2, 77, 5), numbers(2, 77, 5, high=999))


@pytest.mark.parametrize("algorithm", list(lax.RandomAlgorithm))
def test_rng_bit_generator(algorithm):
    def generate(state):
        forms = [((), "u4"), ((3, 5), "u4"), ((3, 4, 5), "u1"), ((3,), "u8"), ((7,), "u2")]
        return [lax.rng_bit_generator(state, shape, dtype, algorithm) for shape, dtype in forms]

    check(generate, np.array([0x89ABCDEF, 0x1234567, 0xFFFFFFFE, 0xFFFFFFFF], np.uint32))


def test_fourier_transforms():
    def transforms(x):
        z = lax.complex(x, x[::-1])
        return jnp.fft.rfftn(x), jnp.fft.ifft2(z), jnp.fft.irfft2(z), jnp.fft.irfft(z, 9)

    check(transforms, numbers(3, 4, 5), tolerance=1e-4)
