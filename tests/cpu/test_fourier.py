"""Fourier transforms, in the CPU's kernel and split into such kernels."""

import re
from random import Random

import numpy as np
import pytest
from machines import OnMachinePass
from schedules.drawing import pipeline_drawing

import xhlo
from xhlo.analysis.fourier import LONGEST
from xhlo.dialects import context, loop
from xhlo.dialects.hlo.schedules.cpu import Fourier
from xhlo.dialects.types.elements import BY_DTYPE
from xhlo.driver import compiler
from xhlo.driver.options import resolve_target
from xhlo.driver.stages import advance
from xhlo.extend import build_module, hlo, tensor
from xhlo.frontend import print_hlo
from xhlo.pipelines import pipeline

TYPES = "FFT", "IFFT", "RFFT", "IRFFT"


def case(fft_type, batch, length, dtype="c8", before=lambda x: x, after=lambda y: y):
    shape = [*batch, *length]
    if fft_type == "IRFFT":
        shape[-1] = length[-1] // 2 + 1
    real, imag = np.random.default_rng(shape).standard_normal((2, *shape))
    x = (real + 1j * imag).astype(dtype)
    x = x.real.copy() if fft_type == "RFFT" else x
    settings = {"fft_type": fft_type, "fft_length": length}

    def main(x):
        return after(*x.builder.emit(hlo.FftOp, before(x), **settings))

    return build_module(main, tensor(x.shape, BY_DTYPE[x.dtype])), x


def check(module, x, platform="cpu"):
    expected = xhlo.compile(module, "interpreter")(x)
    got = xhlo.compile(module, platform, cache=False)(x)
    tolerance = 2e-15 if np.finfo(x.dtype).bits == 64 else 6e-7
    np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * abs(expected).max())


@pytest.mark.parametrize("fft_type", TYPES)
@pytest.mark.parametrize(
    ("batch", "length", "dtype"),
    [
        ((), (1,), "c8"),
        ((), (2,), "c8"),
        ((3,), (2 * 7 * 11,), "c16"),
        ((21,), (2 * 13 * 8,), "c8"),
        ((2,), (45, 240), "c8"),
        ((5,), (6, 10, 4), "c16"),
        ((), (6000,), "c8"),
        ((9,), (37, 34), "c16"),
        ((4,), (1009,), "c8"),  # Rader
        ((2,), (263,), "c16"),  # Bluestein
        ((5,), (17 * 19,), "c8"),
        ((), (2 * 4099,), "c8"),
    ],
    ids=str,
)
def test_every_kind_of_length(fft_type, batch, length, dtype):
    check(*case(fft_type, batch, length, dtype))


def test_a_module_that_was_simplified_for_the_cpu_still_runs_on_a_gpu():
    module, x = case("IRFFT", (2,), (12, 10))
    resolve_target(platform="cpu").attach(module)
    advance(module, "simplified")
    assert "hlo.fft" in str(module)
    check(module, x, "cuda-sim")


def test_producers_are_computed_in_the_kernel():
    module, x = case("FFT", (), (24, 24), before=lambda x: (x * x[0]).swap())
    check(module, x)
    for each in pipeline():
        each.apply(context(), module)
    assert len(loop.kernels_of(module)) == 2


@pytest.mark.parametrize(
    ("fft_type", "batch", "length", "after", "kernels"),
    [
        ("RFFT", (9,), (21,), lambda y: y.apply(hlo.AbsOp), 1),
        ("IRFFT", (9,), (20,), lambda y: y * y + np.arange(20), 1),
        ("FFT", (), (4096,), lambda y: y.conjugate() * np.arange(4096), 2),
        ("FFT", (8,), (8,), lambda y: y + y.swap(), 2),
    ],
)
def test_consumers_of_the_same_element_are_computed_in_the_kernel(
    fft_type, batch, length, after, kernels
):
    module, x = case(fft_type, batch, length, after=after)
    check(module, x)
    advance(module, "loops")
    assert len(loop.kernels_of(module)) == kernels


@pytest.mark.parametrize("fill", [0, 1])
def test_padded_rows(fill):
    check(*case("RFFT", (), (9, 11), before=lambda x: x[:4, :5].pad([1, 0], [4, 6], fill)))


def test_a_long_transform_makes_its_twiddle_factors_from_short_tables():
    module, x = case("FFT", (), (3 << 15,))
    check(module, x)
    advance(module, "fused")
    assert (
        max(
            op.array.size
            for op in module.walk()
            if isinstance(op, hlo.ConstantOp) and not op.is_splat
        )
        < x.size / 8
    )


def test_transforms_of_different_lengths_share_their_stages():
    module, _ = case("FFT", (), (48, 192))
    text = compiler.lower(module, resolve_target(platform="cpu")).host_ir
    assert len(re.findall(r"call void @butterflies", text)) == 3 + 4
    assert len(re.findall(r"define .* @butterflies", text)) == 2


def test_a_nan_stays_in_its_own_transform():
    module, x = case("RFFT", (11,), (16,))
    x[4, 3] = np.nan
    is_spoilt = np.isnan(xhlo.compile(module, cache=False)(x)).any(axis=1)
    assert is_spoilt.tolist() == [row == 4 for row in range(11)]


@pytest.mark.parametrize("fft_type", TYPES)
def test_any_legal_schedule_gives_the_same_values(fft_type):
    module, x = case(fft_type, (3,), (7, 36))
    expected, drawn = xhlo.compile(module, cache=False)(x), []
    for seed in range(4):
        got = xhlo.compile(module, passes=pipeline_drawing("cpu", Random(seed), drawn))(x)
        np.testing.assert_allclose(got, expected, rtol=0, atol=6e-7 * abs(expected).max())
    assert len({each for each in drawn if isinstance(each, Fourier)}) > 3


@pytest.mark.parametrize("bits", [128, 512])
@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_the_longest_transforms_fit_the_stack_with_any_vectors(bits, dtype):
    module, x = case("RFFT", (17,), (2 * LONGEST,), dtype)
    got = xhlo.compile(module, passes=[OnMachinePass({"vector_bits": bits}), *pipeline()])(x)
    np.testing.assert_array_equal(got, xhlo.compile(module, cache=False)(x))


def test_a_gpu_refuses_a_kernel_that_was_formed_for_the_cpu():
    module, _ = case("FFT", (8,), (8,))
    resolve_target(platform="cpu").attach(module)
    advance(module, "fused")
    with pytest.raises(xhlo.UnsupportedError, match=r"hlo\.dft"):
        xhlo.compile(module, "cuda-sim", cache=False)


def test_a_fused_transform_is_printed_as_xlas_own_op():
    text = "ENTRY m {x = f32[8,16,12] parameter(0) y = fft(x), fft_type=RFFT, fft_length={16,12} }"
    advance(module := xhlo.parse(text), "fused")
    printed = print_hlo(module)
    assert "hlo.dft" in str(module) and " dft(" not in printed
    x = np.random.default_rng(0).standard_normal((8, 16, 12), np.float32)
    np.testing.assert_allclose(xhlo.compile(printed)(x), np.fft.rfft2(x), atol=1e-4)
