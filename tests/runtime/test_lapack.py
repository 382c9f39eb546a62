"""Each of jaxlib's LAPACK calls gives what it gives under XLA."""

import ctypes

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from differential.xla import execute
from jax.lax import linalg

import xhlo
from xhlo.frontend import print_hlo
from xhlo.runtime.lapack import _thread_controls


def square(a):
    return a[..., :3, :]


def positive(a):
    return a.mT.conj() @ a


def without_phase(vectors):
    """Each column is fixed only up to a factor of magnitude 1."""
    return vectors * jnp.sign(vectors[..., :1, :]).conj()


def eigh(a):
    vectors, values = linalg.eigh(square(a), lower=False, symmetrize_input=False)
    return values, without_phase(vectors)


def eig(a):
    values, left, right = linalg.eig(square(a))
    return values, without_phase(left), without_phase(right)


def schur(a):
    """The phases of the vectors are open, and with them those of the form's entries."""
    form, vectors = linalg.schur(square(a))
    return abs(form), abs(vectors), vectors @ form @ vectors.mT.conj()


def svd(a, **options):
    u, s, vt = linalg.svd(a, **options)
    return s, u.mT.conj() @ u, u[..., :3] * s[..., None, :] @ vt


def multiply_by_q(a):
    packed, taus = jnp.linalg.qr(a, mode="raw")
    return linalg.ormqr(packed.mT, taus, a, transpose=True), linalg.ormqr(
        packed.mT, taus, a.mT, left=False
    )


FUNCTIONS = {
    "potrf": lambda a: (linalg.cholesky(positive(a)), linalg.cholesky(-positive(a))),
    "trsm": lambda a: (
        linalg.triangular_solve(square(a), a, lower=True, unit_diagonal=True),
        linalg.triangular_solve(
            square(a), a.mT, left_side=True, transpose_a=True, conjugate_a=True
        ),
    ),
    "getrf": lambda a: (linalg.lu(a), linalg.lu(a.mT)),
    "geqrf": lambda a: (linalg.qr(a), linalg.qr(a.mT, full_matrices=False)),
    "geqp3": lambda a: linalg.qr(a, pivoting=True),
    "mqr": multiply_by_q,
    "evd": eigh,
    "gesdd": lambda a: (
        svd(a),
        svd(a, full_matrices=False),
        linalg.svd(a * jnp.nan, compute_uv=False),
    ),
    "gesvd": lambda a: svd(a, algorithm=linalg.SvdAlgorithm.QR),
    "geev": eig,
    "gees": schur,
    "gehrd": lambda a: linalg.hessenberg(square(a)),
    "trd": lambda a: linalg.tridiagonal(positive(a)),
    "gtsv": lambda a: linalg.tridiagonal_solve(a[..., 0], a[..., 1] + 4, a[..., 2], a),
}


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_all_routines_match_xla(dtype):
    real, imaginary = np.random.default_rng(0).normal(size=(2, 2, 5, 3))
    a = (real + 1j * imaginary if dtype is np.complex128 else real).astype(dtype)
    with jax.enable_x64():
        lowered = jax.jit(lambda a: {name: f(a) for name, f in FUNCTIONS.items()}).lower(a)
        expected = lowered.compile()(a)
    text = lowered.as_text()
    assert all(f"{name}_ffi" in text for name in FUNCTIONS)
    results = xhlo.compile(text, "interpreter")(a)
    for got, (path, want) in zip(results, jax.tree.leaves_with_path(expected), strict=True):
        bound = 1000 * np.finfo(dtype).eps
        np.testing.assert_allclose(got, want, bound, bound, err_msg=str(path), strict=True)


def reflect(a, count, left):
    c = jnp.ones((2, a.shape[-2], 2), a.dtype)
    return linalg.ormqr(a, jnp.full((2, count), 0.5, a.dtype), c if left else c.mT, left=left)


def at_the_edges(a):
    """What is well defined for any shape, and for singular matrices."""
    m, n = a.shape[-2:]
    results = [linalg.lu(a), linalg.qr(a, pivoting=True)[1], linalg.svd(a, compute_uv=False)]
    results += [reflect(a, count, left) for count in (0, min(m, n)) for left in (False, True)]
    if m >= n:
        results.append(linalg.householder_product(a, jnp.zeros((2, 0), a.dtype)))
    if m == n:
        results += [linalg.cholesky(a), linalg.eigh(a)[1], jnp.linalg.eigvals(a)]
        results += [linalg.schur(a, compute_schur_vectors=False)]
        results.append(linalg.triangular_solve(a, jnp.ones((2, m, 2), a.dtype), left_side=True))
    return results


@pytest.mark.parametrize("form", ["stablehlo", "hlo"])
@pytest.mark.parametrize("shape", [(0, 0), (3, 0), (0, 3), (1, 1), (3, 3)])
def test_empty_singular_and_nan_matrices_match_xla(form, shape):
    lowered = jax.jit(at_the_edges, keep_unused=True).lower(np.zeros((2, *shape), np.float32))
    ours = xhlo.compile(lowered.as_text(form), "interpreter")
    for fill in 0, 1, np.nan:
        a = np.full((2, *shape), fill, np.float32)
        for got, want in zip(ours(a), jax.tree.leaves(at_the_edges(a)), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("operand", "config", "message"),
    [
        ("f32[3]", "{uplo = 76 : ui8}", r"cannot take f32\[3\]"),
        ("f64[3,3]", "{uplo = 76 : ui8}", r"cannot take f64\[3,3\]"),
        ("f32[3,3]", "{}", "lacks uplo"),
        ("f32[3,3]", "{uplo = 88 : ui8}", "does not support uplo = 88"),
        ("f32[3,3]", "{shift = -1.0 : f32, uplo = 76 : ui8}", "does not support shift"),
    ],
)
@pytest.mark.parametrize("platform", ["interpreter", "cpu"])
def test_a_call_that_jax_would_not_make_is_an_error(platform, operand, config, message):
    text = f"""a = {operand} broadcast({operand[:3]}[] constant(1)), dimensions={{}}
      r = ({operand}, s32[]) custom-call(a), custom_call_target="lapack_spotrf_ffi",
        backend_config={config}"""
    with pytest.raises(xhlo.Error, match=f"lapack_spotrf_ffi {message}"):
        xhlo.compile(text, platform)()


def test_xla_runs_the_calls_that_we_print():
    a = np.float32([[1, 2, 3], [4, 5, 7]])
    text = print_hlo(xhlo.parse(jax.jit(jnp.linalg.qr).lower(a).as_text()))
    assert "output_to_operand_aliasing" in text
    for got, want in zip(execute(text, [a]), jnp.linalg.qr(a), strict=True):
        np.testing.assert_array_equal(got, want)


def on_larger_matrices(a):
    """What is left to LAPACK. The choices of phase are LAPACK's on both sides."""
    square = a[:, :66]
    packed, taus = jnp.linalg.qr(a, mode="raw")
    return (
        *(linalg.lu(a), linalg.cholesky(positive(a)), linalg.qr(a, pivoting=True)),
        *(linalg.ormqr(packed.mT, taus, a), linalg.eigh(square), linalg.svd(a)),
        *(linalg.svd(a.at[1, 2, 3].set(jnp.nan), compute_uv=False), linalg.eig(a[:, :5, :5])),
    )


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_compiled_code_shares_a_batch_among_its_threads(dtype):
    real, imaginary = np.random.default_rng(0).normal(size=(2, 3, 70, 66))
    a = real + 1j * imaginary if dtype is np.complex128 else real
    a.flags.writeable, threads = False, _thread_controls()[0]
    with jax.enable_x64():
        lowered = jax.jit(on_larger_matrices).lower(a)
        expected = jax.tree.leaves(lowered.compile()(a))
    # The newest XLA's eigenvectors have other signs than LAPACK's.
    spectra = (scipy.linalg.eig(matrix, left=True) for matrix in a[:, :5, :5])
    expected[-3:] = (np.array(parts, complex) for parts in zip(*spectra, strict=True))
    count = ctypes.CFUNCTYPE(ctypes.c_int)(threads.value) if threads else int
    before = count()
    for got, want in zip(xhlo.compile(lowered.as_text())(a), expected, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-9, strict=True)
    assert count() == before
