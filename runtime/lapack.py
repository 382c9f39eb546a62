"""The custom calls that `jnp.linalg` and `jax.scipy.linalg` emit, carried out by SciPy's LAPACK.

A routine below works on one matrix. It gets its LAPACK or BLAS function, then the operands, and the
call's attributes by name, whose annotations list the letters that it supports. It returns the
results in the order that jaxlib gives them. A result that the attributes turn off may be `None`.
"""

import inspect
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from xhlo.dialects.ir.configs import read_config
from xhlo.errors import InvalidProgramError, UnsupportedError
from xhlo.runtime.abi import Extern

Matrix: TypeAlias = NDArray[Any]
Results: TypeAlias = tuple[Any, ...]
Routine: TypeAlias = Callable[..., Results]

Triangle: TypeAlias = Literal["L", "U"]
Side: TypeAlias = Literal["L", "R"]
Trans: TypeAlias = Literal["N", "T", "C"]
Diagonal: TypeAlias = Literal["N", "U"]
Vectors: TypeAlias = Literal["V", "N"]

_BLOCK = 64
"""Columns of workspace. With SciPy's default, the least, LAPACK falls back to unblocked code."""

_PRECISIONS = {"s": np.float32, "d": np.float64, "c": np.complex64, "z": np.complex128}

_ROUTINES: dict[str, Routine] = {}


def _routine(real: str, complex: str = "") -> Callable[[Routine], Routine]:
    def register(routine: Routine) -> Routine:
        for name in f"s{real}", f"d{real}", f"c{complex or real}", f"z{complex or real}":
            _ROUTINES[f"lapack_{name}_ffi"] = routine
        return routine

    return register


@_routine("potrf")
def _cholesky(potrf: Any, a: Matrix, *, uplo: Triangle) -> Results:
    return potrf(a, lower=uplo == "L", clean=False)


@_routine("trsm")
def _triangular_solve(
    trsm: Any, a: Matrix, b: Matrix, *, side: Side, uplo: Triangle, trans_x: Trans, diag: Diagonal
) -> Results:
    how = "NTC".index(trans_x)
    return (trsm(1, a, b, side=side == "R", lower=uplo == "L", trans_a=how, diag=diag == "U"),)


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
    if not taus.size:
        return (c,)
    adjoint = "C" if np.iscomplexobj(a) else "T"
    side, how = "L" if left else "R", adjoint if transpose else "N"
    return ormqr(side, how, a[:, : taus.size], taus, c, _BLOCK * (max(c.shape) + _BLOCK + 1))[:1]


@_routine("syevd", "heevd")
def _eigh(syevd: Any, a: Matrix, *, mode: Vectors, uplo: Triangle) -> Results:
    values, vectors, info = syevd(a, compute_v=mode == "V", lower=uplo == "L")
    return vectors, values, info


@_routine("gesdd")
@_routine("gesvd")
def _svd(gesdd: Any, a: Matrix, *, mode: Literal["A", "S", "N"]) -> Results:
    # On such input the iterations may never end.
    if not np.isfinite(a).all():
        return a, None, None, None, -4
    u, s, vt, info = gesdd(a, compute_uv=mode != "N", full_matrices=mode == "A")
    return (a, s, None, None, info) if mode == "N" else (a, s, u, vt, info)


@_routine("geev")
def _eig(geev: Any, a: Matrix, *, compute_left: Vectors, compute_right: Vectors) -> Results:
    if not np.isfinite(a).all():
        return *[None] * (3 if np.iscomplexobj(a) else 4), -4
    wanted = compute_left == "V", compute_right == "V"
    *values, left, right, info = geev(a, compute_vl=wanted[0], compute_vr=wanted[1])
    unpack = np.asarray if np.iscomplexobj(a) else partial(_conjugate_pairs, values[1])
    return *values, unpack(left) if wanted[0] else None, unpack(right) if wanted[1] else None, info


def _conjugate_pairs(imaginary_parts: Matrix, packed: Matrix) -> Matrix:
    """The real routine stores the vectors x + iy and x - iy as the two columns x and y."""
    vectors, first = packed + 0j, np.flatnonzero(imaginary_parts > 0)
    vectors[:, first] += 1j * packed[:, first + 1]
    vectors[:, first + 1] = vectors[:, first].conj()
    return vectors


@_routine("gees")
def _schur(gees: Any, a: Matrix, *, mode: Vectors, sort: Literal["N"]) -> Results:
    form, count, *values, vectors, _, info = gees(_select_none, a, compute_v=mode == "V")
    return form, vectors if mode == "V" else None, *values, count, info


def _select_none(*_eigenvalue: complex) -> bool:
    return False


@_routine("gehrd")
def _hessenberg(gehrd: Any, a: Matrix, *, low: int, high: int) -> Results:
    return gehrd(a, lo=low - 1, hi=high - 1, lwork=_BLOCK * len(a)) if len(a) > 1 else (a, None, 0)


@_routine("sytrd", "hetrd")
def _tridiagonal(sytrd: Any, a: Matrix, *, uplo: Triangle) -> Results:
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
    if call.operands[0].dtype != _PRECISIONS[name[0]]:
        raise InvalidProgramError(f"{call.target} cannot take {call.operands[0]}")
    routine = _ROUTINES[call.target]
    return partial(_over_batch, partial(routine, function, **_attributes(routine, call)), call)


def _attributes(routine: Routine, call: Extern) -> dict[str, object]:
    """Of `{uplo = 76 : ui8, low = 1 : i32, left = true}`, as the routine's annotations ask."""
    kinds = {
        name: parameter.annotation
        for name, parameter in inspect.signature(routine).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
    }
    entries = read_config(call.target, call.config, kinds)

    def read(name: str) -> object:
        if name not in entries:
            raise InvalidProgramError(f"the backend_config of {call.target} lacks {name}")
        if kinds[name] is int:
            return int(entries[name])
        letters = {str(ord(letter)): letter for letter in get_args(kinds[name])}
        if entries[name] not in (choices := letters or {"true": True, "false": False}):
            raise UnsupportedError(f"{call.target} does not support {name} = {entries[name]}")
        return choices[entries[name]]

    return {name: read(name) for name in kinds}


def _over_batch(routine: Routine, call: Extern, *operands: Matrix) -> list[Matrix]:
    """Matrices are column-major in memory, so they come and go transposed."""
    results = [np.zeros(result.shape, result.dtype) for result in call.results]
    # The last matrix is the one that is overwritten. SciPy refuses it if it is empty.
    matrix = max(reversed(operands), key=np.ndim)
    for at in np.ndindex(matrix.shape[:-2] if matrix.size else (0,)):
        values = routine(*(operand[at].T for operand in operands))
        for result, value in zip(results, values, strict=True):
            if value is not None:
                result[at] = np.transpose(value)
    return results
