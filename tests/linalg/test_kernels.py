"""The compiled factorisations have small residuals on hard matrices, and LAPACK's conventions."""

from random import Random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.lax import linalg
from linalg.families import adjoint, hard_matrices, noise
from machines import OnMachinePass
from schedules.drawing import pipeline_drawing
from xdsl.passes import ModulePass

import xhlo
from xhlo.dialects import loop
from xhlo.dialects.hlo.schedules.shared import Matrices
from xhlo.pipelines import pipeline


class CallsNothingPass(ModulePass):
    name = "calls-nothing"

    def apply(self, ctx, op):
        assert not any(isinstance(each, loop.ExternOp) for each in op.walk())


def compiled(function, *arguments, platform="cpu", passes=None):
    """A function of NumPy arrays that calls nothing outside its own code."""
    with jax.enable_x64():
        lowered = jax.jit(function).lower(*arguments)
    passes = [*(passes or pipeline(platform)), CallsNothingPass()]
    run = xhlo.compile(lowered.as_text(), platform, passes=passes)
    return lambda *xs: jax.tree.unflatten(lowered.out_tree, jax.tree.leaves(run(*xs)))


def factors(a):
    k = min(a.shape[-2:])
    square, b = a[..., :k, :k], a[..., :k, ::-1]
    return {
        "lu": linalg.lu(a),
        "qr": linalg.qr(a),
        "pivoted": linalg.qr(a, pivoting=True, full_matrices=False),
        "svd": linalg.svd(a),
        "eigh": linalg.eigh(square, lower=k % 2 == 1, symmetrize_input=False),
        "trsm": linalg.triangular_solve(square, b, left_side=True, lower=k % 2 == 0),
        "gtsv": linalg.tridiagonal_solve(b[..., 0], square[..., 0], b[..., k // 2], b),
    }


def norm(x):
    return abs(x).max((-2, -1))


def check_residuals(a, results):
    """Each is bounded as LAPACK's own tests bound it, by a small multiple of the rounding error."""
    (m, n), k, info = a.shape[-2:], min(a.shape[-2:]), np.finfo(a.dtype)
    wide = np.complex128 if info.bits == 32 else np.clongdouble
    a, results = jax.tree.map(lambda x: x.astype(wide) if x.dtype.kind in "fc" else x, (a, results))

    def small(residual, scale):
        bound = 8 * max(m, n) * (info.eps * scale + info.smallest_subnormal)
        assert np.flatnonzero(~(norm(residual) <= bound)).tolist() == []

    def orthonormal(q):
        small(adjoint(q) @ q - np.eye(q.shape[-1]), 1)

    def solves(matrix, x, b):
        """Where the solution neither overflows nor underflows."""
        fits = (norm(x) < info.max) & (abs(x).min((-2, -1), where=x != 0, initial=1) > info.tiny)
        assert fits.mean() > 0.5
        small(matrix[fits] @ x[fits] - b[fits], norm(matrix[fits]) * norm(x[fits]))

    packed, _, order = results["lu"]
    lower, upper = np.tril(packed, -1)[..., :k] + np.eye(m, k), np.triu(packed)[..., :k, :]
    small(lower @ upper - np.take_along_axis(a, order[..., None], -2), norm(upper))
    assert norm(lower).max() < 1.5

    q, r = results["qr"]
    orthonormal(q)
    small(q @ r - a, norm(a))

    q, r, order = results["pivoted"]
    small(q @ r - np.take_along_axis(a, order[:, None], -1), norm(a))
    diagonal = abs(r.diagonal(0, -2, -1))
    small(np.diff(diagonal, prepend=diagonal[:, :1])[:, None].clip(0), norm(a))

    u, s, vt = results["svd"]
    orthonormal(u), orthonormal(vt)
    small(u[..., :k] * s[:, None] @ vt[:, :k] - a, s[:, 0].real)
    assert (np.diff(s.real) <= 0).all() and (s.real >= 0).all()

    square, b, (v, w) = a[:, :k, :k], a[:, :k, ::-1], results["eigh"]
    half = np.tril(square, -1) if k % 2 else np.triu(square, 1)
    hermitian = half + adjoint(half) + square.real * np.eye(k)
    orthonormal(v)
    small(hermitian @ v - v * w[:, None], abs(w).max(-1))
    assert (np.diff(w.real) >= 0).all()

    solves(np.triu(square) if k % 2 else np.tril(square), results["trsm"], b)
    bands = zip((b[..., 0], square[..., 0], b[..., k // 2]), (-1, 0, 1), strict=True)
    solves(sum(band[..., None] * np.eye(k, k=at) for band, at in bands), results["gtsv"], b)


@pytest.mark.parametrize(
    ("platform", "dtype", "m", "n"),
    [
        ("cpu", "f4", 1, 1),
        ("cpu", "f4", 3, 3),
        ("cpu", "f4", 21, 20),
        ("cpu", "f8", 9, 4),
        ("cpu", "c8", 5, 7),
        ("cpu", "c16", 2, 6),
        ("cuda-sim", "c16", 10, 9),
    ],
)
def test_hard_matrices_have_small_residuals_and_bad_ones_spoil_no_others(platform, dtype, m, n):
    a = hard_matrices(dtype, m, n)
    run = compiled(factors, a, platform=platform)
    check_residuals(a, results := run(a))
    spoilt = a.copy()
    spoilt[0::4, -1, 0], spoilt[2::4, 0, 0] = np.nan, np.inf
    others = run(spoilt)
    np.testing.assert_equal(*jax.tree.map(lambda x: x[1::2], (others, results)))
    assert np.isnan(others["svd"][1][::2]).all()
    assert not np.isfinite(others["eigh"][1][2::4]).any()


def test_one_matrix_at_a_time_has_lanes_along_its_rows():
    a = hard_matrices("c8", 11, 13)
    check_residuals(a, compiled(lambda a: lax.map(factors, a), a)(a))


def test_without_lapack_large_matrices_are_compiled_too():
    a = noise(np.random.default_rng(0), "f4", 1, 300, 260).astype("f4") + 20 * np.eye(
        300, 260, 0, "f4"
    )
    passes = [OnMachinePass({"has_lapack": False}), *pipeline()]
    check_residuals(a, compiled(factors, a, passes=passes)(a))


@pytest.mark.parametrize("seed", range(2))
def test_any_legal_schedule_is_right(seed):
    a, drawn = hard_matrices("f4", 3, 2, rounds=2), []
    check_residuals(a, compiled(factors, a, passes=pipeline_drawing("cpu", Random(seed), drawn))(a))
    assert any(isinstance(schedule, Matrices) for schedule in drawn)


def conventions(a):
    k = min(a.shape[-2:])
    square, taus = a[..., :k, :k], a[..., 0, :k] / 8
    return (
        factors(a),
        linalg.cholesky(square @ adjoint(square) + jnp.eye(k) * a[..., :1, :1].real),
        linalg.triangular_solve(
            square, a[..., :k], unit_diagonal=True, transpose_a=True, conjugate_a=True
        ),
        linalg.ormqr(a, taus, a, transpose=True),
        linalg.ormqr(a, taus, a.mT, left=False),
    )


@pytest.mark.parametrize(("dtype", "m", "n"), [("c16", 3, 4), ("f8", 9, 4)])
def test_pivots_signs_and_failures_are_those_of_lapack(dtype, m, n):
    a = noise(np.random.default_rng(1), dtype, 20, m, n)
    with jax.enable_x64():
        expected = jax.jit(conventions)(a)
    for got, want in zip(
        *map(jax.tree.leaves, (compiled(conventions, a)(a), expected)), strict=True
    ):
        np.testing.assert_allclose(got, want, 1e-8, 1e-10, strict=True)


def test_the_signs_of_textbook_examples_are_those_of_lapack():
    a = np.float32([[[2, 1], [1, 2]], [[2, -1], [-1, 2]], [[1, 2], [2, 1]], [[1, 0], [0, 1]]])

    def function(a):
        return jnp.linalg.eigh(a), jnp.linalg.svd(a + jnp.diag(jnp.arange(2, dtype="f4")))

    for got, want in zip(
        *map(jax.tree.leaves, (compiled(function, a)(a), function(a))), strict=True
    ):
        np.testing.assert_allclose(got, want, atol=1e-6)


@pytest.mark.parametrize("platform", ["cpu", "cuda-sim", "interpreter"])
def test_info_tells_the_first_step_that_fails(platform):
    text = """
      a = f32[4,3,3] parameter(0)
      lu = (f32[4,3,3], s32[4,3], s32[4]) custom-call(a), custom_call_target="lapack_sgetrf_ffi"
      u = (f32[4,3,3], s32[4]) custom-call(a), custom_call_target="lapack_spotrf_ffi",
        backend_config={uplo = 85 : ui8}
      singular = s32[4] get-tuple-element(lu), index=2
      indefinite = s32[4] get-tuple-element(u), index=1
      ROOT both = tuple(singular, indefinite)"""
    a = np.float32([np.eye(3), np.ones((3, 3)), np.diag([1, 2, -1]), np.diag([0, 1, 0])])
    np.testing.assert_equal(xhlo.compile(text, platform)(a), ([0, 2, 0, 1], [0, 2, 3, 1]))


@pytest.mark.parametrize("platform", ["cpu", "cuda-sim"])
@pytest.mark.parametrize(("element", "lower"), [("c64", "true"), ("bf16", "false")])
def test_the_ops_of_hlo_mean_what_the_interpreter_says(platform, element, lower):
    text = f"""
      given = f32[5,3,3] parameter(0)
      a = {element}[5,3,3] convert(given)
      factor = cholesky(a), lower={lower}
      x = triangular-solve(a, a), lower={lower}, transpose_a=ADJOINT
      ROOT both = tuple(factor, x)"""
    a = np.random.default_rng(2).random((5, 3, 3), "f4") + np.eye(3, dtype="f4") * 3
    a[1, 1, 1] = -1
    for got, want in zip(
        *(xhlo.compile(text, x)(a) for x in (platform, "interpreter")), strict=True
    ):
        np.testing.assert_allclose(got.astype(complex), want.astype(complex), 1e-5, 1e-6)
