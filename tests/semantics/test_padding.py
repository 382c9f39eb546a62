"""A convolution's padding and holes are zeros, so a weight that is not finite makes NaNs there."""

import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_array_equal
from nvptx.checks import PLATFORMS, random, text_of

import xhlo


def spelled_out(x, w, padding, dilation, groups):
    """For NCHW and OIHW."""
    sizes = [(n - 1) * k + 1 for n, k in zip(x.shape[2:], dilation, strict=True)]
    image = np.zeros((*x.shape[:2], *sizes), x.dtype)
    image[:, :, :: dilation[0], :: dilation[1]] = x
    image = np.pad(image, [(0, 0), (0, 0), *padding])
    windows = np.lib.stride_tricks.sliding_window_view(image, w.shape[2:], (2, 3))
    pairs = zip(np.split(windows, groups, 1), np.split(w, groups), strict=True)
    with np.errstate(invalid="ignore"):
        parts = [(a[:, None] * b[:, :, None, None]).sum((2, 5, 6)) for a, b in pairs]
    return np.concatenate(parts, 1)


@pytest.mark.parametrize("platform", ["interpreter", "cpu", *PLATFORMS])
@pytest.mark.parametrize(
    ("window", "padding", "dilation", "groups", "layout"),
    [
        ((3, 3), [(1, 1), (1, 1)], (1, 1), 1, "OIHW"),
        ((3, 3), [(2, 1), (1, 2)], (2, 2), 1, "HWIO"),
        ((1, 4), [(0, 0), (0, 0)], (1, 3), 2, "OIHW"),
        ((2, 1), [(3, 0), (0, 0)], (3, 2), 1, "HIWO"),
    ],
)
def test_a_weight_over_padding_or_a_hole(platform, window, padding, dilation, groups, layout):
    x, w = 5 + random(np.float32, 2, 8 * groups, 6, 9), random(np.float32, 12, 8, *window)
    w[1, 0, 0, 0], w[2, 3, -1, 0], w[11, 7, 0, -1] = np.nan, np.inf, -np.inf

    def program(x, w):
        numbers = "NCHW", layout, "NCHW"
        return lax.conv_general_dilated(x, w, (1, 1), padding, dilation, None, numbers, groups)

    arguments = x, w.transpose(["OIHW".index(letter) for letter in layout])
    expected = spelled_out(x, w, padding, dilation, groups)
    assert np.isinf(expected[:, 2]).any() and np.isnan(expected[:, 2]).any()
    assert_array_equal(xhlo.compile(text_of(program, arguments), platform)(*arguments), expected)


@pytest.mark.parametrize("platform", ["cpu", *PLATFORMS])
def test_a_reversed_window_of_complex_weights(platform):
    text = """
        x = c64[1,6,20] parameter(0)
        w = c64[5,6,4] parameter(1)
        y = c64[1,5,56] convolution(x, w), dim_labels=bf0_oi0->bf0,
          window={size=4 pad=1_0 lhs_dilate=3 rhs_reversal=1}"""
    x, w = random(np.complex64, 1, 6, 20), random(np.complex64, 5, 6, 4)
    w[3, 2, 1] = np.nan
    expected = xhlo.compile(text, "interpreter")(x, w)
    assert np.isnan(expected).sum() == 56
    assert_array_equal(xhlo.compile(text, platform)(x, w), expected)
