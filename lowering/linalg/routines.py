"""For each routine, the algorithm that takes one matrix from its operands to its results."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from xhlo.dialects.hlo.lapack import Routine
from xhlo.dialects.index import Index
from xhlo.lowering.linalg import elimination
from xhlo.lowering.linalg.eigenvalues import eigh
from xhlo.lowering.linalg.householder import Reflections, pivoted_qr, qr
from xhlo.lowering.linalg.numbers import Number
from xhlo.lowering.linalg.singular_values import svd
from xhlo.lowering.linalg.tridiagonal import System
from xhlo.lowering.linalg.workspace import Array, Matrix, Workspace, adjoint, conjugate
from xhlo.lowering.scalar.values import where

Results: TypeAlias = Sequence[Array[Any]]


@dataclass(frozen=True)
class Call:
    w: Workspace
    routine: Routine
    wanted: Collection[int]
    """The positions of the results that are used."""

    def says(self, option: str, value: str | bool = True) -> bool:
        return self.routine.options[option] == value

    def zeros(self, *shape: int) -> Matrix:
        return Array(shape, lambda _: self.w.number(0))


def _getrf(call: Call, given: Matrix) -> Results:
    pivots = elimination.lu(call.w, a := call.w.copy(given))
    return a, pivots, call.w.first_failure(len(pivots), lambda k: a[k, k].size.eq(0))


def _potrf(call: Call, given: Matrix) -> Results:
    w, is_lower = call.w, call.says("uplo", "L")
    elimination.cholesky(w, u := w.copy(given.transposed() if is_lower else given))
    info = w.first_failure(len(u), lambda k: ~(u[k, k].real > 0))
    return u.transposed() if is_lower else u, info


def _cholesky(call: Call, given: Matrix) -> Results:
    """HLO's op, which clears the other triangle, and marks a failure with NaNs."""
    w, (factor, info) = call.w, _potrf(call, given)
    has_succeeded, sign = info[()].eq(0), 1 if call.says("uplo", "L") else -1

    def element(at: Index) -> Number:
        entry = factor[at].where(has_succeeded, w.number(math.nan))
        return entry.where(w.integer((at[0] - at[1]) * sign) >= 0, w.number(0))

    return [Array(given.shape, element)]


def _trsm(call: Call, a: Matrix, b: Matrix) -> Results:
    """x A = b is solved as Aᵀxᵀ = bᵀ."""
    is_left, is_lower = call.says("side", "L"), call.says("uplo", "L")
    a = conjugate(a) if call.says("trans_x", "C") else a
    if call.says("trans_x", "N") != is_left:
        a, is_lower = a.transposed(), not is_lower
    x = call.w.copy(b if is_left else b.transposed())
    elimination.substitute(call.w, a, x, is_lower, call.says("diag", "U"))
    return [x if is_left else x.transposed()]


def _gtsv(call: Call, *operands: Matrix) -> Results:
    (system := System(call.w, *operands)).solve()
    d, n = system.d, len(system.d)
    info = call.w.first_failure(n, lambda k: d[k].size.eq(0))
    return system.f.corner(n), d, system.e, system.x, info


def _perturbed_gtsv(call: Call, *operands: Matrix) -> Results:
    (system := System(call.w, *operands)).solve_perturbed()
    return [system.x]


def _geqrf(call: Call, given: Matrix) -> Results:
    q = qr(call.w, call.w.copy(given))
    return q.a, q.taus


def _geqp3(call: Call, given: Matrix, leads: Matrix) -> Results:
    q, order = pivoted_qr(call.w, call.w.copy(given), Array(leads.shape, lambda at: leads[at].real))
    return q.a, order, q.taus


def _orgqr(call: Call, a: Matrix, taus: Matrix) -> Results:
    return [Reflections(call.w, call.w.copy(a), taus).columns(a.shape[1])]


def _ormqr(call: Call, a: Matrix, taus: Matrix, given: Matrix) -> Results:
    """c Q is computed as (Qᴴcᴴ)ᴴ."""
    w, is_left = call.w, call.says("left")
    c = w.copy(given if is_left else adjoint(given))
    Reflections(w, w.copy(a), taus).multiply(c, call.says("transpose") == is_left)
    return [c if is_left else adjoint(c)]


def _syevd(call: Call, a: Matrix) -> Results:
    has_vectors = call.says("mode", "V") and 0 in call.wanted
    values, vectors, has_succeeded = eigh(call.w, a, call.says("uplo", "L"), has_vectors)
    info = where(has_succeeded, 0, call.w.integer(1))
    return a if vectors is None else vectors, values, Array((), lambda _: info)


def _gesdd(call: Call, a: Matrix) -> Results:
    w, (m, n, u, v) = call.w, map(call.routine.sizes.__getitem__, "mnuv")
    left, right = call.zeros(m, u), call.zeros(n, v)
    if has_vectors := not call.says("mode", "N") and (2 in call.wanted or 3 in call.wanted):
        left, right = (w.copy(w.as_numbers(w.identity(*x.shape))) for x in (left, right))
    values, is_finite, has_converged = svd(w, w.copy(a), (left, right) if has_vectors else ())
    info = where(is_finite, where(has_converged, 0, w.integer(1)), -4)
    return a, values, left, adjoint(right), Array((), lambda _: info)


ALGORITHMS: dict[str, Callable[..., Results]] = {
    "getrf": _getrf,
    "potrf": _potrf,
    "cholesky": _cholesky,
    "trsm": _trsm,
    "gtsv": _gtsv,
    "perturbed gtsv": _perturbed_gtsv,
    "geqrf": _geqrf,
    "geqp3": _geqp3,
    "orgqr": _orgqr,
    "ormqr": _ormqr,
    "syevd": _syevd,
    "gesdd": _gesdd,
    "gesvd": _gesdd,
}
