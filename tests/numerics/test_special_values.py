"""Every function on a grid of zeros, poles, extremes, infinities and NaNs, on every platform.

The referees are C's library, which NumPy calls for `long double`, SciPy, mpmath, and the rules of
C's Annex G. Zeros, infinities and NaNs must match exactly, with the signs that C fixes.
"""

import functools

import ml_dtypes
import numpy as np
import pytest
from accuracy import BINARY, COMPLEX, UNARY, apply, edge_values, floor_of
from mpmath import mp
from scipy import special

pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.parametrize("platform", ["cpu", "cuda-sim", "interpreter"]),
]

INF, NAN = np.inf, np.nan
FLOATS = [np.float64, np.float32, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2]
real_types = pytest.mark.parametrize("dtype", FLOATS)
complex_types = pytest.mark.parametrize("dtype", [np.complex64, np.complex128])


def pairs(values):
    return [axis.ravel() for axis in np.meshgrid(values, values, indexing="ij")]


def join(real, imag):
    return np.stack(np.broadcast_arrays(real, imag), -1).view(np.result_type(real, 1j))[..., 0]


def complex_grid(dtype, few=False):
    info = np.finfo(dtype)
    sizes = [0, 1, 3, info.max, INF] if few else [0, 0.5, 1, 2, 3, 1000, info.max, INF]
    sizes = np.array([*sizes, info.smallest_subnormal], info.dtype)
    return join(*pairs(np.array([*sizes, *-sizes, NAN], info.dtype)))


def check(got, exact, *operands, open_sign=False, scale=0):
    """Other values need only be near: the tests of accuracy hold them to their bounds."""
    info = ml_dtypes.finfo(got.dtype)
    expected, got = exact.astype(got.dtype).astype(np.float64), got.astype(np.float64)
    got, expected = (np.where(open_sign, abs(x), x) for x in (got, expected))
    is_same = (got == expected) & (np.signbit(got) == np.signbit(expected))
    share = float(info.eps) * (1 if info.bits <= 16 else 16)
    slack = share * np.maximum(abs(expected), scale) + float(info.smallest_subnormal)
    is_inexact = np.isfinite(expected) & (exact != 0)
    is_right = is_same | np.isnan(got) & np.isnan(expected)
    is_right |= is_inexact & (abs(got - expected) <= slack)
    wrong = zip(*(x[~is_right].tolist() for x in (*operands, got, expected)), strict=True)
    assert is_right.all(), f"operands, result, expected: {list(wrong)[:8]}"


def check_parts(got, exact, *operands, open_real=False, open_imag=False):
    size = np.nan_to_num(abs(exact).astype(np.float64), posinf=0)
    check(got.real, exact.real, *operands, open_sign=open_real, scale=size)
    check(got.imag, exact.imag, *operands, open_sign=open_imag, scale=size)


# Real functions


@real_types
def test_real_functions(dtype, platform):
    x = edge_values(dtype).astype(np.float64)
    for opcode, got in apply(list(UNARY), x.astype(dtype), platform=platform).items():
        exact = UNARY[opcode].in_numpy(x)
        check(got, exact, np.full(len(x), opcode), x, scale=floor_of(opcode, x))


@real_types
def test_real_functions_of_two_operands(dtype, platform):
    referees = {name: truth.in_numpy for name, truth in BINARY.items()} | {"divide": np.divide}
    x, y = pairs(edge_values(dtype).astype(np.float64))
    for opcode, got in apply(list(referees), *np.array([x, y], dtype), platform=platform).items():
        check(got, referees[opcode](x, y), np.full(len(x), opcode), x, y)


@real_types
def test_zeta_and_polygamma(dtype, platform):
    info = ml_dtypes.finfo(dtype)
    orders = np.array([-INF, -1, -0.0, 0, 0.5, 1, 2, 2.5, 3, 4, NAN], dtype)
    sizes = np.array([0, info.smallest_subnormal, 0.5, 1, 2, info.max, INF, NAN], dtype)
    grid = [axis.ravel() for axis in np.meshgrid(orders, np.concatenate([sizes, -sizes]))]
    got = apply(["zeta", "polygamma"], *grid, platform=platform)
    s, q = (x.astype(np.float64) for x in grid)
    check(got["zeta"], np.where(np.isnan(s), NAN, special.zeta(s, q)), s, q)
    polygamma = np.where((s >= 0) & (s % 1 == 0), special.polygamma(s, q), NAN)
    check(got["polygamma"], polygamma, s, q, scale=floor_of("digamma", q) * (s == 0))


def test_zeta_and_polygamma_of_extreme_orders(platform):
    q = np.array([0, 0.5, 1, 2, INF, -0.25, -0.5, -0.75])
    for s, zeta, polygamma in [
        (INF, [INF, INF, 1, 0, 0, INF, INF, INF], [NAN] * 8),
        (1e300, [INF, INF, 1, 0, 0, INF, INF, INF], [-INF] * 4 + [-0.0, INF, -INF, -INF]),
        (5001, [INF, INF, 1, 0, 0, -INF, 0, INF], [INF] * 4 + [0, INF, INF, INF]),
    ]:
        got = apply(["zeta", "polygamma"], np.full(8, s, float), q, platform=platform)
        check(got["zeta"], np.array(zeta), q)
        check(got["polygamma"], np.array(polygamma), q)


def test_polygamma_where_its_factors_leave_the_range(platform):
    cases = [(20, 1e16), (100, 1e4), (101, 3), (171, 40), (200, 500), (1000, 400), (3000, 1100)]
    n, x = np.array(cases).T
    with mp.workprec(200):
        exact = np.array([float(mp.psi(*case)) for case in cases])
    got = apply(["polygamma"], n, x, platform=platform)["polygamma"]
    assert (abs(got - exact) <= (4 + 3 * n) * np.spacing(abs(exact))).all()


# Complex functions


def by_parts(function, z):
    return join(function(z.real), function(z.imag))


def exp(z):
    """StableHLO's tests fix the values with two infinite parts."""
    return np.where(np.isinf(z.imag), complex(NAN, NAN), np.exp(z))


def exp2(z):
    with mp.workprec(1200):
        angles = [
            y * np.log(2) if not 4 < abs(y) < INF else float(float(y) * mp.ln2 % (2 * mp.pi))
            for y in z.imag
        ]
    return np.exp(join(z.real * np.log(z.real.dtype.type(2)), np.array(angles, z.real.dtype)))


def expm1(z):
    return np.where(abs(z) < 0.25, np.expm1(z), np.exp(z) - 1)


def log1p(z):
    series = join(np.where(z == 0, z.real, z.real + z.imag**2 / 2), z.imag)
    return np.where(abs(z) < 1e-30, series, np.log(join(1 + z.real, z.imag)))


def rsqrt(z):
    root = np.sqrt(z)
    limit = join(np.where(z == 0, INF, 0).astype(z.real.dtype), np.copysign(0, -z.imag))
    return np.where((z == 0) | np.isinf(z), limit, by_parts(lambda x: x / abs(z), root.conj()))


def logistic(z):
    """(1 + tanh(z / 2)) / 2, or exp(z) where that cancels."""
    half = by_parts(lambda x: x / 2, np.tanh(by_parts(lambda x: x / 2, z)))
    return np.where(z.real < -100, np.exp(z), join(0.5 + half.real, half.imag))


def sign(z):
    is_open = np.isnan(z) | np.isinf(z.real) & np.isinf(z.imag)
    unit = by_parts(lambda x: np.where(np.isinf(x), np.sign(x), x / abs(z)), z)
    return np.where(is_open, complex(NAN, NAN), np.where(z == 0, 0, unit))


IN_C = {name: truth.in_numpy for name, truth in UNARY.items() if name in COMPLEX} | {
    "abs": np.abs,
    "sign": sign,
    "rsqrt": rsqrt,
    "cbrt": lambda z: np.exp(by_parts(lambda x: x / 3, np.log(z))),
    "exponential": exp,
    "exp2": exp2,
    "exponential-minus-one": expm1,
    "logistic": logistic,
    "log2": lambda z: by_parts(lambda x: x / np.log(x.dtype.type(2)), np.log(z)),
    "log-plus-one": log1p,
}


def open_signs(opcode, z):
    """Where Annex G writes ±: for the real part, and for the imaginary one."""
    x, y = z.real, z.imag
    if opcode in ("sine", "cosine", "tan", "asin", "atan"):
        twin = {"sine": "sinh", "cosine": "cosh"}.get(opcode, opcode + "h")
        real, imag = open_signs(twin, join(y, x))
        return (real, imag) if opcode == "cosine" else (imag, real)
    lost, never = ~np.isfinite(y), np.zeros(len(z), bool)
    return {
        "sqrt": (never, np.isnan(y)),
        "rsqrt": (never, np.isnan(y)),
        "sinh": (lost, never),
        "cosh": (never, lost | np.isnan(x)),
        "tanh": (never, lost),
        "asinh": (np.isnan(x), never),
        "acos": (never, np.isnan(y)),
        "acosh": (never, np.isnan(y)),
        "atanh": (np.isnan(x), never),
        **dict.fromkeys(["exponential", "exp2", "exponential-minus-one", "logistic"], (lost, lost)),
    }.get(opcode, (never, never))


@functools.cache
def of_complex_numbers(dtype, platform):
    return apply(list(IN_C), complex_grid(dtype), platform=platform)


@complex_types
@pytest.mark.parametrize("opcode", IN_C)
def test_complex_functions(opcode, dtype, platform):
    z, got = complex_grid(dtype), of_complex_numbers(dtype, platform)[opcode]
    real, imag = open_signs(opcode, z)
    check_parts(got, IN_C[opcode](z.astype(np.clongdouble)), z, open_real=real, open_imag=imag)


@functools.cache
def of_complex_pairs(dtype, platform):
    z, w = pairs(complex_grid(dtype, few=True))
    return z, w, apply(["divide", "power", "atan2"], z, w, platform=platform)


def assert_where(condition, holds, *operands):
    assert condition.any()
    assert holds[condition].all(), [x[condition & ~holds][:8].tolist() for x in operands]


@complex_types
def test_complex_quotients(dtype, platform):
    z, w, results = of_complex_pairs(dtype, platform)
    got, is_number = results["divide"], np.isfinite(z) & (z != 0)
    is_infinity = np.isinf(z) & np.isfinite(w) | is_number & (w == 0)
    is_zero = np.isfinite(z) & np.isinf(w)
    is_usual = np.isfinite(z) & np.isfinite(w) & (w != 0)
    assert_where(is_infinity, np.isinf(got), z, w, got)
    assert_where(is_zero, got == 0, z, w, got)
    is_undefined = ~(is_infinity | is_zero | is_usual) & ~(np.isnan(z) & (w == 0))
    assert_where(is_undefined, np.isnan(got.real) & np.isnan(got.imag), z, w, got)
    assert_where(is_usual, ~np.isnan(got), z, w, got)
    # The signs of zeros are those of the plain formula.
    is_plain = is_usual & np.isin(abs(np.array([z.real, z.imag, w.real, w.imag])), [0, 1, 3]).all(0)
    z, w, got = z[is_plain], w[is_plain], got[is_plain]
    top = join(z.real * w.real + z.imag * w.imag, z.imag * w.real - z.real * w.imag)
    check_parts(got, by_parts(lambda x: x / (w.real**2 + w.imag**2), top), z, w)


@complex_types
def test_complex_powers(dtype, platform):
    z, w, results = of_complex_pairs(dtype, platform)
    got = results["power"]
    assert_where((w == 0) | (z == 1), got == 1, z, w, got)
    # The logarithm of the result's magnitude, where it needs no product of 0 and inf.
    log = np.log(z.astype(complex)).astype(np.clongdouble)
    growth = w.real * log.real - w.imag * log.imag
    assert_where(growth > 1000, np.isinf(got), z, w, got)
    assert_where(growth < -1000, got == 0, z, w, got)
    is_real = (z.imag == 0) & (w.imag == 0) & ~np.signbit(z.real) & ~np.isnan(z + w)
    z, w, got = z[is_real], w[is_real], got[is_real]
    exact = z.real.astype(np.longdouble) ** w.real
    assert_where(exact >= 0, got.imag == 0, z, w, got)
    np.testing.assert_allclose(got.real, exact.astype(got.real.dtype), rtol=1e-6)


@complex_types
def test_complex_atan2(dtype, platform):
    y, x, results = of_complex_pairs(dtype, platform)
    got = results["atan2"]
    assert_where(~np.isnan(y) & ~np.isnan(x), ~np.isnan(got), y, x, got)
    is_real = (y.imag == 0) & (x.imag == 0)
    exact = np.arctan2(y.real.astype(np.float64), x.real)
    check_parts(got[is_real], join(exact, y.imag)[is_real], y[is_real], x[is_real])
    # Beside 1 it is atan, with its poles at ±i and its limits.
    is_atan = (x == 1) & (y.real != 0) & ~np.isnan(y) | (x == 1) & (abs(y) <= 1)
    assert_where(is_atan, np.isclose(got, np.arctan(y), 1e-6, 1e-6), y, got)
