"""jaxlib's perturbed tridiagonal solve gives what it gives under XLA."""

import jax
import numpy as np
import pytest
from jax.lax.linalg import tridiagonal_solve

import xhlo


def check(target, function, *arguments):
    lowered = jax.jit(function).lower(*arguments)
    assert target in lowered.as_text()
    for platform in "cpu", "interpreter":
        result = xhlo.compile(lowered.as_text(), platform)(*arguments)
        np.testing.assert_allclose(result, lowered.compile()(*arguments), 1e-4, 1e-5, strict=True)


def normal(shape, dtype):
    real, imaginary = np.random.default_rng(0).normal(size=(2, *shape))
    return (real + 1j * imaginary if dtype is np.complex64 else real).astype(dtype)


def perturbed_solve(*system):
    return tridiagonal_solve(*system, perturb_singular=True)


@pytest.mark.parametrize(("size", "dtype"), [(1, np.float32), (6, np.float32), (5, np.complex64)])
def test_a_perturbed_solve_solves_regular_systems(size, dtype):
    system = *normal((3, 2, size), dtype), normal((2, size, 3), dtype)
    check("tridiagonal_solve_perturbed_ffi", perturbed_solve, *system)


def test_a_perturbed_solve_finds_the_null_vector_of_a_singular_system():
    bands = np.float32([[0, 1, 1], [1, 2, 1], [1, 1, 0]])
    x = np.ravel(xhlo.jit(perturbed_solve)(*bands, np.ones((3, 1), np.float32)))
    np.testing.assert_allclose(x / x[0], [1, -1, 1], 1e-5)


@pytest.mark.parametrize(
    ("n", "dtype"), [(1, np.float32), (2, np.complex64), (3, np.float32), (4, np.float32)]
)
def test_a_pivot_is_perturbed_as_under_xla(dtype, n):
    """Many of these systems are singular, and many are regular with rows of unlike scales."""
    rng = np.random.default_rng(n)
    bands = (rng.integers(-1, 2, (3, 200, n)) * rng.choice([1, 1, 2.0**30], (200, n))).astype(dtype)
    bands[0, :, 0] = bands[2, :, -1] = 0
    b = rng.integers(1, 4, (200, n, 2)).astype(dtype)
    got, want = xhlo.jit(perturbed_solve)(*bands, b), perturbed_solve(*bands, b)
    is_finite = np.isfinite(want).all(axis=(1, 2))
    scale = np.abs(want).max(axis=(1, 2), keepdims=True)
    np.testing.assert_allclose((got / scale)[is_finite], (want / scale)[is_finite], atol=1e-4)
