"""Runs a program on the simulator, and on a GPU if there is one, against the interpreter."""

import re

import jax
import numpy as np
import pytest
from handwritten import has_gpu

import xhlo
from xhlo.driver.compiler import lower
from xhlo.machine.target import Target

PLATFORMS = ["cuda-sim", "cuda"] if has_gpu() else ["cuda-sim"]

both_kinds_of_tensor_cores = pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])


def platforms_for(arch):
    """Only Hopper runs code for sm_90a."""
    if arch == "sm_90a" and has_gpu():
        from xhlo.runtime.cuda.driver import current_gpu

        return PLATFORMS[: 1 + (current_gpu().compute_capability == 90)]
    return PLATFORMS


def random(dtype, *shape, seed=0):
    """Floats are small whole numbers, so that their sums are exact in any order."""
    rng, dtype = np.random.default_rng([seed, *shape]), np.dtype(dtype)
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    real, imag = rng.integers(-4, 5, (2, *shape))
    return np.asarray(real + 1j * imag if dtype.kind == "c" else real).astype(dtype)


def text_of(program, arguments):
    if isinstance(program, str):
        return program
    with jax.enable_x64(True):
        return jax.jit(program, keep_unused=True).lower(*arguments).as_text("hlo")


def lowered(text, passes=None, arch=None):
    return lower(xhlo.parse(text), Target(platform="cuda-sim", gpu_arch=arch or "sm_80"), passes)


def kernels_of(program):
    """The kinds of the kernels, in the order of their first launch."""
    return [re.sub(r"_\d+$", "", kernel.symbol) for kernel in program.device_kernels]


def check(program, *arguments, kernels=None, tolerance=0.0, passes=None, arch=None):
    """`program` is HLO text or a JAX function. It must become just the `kernels` that are named."""
    text = text_of(program, arguments)
    if kernels is not None:
        assert kernels_of(lowered(text, passes, arch)) == kernels.split()
    expected = jax.tree.leaves(xhlo.compile(text, "interpreter")(*arguments))
    for platform in platforms_for(arch):
        run = xhlo.compile(text, platform, cache=False, passes=passes, gpu_arch=arch)
        results = jax.tree.leaves(run(*arguments))
        for got, want in zip(results, expected, strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            if want.dtype.kind in "biu":
                np.testing.assert_array_equal(got, want, platform)
            else:
                got, want = got.astype(np.complex128), want.astype(np.complex128)
                np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=platform)
