"""The interpreter's math functions against mpmath, and its conversions against exact arithmetic."""

import ml_dtypes
import mpmath
import numpy as np
import pytest

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import build_module
from xhlo.dialects.types.arrays import tensor
from xhlo.dialects.types.elements import BF16, BY_DTYPE, BY_NAME, S8, Kind
from xhlo.reference import interpret

needs_long_double = pytest.mark.skipif(
    np.finfo(np.longdouble).nmant <= 52, reason="this host has no float wider than f64"
)


def run(function, *arrays):
    types = [tensor(x.shape, BY_DTYPE[x.dtype]) for x in arrays]
    return interpret(build_module(function, *types))(arrays)[0]


def apply(kind, *arrays):
    return run(lambda x, *others: x.apply(kind, *others), *arrays)


def spread(low, high, count=40):
    return np.geomspace(low, high, count) * 0.9931


def signed(x):
    return np.concatenate([x, -x])


def assert_within(ulps, got, function, *arrays):
    with mpmath.workprec(200):
        for value, *arguments in zip(got.tolist(), *(x.tolist() for x in arrays), strict=True):
            exact = function(*arguments)
            ulp = float(np.spacing(got.real.dtype.type(abs(exact))))
            assert abs(value - exact) <= ulps * ulp, arguments


NEAR_ONE = 1 - spread(1e-7, 0.9)
MODERATE = np.concatenate([spread(1e-30, 0.1, 10), np.linspace(0.1, 30, 90) * 0.9931])
REAL = {
    hlo.ErfOp: (mpmath.erf, signed(MODERATE)),
    hlo.ErfcOp: (mpmath.erfc, signed(MODERATE)),
    hlo.ErfInvOp: (mpmath.erfinv, signed(np.concatenate([spread(1e-30, 0.9, 20), NEAR_ONE[::2]]))),
    hlo.LgammaOp: (
        lambda x: mpmath.loggamma(x).real,
        np.concatenate([signed(MODERATE), spread(30, 1e30), NEAR_ONE, 3 - NEAR_ONE]),
    ),
    hlo.DigammaOp: (mpmath.digamma, np.concatenate([signed(MODERATE), spread(30, 1e30)])),
    hlo.BesselI1eOp: (
        lambda x: mpmath.besseli(1, x) * mpmath.exp(-abs(x)),
        signed(np.concatenate([MODERATE, spread(30, 1e30, 10)])),
    ),
    hlo.LogisticOp: (mpmath.sigmoid, signed(spread(1e-3, 740))),
    hlo.ExponentialMinusOneOp: (mpmath.expm1, signed(MODERATE)),
    hlo.RsqrtOp: (lambda x: 1 / mpmath.sqrt(x), spread(1e-44, 1e38)),
    hlo.SineOp: (mpmath.sin, spread(1e-30, 1e38)),
}
DOUBLE = pytest.param(np.float64, marks=needs_long_double)


@pytest.mark.parametrize("dtype", [np.float32, DOUBLE])
@pytest.mark.parametrize("kind", REAL, ids=lambda kind: kind.name)
def test_real_function(kind, dtype):
    function, x = REAL[kind]
    x = x.astype(dtype)
    assert_within(1, apply(kind, x), function, x)


@pytest.mark.parametrize("dtype", [np.float32, DOUBLE])
def test_zeta_and_polygamma(dtype):
    n, q = np.meshgrid([2, 3, 7, 20], [-40.3, -2.75, 0.125, 1, 3.3, 45])
    n, q = n.ravel().astype(dtype), q.ravel().astype(dtype)
    assert_within(1, apply(hlo.ZetaOp, n, q), mpmath.zeta, n, q)
    assert_within(1, apply(hlo.PolygammaOp, n, q), mpmath.polygamma, n, q)
    s, q = n / 3 + 0.34, abs(q)
    assert_within(1, apply(hlo.ZetaOp, s, q), mpmath.zeta, s, q)


COMPLEX = {
    hlo.ExponentialMinusOneOp: mpmath.expm1,
    hlo.LogPlusOneOp: mpmath.log1p,
    hlo.LogisticOp: mpmath.sigmoid,
    hlo.RsqrtOp: lambda z: 1 / mpmath.sqrt(z),
    hlo.CbrtOp: mpmath.cbrt,
    hlo.TanhOp: mpmath.tanh,
    hlo.AsinOp: mpmath.asin,
    hlo.SignOp: mpmath.sign,
}


@pytest.mark.parametrize(
    "dtype", [np.complex64, pytest.param(np.complex128, marks=needs_long_double)]
)
@pytest.mark.parametrize("kind", COMPLEX, ids=lambda kind: kind.name)
def test_complex_function(kind, dtype):
    parts = signed(np.array([1e-20, 1e-4, 0.3, 1.1, 50]))
    z = (parts[:, None] + 1j * parts).ravel().astype(dtype)
    assert_within(1, apply(kind, z), COMPLEX[kind], z)


INF, NAN = np.inf, np.nan


@pytest.mark.parametrize(
    ("kind", "arguments", "expected"),
    [
        (hlo.ErfOp, [[-0.0, INF, -INF, NAN]], [-0.0, 1, -1, NAN]),
        (hlo.ErfcOp, [[INF, -INF, NAN]], [0, 2, NAN]),
        (hlo.ErfInvOp, [[-0.0, 1, -1, 2]], [-0.0, INF, -INF, NAN]),
        (hlo.LgammaOp, [[1, 2, 0, -3, INF, -INF, NAN]], [0, 0, INF, INF, INF, INF, NAN]),
        (hlo.DigammaOp, [[0, -0.0, -2, INF, -INF]], [-INF, INF, NAN, INF, NAN]),
        (hlo.BesselI1eOp, [[-0.0, INF, NAN]], [-0.0, 0, NAN]),
        (hlo.RsqrtOp, [[-0.0, 0, INF, -INF]], [-INF, INF, 0, NAN]),
        (hlo.PowerOp, [[-INF, -0.0], 0.5], [INF, 0]),
        (
            hlo.ZetaOp,
            [[1, 0.5, 2, 3, 2.5, 2], [2, 2, -1, -1, -0.5, INF]],
            [INF, NAN, INF, INF, NAN, 0],
        ),
    ],
)
def test_special_values(kind, arguments, expected):
    got = apply(kind, *(np.array(x, np.float32) for x in arguments))
    assert list(map(str, got)) == list(map(str, np.array(expected, np.float32)))


@pytest.mark.parametrize(
    "element", [e for e in BY_NAME.values() if e.kind is Kind.FLOAT and e.bits <= 16], ids=str
)
def test_narrowing_rounds_once(element):
    """An f64 just beside a tie would become the tie in f32."""
    codes = np.arange(1 << element.bits).astype(f"u{element.size}").view(element.dtype)
    with np.errstate(invalid="ignore"):
        values = np.unique(codes.astype(np.float64))
    values = values[np.isfinite(values) & (values > 2.0**-127)]
    ties = (values[:-1] + values[1:]) / 2
    for x, nearest in (ties * (1 - 2**-40), values[:-1]), (ties * (1 + 2**-40), values[1:]):
        got = run(lambda x: x.convert(element), x)
        np.testing.assert_array_equal(got.astype(np.float64), nearest)


def test_long_integers_round_once():
    tie = 2**60 + 2**52
    got = run(lambda x: x.convert(BF16), np.array([tie, tie + 1, -tie - 1]))
    assert got.astype(np.int64).tolist() == [2**60, 2**60 + 2**53, -(2**60) - 2**53]


def test_sums_of_narrow_floats_accumulate_wider():
    assert run(lambda x: x.sum([0]), np.array([256] + [1] * 20, ml_dtypes.bfloat16)) == 276


@pytest.mark.parametrize(
    ("target", "x", "random", "expected"),
    [
        (S8, [2.25, 2.25, -2.25, 127.5], [2**30, 2**30 - 1, 0, 0], [2, 3, -3, 127]),
        (BF16, [2.25 + 2**-8, 2.25 - 2**-8], [2**30, 3 * 2**30 - 1], [2.25, 2.25]),
    ],
)
def test_stochastic_convert_rounds_away_below_the_fraction(target, x, random, expected):
    types = [tensor([len(x)], target)]
    got = run(
        lambda x, random: x.apply(hlo.StochasticConvertOp, random, types=types),
        np.array(x, np.float32),
        np.array(random, np.uint32),
    )
    assert got.tolist() == expected
