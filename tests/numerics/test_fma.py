"""`fma` rounds once: against C's `fma`, and against exact fractions for the narrow floats."""

import ctypes
import platform
from fractions import Fraction

import numpy as np
import pytest
from accuracy import apply, edge_values, from_c, sample

import xhlo
from xhlo.dialects.types.elements import BY_NAME

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TARGETS = [{"platform": name} for name in ("cpu", "cuda-sim", "interpreter")]
TARGETS += [{"cpu": "x86-64-v2"}] * (platform.machine() == "x86_64")
every_target = pytest.mark.parametrize("target", TARGETS, ids=lambda t: next(iter(t.values())))


def hard_cases(dtype, count=4000):
    """Special values; sums that cancel; and products that lie on a tie, or are subnormal."""
    info, random = np.finfo(dtype), np.random.default_rng(0)
    a, b, c = (sample(dtype, count, seed) for seed in range(3))
    short = 2 ** (info.nmant // 2 + 1)
    m, n = (random.integers(short, 2 * short, (2, count)) | 1).astype(dtype) / dtype(short)
    near_one = 1 + random.integers(-3, 4, (2, count)).astype(dtype) * info.eps
    steps = random.integers(-(2**info.nmant), 2**info.nmant, count) >> random.integers(0, 9, count)
    cases = [
        [axis.ravel() for axis in np.meshgrid(*[edge_values(dtype)] * 3)],
        (a, b, c),
        (a, b, -(a * b)),
        (m, n, c * info.eps**3),
        (near_one[0] * info.eps / 2, near_one[1], m),
        (near_one[0] * info.tiny, near_one[1] * info.eps / 2, steps * info.smallest_subnormal),
    ]
    return [np.concatenate(column).astype(dtype) for column in zip(*cases, strict=True)]


def assert_same(got, expected):
    got, expected = got.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


@every_target
@pytest.mark.parametrize(("name", "type"), [("fmaf", ctypes.c_float), ("fma", ctypes.c_double)])
def test_against_c(name, type, target):
    operands = hard_cases(np.dtype(type).type)
    expected = from_c(name, 3, type)(*operands)
    assert_same(apply(["fma"], *operands, **target)["fma"], expected)


@every_target
@pytest.mark.parametrize("name", ["f16", "bf16", "f8e5m2", "f8e4m3fn", "f4e2m1fn"])
def test_narrow_floats_give_the_nearest_value(name, target):
    element = BY_NAME[name]
    codes = np.arange(1 << element.bits - 1, dtype=f"u{element.size}")
    sizes = codes.view(element.dtype).astype(np.float64)
    sizes, random = sizes[np.isfinite(sizes)], np.random.default_rng(0)
    a, b, c = random.choice(sizes, (3, 2000)) * random.choice([-1, 1], (3, 2000))
    # Half of these products lie on a tie, which a far smaller addend must break.
    a[::2], c[::2] = 1.5, np.copysign(sizes[1], c[::2])
    a, b, c = (x[abs(a * b + c) < sizes[-1]] for x in (a, b, c))

    def nearest(a, b, c):
        exact = abs(Fraction(a) * Fraction(b) + Fraction(c))
        above = max(int(np.searchsorted(sizes, float(exact))), 1)
        code = min(above - 1, above, key=lambda k: (abs(Fraction(sizes[k]) - exact), k % 2))
        return np.copysign(sizes[code], a * b + c)

    got = apply(["fma"], *(x.astype(element.dtype) for x in (a, b, c)), **target)["fma"]
    assert_same(got, np.array(list(map(nearest, a, b, c))))


def test_stablehlo_spells_fma_exp2_and_log2():
    run = xhlo.compile("""
        func.func @main(%x: tensor<f32>) -> tensor<f32> {
          %power = stablehlo.exp2 %x : tensor<f32>
          %log = stablehlo.log2 %x : tensor<f32>
          %y = stablehlo.fma %power, %log, %x : tensor<f32>
          return %y : tensor<f32>
        }""")
    assert run(8.0) == 256 * 3 + 8
