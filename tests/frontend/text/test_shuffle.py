"""A shuffle moves elements as NumPy's `roll` and indexing do."""

import numpy as np
import pytest

import xhlo

X = np.arange(6, dtype=np.float32).reshape(3, 2)


def shuffle(attributes):
    return f"y = shuffle(f32[3,2] parameter(0)), {attributes}"


@pytest.mark.parametrize("platform", ["interpreter", "cpu"])
@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ("dimensions={0}, mode=rotate, shifts={1}", np.roll(X, -1, 0)),
        ("dimensions={1,0}, mode=rotate, shifts={4,-7}", np.roll(X, (-4, 7), (1, 0))),
        ("dimensions={0}, mode=permute, indices=s32[3,1]{1,0} { {2}, {0}, {1} }", X[[2, 0, 1]]),
        ("dimensions={1,0}, mode=permute, indices=s8[1,1,2] {{{1, 2}}}", np.full((3, 2), X[2, 1])),
    ],
)
def test_values(attributes, expected, platform):
    np.testing.assert_array_equal(xhlo.compile(shuffle(attributes), platform)(X), expected)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ("dimensions={0}, mode=multi_rotate", "the mode multi_rotate is not supported"),
        ("dimensions={0}, mode=rotate, shifts={1,1}", "shifts"),
        ("dimensions={0}, mode=permute, indices=s32[3] {2, 0, 1}", "cannot permute"),
    ],
)
def test_refusals(attributes, message):
    with pytest.raises(xhlo.Error, match=message):
        xhlo.parse(shuffle(attributes))
