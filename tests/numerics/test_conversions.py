"""Compiled conversions, against ml_dtypes and against exact arithmetic."""

import platform

import ml_dtypes
import numpy as np
import pytest
from accuracy import edge_values, sample

import xhlo
from xhlo.dialects.types.elements import BF16, BY_DTYPE, BY_NAME, F16, Kind

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NARROW = [e for e in BY_NAME.values() if e.kind is Kind.FLOAT and e.bits < 32]


def every(element):
    return np.arange(1 << element.bits, dtype=f"u{element.size}").view(element.dtype)


def convert(x, elements, **options):
    results = ", ".join(f"{element}[{len(x)}] convert(x)" for element in elements)
    text = f"ENTRY m {{ x = {BY_DTYPE[x.dtype]}[{len(x)}] parameter(0)\n r = tuple({results}) }}"
    return xhlo.compile(text, **options)(x)


def assert_same(got, expected):
    wide, exact = got.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(wide, exact, f"in {got.dtype}")
    assert (np.signbit(wide) == np.signbit(exact))[exact == 0].all(), f"in {got.dtype}"


def rounded(x, dtype):
    """Before 0.7, ml_dtypes takes all between the two least e8m0 values up, not to the nearest."""
    x = x.astype(np.float32)
    if dtype == ml_dtypes.float8_e8m0fnu:
        x[(x > 0) & (x < 1.5 * 2.0**-127)] = 2.0**-127
    return x.astype(dtype)


def ties(element):
    """The midpoints between positive neighbours, and those neighbours."""
    values = np.unique(abs(every(element).astype(np.float64)))
    values = values[np.isfinite(values)]
    return (values[:-1] + values[1:]) / 2, values[:-1], values[1:]


@pytest.mark.parametrize("source", NARROW, ids=str)
def test_every_value_to_every_float(source):
    x, targets = every(source), [*NARROW, BY_NAME["f32"], BY_NAME["f64"]]
    for got in convert(x, targets):
        assert_same(got, rounded(x, got.dtype))


def test_f32_around_every_tie():
    middles = np.concatenate([ties(element)[0] for element in NARROW]).astype(np.float32)
    x = np.concatenate([np.nextafter(middles, 0), middles, np.nextafter(middles, np.inf)])
    x = np.concatenate([x, -x, edge_values(np.float32), sample(np.float32, 10_000)])
    for got in convert(x, NARROW):
        assert_same(got, rounded(x, got.dtype))


@pytest.mark.parametrize("name", ["bf16", "f16", "f8e4m3fn", "f8e5m2fnuz", "f4e2m1fn"])
def test_f64_rounds_once(name):
    middles, below, above = ties(BY_NAME[name])
    x = np.concatenate([np.nextafter(middles, 0), np.nextafter(middles, np.inf)])
    assert_same(*convert(x, [name]), np.concatenate([below, above]))


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_integers_round_once(dtype):
    fits = (ties(BF16)[0] > 512) & (ties(BF16)[0] < np.iinfo(dtype).max)
    middles, below, above = (values[fits] for values in ties(BF16))
    x = np.concatenate([middles.astype(dtype) - 1, middles.astype(dtype) + 1])
    expected = np.concatenate([below, above])
    if np.iinfo(dtype).min:
        x, expected = np.concatenate([x, -x]), np.concatenate([expected, -expected])
    assert_same(*convert(x, [BF16]), expected)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_floats_saturate_as_integers(dtype):
    powers = (2.0 ** np.arange(66)).astype(dtype)
    x = np.concatenate([powers, np.nextafter(powers, 0), powers - 1, edge_values(dtype)])
    x = np.concatenate([x, -x])
    for got in convert(x, [e for e in BY_NAME.values() if e.kind in Kind.INTEGER]):
        info = ml_dtypes.iinfo(got.dtype)
        expected = [0 if v != v else int(min(max(v, info.min), info.max)) for v in x.tolist()]
        assert got.tolist() == expected, got.dtype


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other processors all convert f16")
def test_f16_without_its_instructions():
    assert_same(*convert(every(F16), ["f32"], cpu="x86-64-v2"), every(F16))
    x = np.concatenate([ties(F16)[0].astype(np.float32), sample(np.float32, 10_000)])
    assert_same(*convert(x, [F16], cpu="x86-64-v2"), x.astype(np.float16))


@pytest.mark.parametrize("engine", ["cpu", "interpreter"])
def test_the_least_e8m0_is_rounded_to_nearest(engine):
    [got] = convert(np.array([1.25, 1.75]) * 2.0**-127, ["f8e8m0fnu"], platform=engine)
    assert got.astype(np.float64).tolist() == [2.0**-127, 2.0**-126]
