"""Lanes that each take a short row, and so load quads of neighbours."""

import jax.numpy as jnp
import numpy as np
import pytest
from cpu.irregular import check, floats, integers, text_of
from differential.configurations import require_equal
from differential.guarded import run_guarded

import xhlo
from xhlo.driver.stages import advance


@pytest.mark.parametrize("length", [4, 7, 12, 14, 41])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8])
def test_rows_are_folded_in_order_and_never_overrun(length, dtype):
    x = integers(-9, 9, 83, length, dtype=dtype)
    module = xhlo.parse(text_of(lambda x: (x.argmax(1), x.T + 1), x))
    require_equal(run_guarded(module, [x], at_end=True), (x.argmax(1), x.T + 1), "rows")


@pytest.mark.parametrize("columns", [2, 3, 4])
def test_interleaved_columns_are_folded_together_and_never_overrun(columns):
    def folds(x, w):
        return (x * w[..., None]).sum(1), x.max(1, initial=8), x[:, :, 1:].sum()

    given = (
        integers(-9, 9, 5, 112, columns, dtype=np.float32),
        integers(0, 3, 5, 112, dtype=np.float32),
    )
    module = xhlo.parse(text_of(folds, *given))
    require_equal(run_guarded(module, given, at_end=True), folds(*given), "columns")


def test_a_sum_over_pairs_into_few_columns_is_cut_by_its_first_dimension():
    def moments(x):
        return ((x[:, None] - x[None]) ** 2).sum((0, 1))

    module = xhlo.parse(text_of(moments, x := integers(-3, 3, 150, 3, dtype=np.float32)))
    np.testing.assert_array_equal(xhlo.compile(module)(x), moments(x))
    advance(module, "fused")
    assert "rows = 150 " in str(module)


def test_channels_become_planes():
    check(lambda x: x.transpose(0, 2, 1) * 2, floats(3, 1001, 6))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_extrema_order_zeros_and_pass_nans_on(dtype):
    edges = np.array([0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, -np.nan, 1e-40], dtype)
    a, b = (x.ravel() for x in np.meshgrid(edges, edges))
    text = text_of(lambda a, b: (jnp.maximum(a, b), jnp.minimum(a, b)), a, b)
    results = (xhlo.compile(text, platform)(a, b) for platform in ("cpu", "interpreter"))
    for got, want in zip(*results, strict=True):
        np.testing.assert_array_equal(got, want)
        np.testing.assert_array_equal(*(np.signbit(x[want == want]) for x in (got, want)))
