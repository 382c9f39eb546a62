"""Products with sparse matrices, on every platform."""

from random import Random

import jax
import numpy as np
import pytest
from jax.experimental.sparse import BCSR
from schedules.drawing import pipeline_drawing

import xhlo
from xhlo.dialects import loop
from xhlo.driver.stages import advance
from xhlo.frontend import print_hlo

SIZE = 50


def csr_product(data, columns, starts, dense):
    return BCSR((data, columns, starts), shape=(len(starts) - 1, len(dense))) @ dense


def arguments(lengths, width, dtype=np.float32):
    """There are three entries of padding after the last row."""
    rng, starts = np.random.default_rng(0), np.cumsum([0, *lengths], dtype=np.int32)

    def numbers(*shape):
        real, imag = rng.integers(-4, 5, (2, *shape))
        return (real + 1j * imag if dtype is np.complex64 else real).astype(dtype)

    columns = rng.integers(0, SIZE, starts[-1] + 3, np.int32)
    return numbers(len(columns)), columns, starts, numbers(SIZE, *width)


def expected(data, columns, starts, dense):
    matrix, edges = np.zeros((len(starts) - 1, SIZE), data.dtype), starts.clip(0, len(data))
    for row in range(len(matrix)):
        for k in range(edges[row], edges[row + 1]):
            if 0 <= columns[k] < SIZE:
                matrix[row, columns[k]] += data[k]
    return matrix @ dense


def text_of(function, given):
    return jax.jit(function).lower(*given).as_text()


@pytest.mark.parametrize("platform", ["cpu", "cuda-sim", "interpreter"])
@pytest.mark.parametrize(
    ("lengths", "width", "dtype"),
    [
        ([2, 0, 1], (), np.float32),
        ([0, 5000, 70], (), np.float32),
        ([3, 0, 9, 1] * 9, (3,), np.complex64),
        ([3, 0, 9, 1] * 9, (70,), np.int32),
        ([4], (1,), np.float32),
    ],
)
def test_csr_products(platform, lengths, width, dtype):
    given = arguments(lengths, width, dtype)
    got = xhlo.compile(text_of(csr_product, given), platform)(*given)
    np.testing.assert_array_equal(got, expected(*given), strict=True)


@pytest.mark.parametrize("platform", ["cpu", "cuda-sim", "interpreter"])
@pytest.mark.parametrize("width", [(), (9,)])
def test_no_index_reaches_outside_its_array(platform, width):
    given = _, columns, starts, _ = arguments([80] * 6, width)
    columns[:4] = -1, SIZE, 2**31 - 1, -(2**31)
    starts[:] = -(2**31), 100, 40, 2**31 - 1, -7, 300, 2**30
    got = xhlo.compile(text_of(csr_product, given), platform)(*given)
    np.testing.assert_array_equal(got, expected(*given))


def test_a_product_is_one_kernel_with_its_neighbours():
    def step(data, columns, starts, x):
        return x - 2 * csr_product(abs(data), columns, starts, x)

    given = data, columns, starts, x = arguments([4] * SIZE, ())
    module = xhlo.parse(text_of(step, given))
    want = x - 2 * expected(abs(data), columns, starts, x)
    np.testing.assert_array_equal(xhlo.compile(module)(*given), want)
    advance(module, "loops")
    assert len(loop.kernels_of(module)) == 1


@pytest.mark.parametrize("width", [(), (12,)])
def test_any_legal_schedule_gives_the_same_values(width):
    text = text_of(csr_product, given := arguments([3, 0, 19, 1] * 5, width))
    for seed in range(3):
        got = xhlo.compile(text, passes=pipeline_drawing("cpu", Random(seed), []))(*given)
        np.testing.assert_array_equal(got, expected(*given))


def test_a_product_is_printed_in_xlas_own_ops():
    given = arguments([2, 0, 0, 5, 0], (3,))
    printed = print_hlo(xhlo.parse(text_of(csr_product, given)))
    assert "segment" not in printed and "custom-call" not in printed
    np.testing.assert_array_equal(xhlo.compile(printed)(*given), expected(*given))


@pytest.mark.parametrize("platform", ["cpu", "cuda-sim"])
@pytest.mark.parametrize("width", [(), (20,)])
def test_gradients_of_both_formats(platform, width):
    def loss(data, columns, starts, dense):
        matrix = BCSR((data, columns, starts), shape=(len(starts) - 1, SIZE))
        listed = matrix.to_bcoo()
        return ((matrix @ dense) * (listed @ dense)).sum()

    gradient, given = jax.jit(jax.grad(loss, (0, 3))), arguments([3, 0, 9, 1] * 9, width)
    got = xhlo.compile(text_of(gradient, given), platform)(*given)
    for ours, theirs in zip(got, gradient(*given), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("width", [(), (3,)])
def test_threads_share_a_scatter_whose_rows_ascend_and_keep_its_order(width):
    def add_up(rows, columns, terms):
        return jax.ops.segment_sum(terms[columns], rows, SIZE, mode="drop")

    rng, count = np.random.default_rng(0), 40_001
    terms = rng.standard_normal((count, *width), np.float32)
    columns = rng.permutation(count).astype(np.int32)
    shuffled = rng.integers(-3, SIZE + 3, count, np.int32)
    module = xhlo.parse(text_of(add_up, (shuffled, columns, terms)))
    run, rows = xhlo.compile(module), np.sort(shuffled)
    for each in rows, shuffled, rows.clip(7, 9), rows * 0, np.append(rows[1:], np.int32(0)):
        want, is_inside = np.zeros((SIZE, *width), np.float32), (each >= 0) & (each < SIZE)
        np.add.at(want, each[is_inside], terms[columns[is_inside]])
        np.testing.assert_array_equal(run(each, columns, terms), want)
    advance(module, "scheduled")
    assert "divide = runs" in str(module)
