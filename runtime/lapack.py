"""The custom calls that `jnp.linalg` and `jax.scipy.linalg` emit, carried out by SciPy's LAPACK.

A routine below works on one matrix. It gets its LAPACK or BLAS function, then the operands, and the
call's attributes by name; it returns the results in the order that jaxlib gives them. A result that
the attributes turn off may be `None`.
"""

import re
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xhlo.errors import UnsupportedError
from xhlo.runtime.abi import Extern

Matrix: TypeAlias = NDArray[Any]
Results: TypeAlias = tuple[Any, ...]
Routine: TypeAlias = Callable[..., Results]

_BLOCK = 64
"""Columns of workspace. With SciPy's default, the least, LAPACK falls back to unblocked code."""

_ROUTINES: dict[str, Routine] = {}


def _routine(real: str, complex: str = "") -> Callable[[Routine], Routine]:
    def register(routine: Routine) -> Routine:
        for name in f"s{real}", f"d{real}", f"c{complex or real}", f"z{complex or real}":
            _ROUTINES[f"lapack_{name}_ffi"] = routine
        return routine

    return register


@_routine("potrf")
def _cholesky(potrf: Any, a: Matrix, *, uplo: str) -> Results:
    return potrf(a, lower=uplo == "L", clean=False)


@_routine("trsm")
def _triangular_solve(
    trsm: Any, a: Matrix, b: Matrix, *, side: str, uplo: str, trans_x: str, diag: str
) -> Results:
    transpose = "NTC".index(trans_x)
    return (
        trsm(1, a, b, side=side == "R", lower=uplo == "L", trans_a=transpose, diag=diag == "U"),
    )


@_routine("getrf")
def _lu(getrf: Any, a: Matrix) -> Results:
    lu, pivots, info = getrf(a)
    return lu, pivots + 1, info


@_routine("geqrf")
def _qr(geqrf: Any, a: Matrix) -> Results:
    return geqrf(a, lwork=_BLOCK * a.shape[1])[:2]


@_routine("geqp3")
def _pivoted_qr(geqp3: Any, a: Matrix, leading: Matrix) -> Results:
    if leading.any():
        raise UnsupportedError("SciPy's geqp3 cannot be told which columns must lead")
    return geqp3(a, lwork=_BLOCK * (a.shape[1] + 1))[:3]


@_routine("orgqr", "ungqr")
def _householder_product(orgqr: Any, a: Matrix, taus: Matrix) -> Results:
    return orgqr(a, taus, lwork=_BLOCK * a.shape[1])[:1] if taus.size else (np.eye(*a.shape),)


@_routine("ormqr", "unmqr")
def _householder_multiply(
    ormqr: Any, a: Matrix, taus: Matrix, c: Matrix, *, left: bool, transpose: bool
) -> Results:
    adjoint = "C" if np.iscomplexobj(a) else "T"
    side, how = "L" if left else "R", adjoint if transpose else "N"
    return ormqr(side, how, a[:, : taus.size], taus, c, _BLOCK * (max(c.shape) + _BLOCK + 1))[:1]


@_routine("syevd", "heevd")
def _eigh(syevd: Any, a: Matrix, *, mode: str, uplo: str) -> Results:
    values, vectors, info = syevd(a, compute_v=mode == "V", lower=uplo == "L")
    return vectors, values, info


@_routine("gesdd")
@_routine("gesvd")
def _svd(gesdd: Any, a: Matrix, *, mode: str) -> Results:
    # On such input the iterations may never end.
    if not np.isfinite(a).all():
        return a, None, None, None, -4
    u, s, vt, info = gesdd(a, compute_uv=mode != "N", full_matrices=mode == "A")
    return (a, s, None, None, info) if mode == "N" else (a, s, u, vt, info)


@_routine("geev")
def _eig(geev: Any, a: Matrix, *, compute_left: str, compute_right: str) -> Results:
    if not np.isfinite(a).all():
        return *[None] * (3 if np.iscomplexobj(a) else 4), -4
    wanted = compute_left == "V", compute_right == "V"
    *values, left, right, info = geev(a, compute_vl=wanted[0], compute_vr=wanted[1])
    unpack = np.asarray if np.iscomplexobj(a) else partial(_conjugate_pairs, values[1])
    vectors = [
        unpack(v) if is_wanted else None for v, is_wanted in zip((left, right), wanted, strict=True)
    ]
    return *values, *vectors, info


def _conjugate_pairs(imaginary_parts: Matrix, packed: Matrix) -> Matrix:
    """The real routine stores the vectors x + iy and x - iy as the two columns x and y."""
    vectors, first = packed + 0j, np.flatnonzero(imaginary_parts > 0)
    vectors[:, first] += 1j * packed[:, first + 1]
    vectors[:, first + 1] = vectors[:, first].conj()
    return vectors


@_routine("gees")
def _schur(gees: Any, a: Matrix, *, mode: str, sort: str) -> Results:
    if sort != "N":
        raise UnsupportedError("a Schur decomposition cannot be sorted")
    form, count, *values, vectors, _, info = gees(_select_none, a, compute_v=mode == "V")
    return form, vectors if mode == "V" else None, *values, count, info


def _select_none(*_eigenvalue: complex) -> bool:
    return False


@_routine("gehrd")
def _hessenberg(gehrd: Any, a: Matrix, *, low: int, high: int) -> Results:
    return gehrd(a, lo=low - 1, hi=high - 1, lwork=_BLOCK * len(a)) if len(a) > 1 else (a, None, 0)


@_routine("sytrd", "hetrd")
def _tridiagonal(sytrd: Any, a: Matrix, *, uplo: str) -> Results:
    return sytrd(a, lower=uplo == "L", lwork=_BLOCK * len(a))


@_routine("gtsv")
def _tridiagonal_solve(
    gtsv: Any, below: Matrix, diagonal: Matrix, above: Matrix, b: Matrix
) -> Results:
    if len(diagonal) == 1:
        return None, None, None, b / diagonal, int(diagonal[0] == 0)
    return None, None, None, *gtsv(below[1:], diagonal, above[:-1], b)[3:]


TARGETS = _ROUTINES.keys()


def bind(call: Extern) -> Callable[..., list[Matrix]]:
    try:
        linalg: Any = import_module("scipy.linalg")
    except ImportError:
        raise UnsupportedError(f"{call.target} needs SciPy: install xhlo[lapack]") from None
    name = call.target.split("_")[1]
    function = getattr(linalg.lapack, name, None) or getattr(linalg.blas, name)
    routine = partial(_ROUTINES[call.target], function, **_attributes(call.config))
    return partial(_over_batch, routine, call)


def _attributes(config: str) -> dict[str, str | int]:
    """Of `{uplo = 76 : ui8, low = 1 : i32, left = true}`. A ui8 is one of LAPACK's letters."""
    attributes: dict[str, str | int] = {}
    for name, value, type in re.findall(r"(\w+) = (true|false|\d+)(?: : (\w+))?", config):
        if value in ("true", "false"):
            attributes[name] = value == "true"
        else:
            attributes[name] = chr(int(value)) if type == "ui8" else int(value)
    return attributes


def _over_batch(routine: Routine, call: Extern, *operands: Matrix) -> list[Matrix]:
    """Matrices are column-major in memory, so they come and go transposed."""
    results = [np.zeros(result.shape, result.dtype) for result in call.results]
    matrix = max(operands, key=np.ndim)
    for at in np.ndindex(matrix.shape[:-2] if matrix.size else (0,)):
        values = routine(*(operand[at].T for operand in operands))
        for result, value in zip(results, values, strict=True):
            if value is not None:
                result[at] = np.transpose(value)
    return results
