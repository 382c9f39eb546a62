"""Lanes that each take a short row, and so load quads of neighbours."""

import jax.numpy as jnp
import numpy as np
import pytest
from cpu.irregular import check, floats, integers, text_of
from differential.configurations import require_equal
from differential.guarded import run_guarded

import xhlo


@pytest.mark.parametrize("length", [4, 7, 12, 14, 41])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8])
def test_rows_are_folded_in_order_and_never_overrun(length, dtype):
    x = integers(-9, 9, 83, length, dtype=dtype)
    module = xhlo.parse(text_of(lambda x: (x.argmax(1), x.T + 1), x))
    require_equal(run_guarded(module, [x], at_end=True), (x.argmax(1), x.T + 1), "rows")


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
