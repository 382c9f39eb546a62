"""The compiled real functions, against NumPy and SciPy in a wider type, and against mpmath."""

import functools
import platform

import ml_dtypes
import numpy as np
import pytest
from accuracy import (
    BINARY,
    UNARY,
    apply,
    edge_values,
    floor_of,
    operands_for,
    sample,
    sampled_errors,
    sweep_f32,
    ulps,
)
from mpmath import mp

import xhlo

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# The nearest that any f32, and any f64, comes to a multiple of pi / 2.
HARDEST_ANGLES = {np.float32: 16367173 * 2.0**72, np.float64: 6381956970095103 * 2.0**797}


@functools.cache
def results(dtype):
    if np.dtype(dtype).itemsize == 2:
        x = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    else:
        count = 20_000 if dtype is np.float32 else 120
        x = np.concatenate(
            [edge_values(dtype), [dtype(HARDEST_ANGLES[dtype])], sample(dtype, count)]
        )
    return x, apply(list(UNARY), x)


def assert_within(bound, errors, *operands):
    worst = errors.argmax()
    assert errors[worst] <= bound, f"at {[x[worst] for x in operands]}"


def errors_from_numpy(opcode, got, *operands):
    exact = (UNARY | BINARY)[opcode].in_numpy(*(x.astype(np.float64) for x in operands))
    return ulps(got, exact, floor_of(opcode, operands[0]))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("opcode", UNARY)
def test_every_16_bit_input(opcode, dtype):
    x, got = results(dtype)
    assert_within(1, errors_from_numpy(opcode, got[opcode], x), x)


@pytest.mark.parametrize("opcode", UNARY)
def test_f32(opcode):
    x, got = results(np.float32)
    is_computed_in_f64 = opcode in ("lgamma", "digamma", "bessel-i1e")
    bound = 1 if is_computed_in_f64 else UNARY[opcode].ulps
    assert_within(bound, errors_from_numpy(opcode, got[opcode], x), x)


@pytest.mark.parametrize("opcode", UNARY)
def test_f64(opcode):
    x, got = results(np.float64)
    got, exact = got[opcode], UNARY[opcode].in_numpy(x)
    is_edge = ~np.isfinite(x) | ~np.isfinite(exact) | (x == 0)
    assert_same(got[is_edge], exact[is_edge])
    x, got = x[~is_edge], got[~is_edge]
    assert_within(UNARY[opcode].ulps, sampled_errors(opcode, got, x), x)


def assert_same(got, exact):
    np.testing.assert_array_equal(got, exact)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(exact[got == 0]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("opcode", BINARY)
def test_two_operands(opcode, dtype):
    grid = [axis.ravel() for axis in np.meshgrid(edge_values(dtype), edge_values(dtype))]
    x, y = map(np.concatenate, zip(grid, operands_for(opcode, dtype, 200), strict=True))
    got, exact = apply([opcode], x, y)[opcode], BINARY[opcode].in_numpy(x, y)
    is_edge = np.any([~np.isfinite(v) | (v == 0) for v in (x, y, exact)], axis=0)
    np.testing.assert_allclose(got[is_edge], exact[is_edge], rtol=4 * np.finfo(dtype).eps)
    assert_same(got[exact == 0], exact[exact == 0])
    x, y, got = x[~is_edge], y[~is_edge], got[~is_edge]
    assert_within(BINARY[opcode].ulps, sampled_errors(opcode, got, x, y), x, y)


def test_powers_with_constant_exponents():
    x, exponents = results(np.float32)[0], [-1, -0.5, 0.5, 1, 1.5, 2, 3, 4, 5]
    lines = [
        f"p{k} = power(x, f32[{len(x)}] broadcast(f32[] constant({y})))"
        for k, y in enumerate(exponents)
    ]
    powers = ", ".join(f"p{k}" for k in range(len(lines)))
    text = "\n".join(
        [f"ENTRY m {{ x = f32[{len(x)}] parameter(0)", *lines, f"r = tuple({powers}) }}"]
    )
    for y, got in zip(exponents, xhlo.compile(text)(x), strict=True):
        assert_within(4, errors_from_numpy("power", got, x, np.full_like(x, y)), x)


def test_zeta_and_polygamma():
    orders, q = (
        axis.ravel() for axis in np.meshgrid([2.0, 3, 7, 20], [-2.25, 1e-3, 0.7, 5, 40, 1e6])
    )
    got = apply(["zeta", "polygamma"], orders, q)
    with mp.workprec(300):
        zeta = [float(mp.zeta(s, a).real) for s, a in zip(orders, q, strict=True)]
        polygamma = [float(mp.psi(int(n), a)) for n, a in zip(orders, q, strict=True)]
    for opcode, exact in ("zeta", zeta), ("polygamma", polygamma):
        assert (abs(got[opcode] - exact) <= (4 + orders) * np.spacing(np.abs(exact))).all()


def test_scalar_code_gives_the_same_bits_as_vector_code():
    x, got = results(np.float32)
    run = xhlo.compile("ENTRY m { x = f32[] parameter(0)\n r = tuple(sine(x), cosine(x)) }")
    sines, cosines = np.array([run(value) for value in x[:2000]]).T
    assert_same(sines, got["sine"][:2000])
    assert_same(cosines, got["cosine"][:2000])


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other processors all have FMA")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_bounds_hold_without_fma(dtype):
    x = sample(dtype, 120)
    x = np.concatenate([x, edge_values(dtype)])
    for opcode, got in apply(["exponential", "log", "tanh", "sine"], x, cpu="x86-64-v2").items():
        exact = UNARY[opcode].in_numpy(x)
        is_edge = ~np.isfinite(x) | ~np.isfinite(exact) | (x == 0)
        assert_same(got[is_edge], exact[is_edge])
        assert sampled_errors(opcode, got[~is_edge], x[~is_edge]).max() <= 2


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other processors all have FMA")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_remainders_are_exact_without_fma(dtype):
    values = np.concatenate([edge_values(dtype), sample(dtype, 40)])
    x, y = (axis.ravel() for axis in np.meshgrid(values, values))
    assert_same(apply(["remainder"], x, y, cpu="x86-64-v2")["remainder"], np.fmod(x, y))


def test_the_sweep_of_f32_tells_good_from_bad():
    assert 0.5 < sweep_f32("tanh", stride=40_009)[0] <= 2
    assert sweep_f32("tanh", stride=40_009, fast_math=True)[0] > 2


@pytest.mark.parametrize("platform", ["cpu", "cuda-sim", "interpreter"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
def test_powers_of_two_are_exact(dtype, platform):
    info = np.finfo(dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    whole, powers = exponents.astype(dtype), np.ldexp(1.0, exponents).astype(dtype)
    np.testing.assert_array_equal(apply(["exp2"], whole, platform=platform)["exp2"], powers)
    np.testing.assert_array_equal(apply(["log2"], powers, platform=platform)["log2"], whole)
