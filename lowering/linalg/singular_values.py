"""The singular value decomposition: reflections to bidiagonal form, then QR iteration."""

from typing import TypeAlias

from xhlo.dialects.index import Expr
from xhlo.lowering.linalg.householder import Reflections, qr
from xhlo.lowering.linalg.rotations import Band, Rotation, diagonal_of, givens, normalized
from xhlo.lowering.linalg.workspace import Array, Matrix, Reals, Workspace, adjoint
from xhlo.lowering.math.algebraic import hypot
from xhlo.lowering.math.floats import copysign
from xhlo.lowering.math.formats import format_of
from xhlo.lowering.scalar.values import Scalar, Scalars, where

Bases: TypeAlias = tuple[Matrix, Matrix] | tuple[()]
"""U and V, or nothing if they are not wanted."""


def svd(w: Workspace, a: Matrix, bases: Bases) -> tuple[Reals, Scalar, Scalar]:
    """Gives the falling values, whether `a` was finite, and whether the iteration converged.

    It destroys `a`. The bases start as the identity, and end with the vectors as their columns.
    """
    scale, is_finite = normalized(w, a)
    (m, n), k = a.shape, min(a.shape)
    if max(m, n) >= 11 * k // 6:
        # A long matrix is first reduced to a triangle, from the same length on as in LAPACK.
        q, r = qr(w, tall := a if m >= n else adjoint(a)), w.numbers(k, k)
        for i, j in w.everywhere(r.shape):
            r[i, j] = tall[i, j].where(w.integer(j - i) >= 0, w.number(0))
        corners = bases and (bases[0].corner(k, k), bases[1].corner(k, k))
        values, has_converged = _of_moderate_shape(w, r if m >= n else adjoint(r), corners)
        if bases:
            q.multiply(bases[0] if m >= n else bases[1])
    else:
        values, has_converged = _of_moderate_shape(w, a, bases)
    return Array((k,), lambda at: values[at] * scale), is_finite, has_converged


def _of_moderate_shape(w: Workspace, a: Matrix, bases: Bases) -> tuple[Reals, Scalar]:
    is_wide, n = len(a) < a.shape[1], min(a.shape)
    tall = adjoint(a) if is_wide else a
    q = Reflections(w, tall, w.numbers(n))
    p = Reflections(w, adjoint(tall), w.numbers(n - 1), shift=1)
    for k in w.steps(0, n):
        q.eliminate(k)
        if n > 1:
            with w.when(w.integer(k) < n - 1):
                p.eliminate(k)
    band = Band.of(w, diagonal_of(tall), diagonal_of(p.a, 1), len(bases))
    d, e = band.d, band.e
    # That of a wide matrix has `e` below the diagonal, and rotations move it above.
    for i in w.steps(0, n - 1) if is_wide else ():
        rotation, d[i] = givens(d[i], e[i])
        e[i], d[i + 1] = rotation(w.real(0), d[i + 1])
        band.rotate(0, i, rotation)
    has_converged = _diagonalize(band)
    for i in w.steps(0, n):
        sign, d[i] = where(d[i] < 0, w.real(-1), 1), abs(d[i])
        for v in band.bases[1:]:
            for j in w.across(0, n):
                v[i, j] *= sign
    band.sort(is_descending=True)
    for basis, rows, side in zip(bases, band.bases, (p, q) if is_wide else (q, p), strict=False):
        side.multiply(w.assign(basis, w.as_numbers(rows.transposed())))
    return d, has_converged


def _diagonalize(band: Band) -> Scalar:
    """Demmel and Kahan's iteration, which finds even the smallest values to many digits."""
    w, d, e, format = band.w, band.d, band.e, format_of(band.w.element.part)
    epsilon = format.epsilon / 2
    tolerance, n = min(max(epsilon**-0.125, 10), 100) * epsilon, len(d)
    least = w.variable(w.real(0))  # About the least singular value of the last block.

    def split(last: Expr) -> Scalar:
        """An element is negligible beside a bound on the singular values of the rows before it."""

        def test(i: Expr, state: Scalars) -> Scalars:
            first, bound, lowest = state
            size, following = abs(e[i]), abs(d[i + 1])
            rival = where(w.integer(last - i).eq(1) & (following > bound), following, bound)
            counts = size > tolerance * rival + format.least_normal / epsilon
            e[i] = where(counts, e[i], 0)
            bound = where(counts, following * (bound / (bound + size)), following)
            lowest = where(counts & (lowest < bound), lowest, bound)
            return where(counts, first, w.integer(i + 1)), bound, lowest

        first, _, lowest = w.fold(0, last, [w.integer(0), abs(d[0]), abs(d[0])], test)
        least.set(lowest)
        return first

    def sweep(first: Scalar, last: Expr) -> None:
        def size(i: Expr) -> Scalar:
            return where(first <= w.integer(i), abs(d[i]).maximum(abs(e[i])), 0)

        top, largest = band.at(first, last), w.maximum(0, last, size).maximum(abs(d[last]))
        shift = _smaller_value(d[last - 1], e[last - 1], d[last])
        # A shift that is lost beside the top is useless, and one beside a tiny value spoils it.
        is_safe = least.value * (n * tolerance) > largest * max(epsilon, tolerance / 100)
        is_shifted = is_safe & (shift >= abs(top) * epsilon**0.5)
        with w.when(is_shifted):
            _shifted_sweep(band, first, last, (abs(top) - shift) * (copysign(1, top) + shift / top))
        with w.when(~is_shifted):
            _unshifted_sweep(band, first, last)

    has_converged = band.iterate(abs(d[n - 1]) > abs(d[0]), split, sweep)
    for i in band.pairs():
        left, right, d[i], d[i + 1] = _diagonalize_pair(d[i], e[i], d[i + 1])
        band.rotate(0, i, left)
        band.rotate(1, i, right)
    return has_converged


def _shifted_sweep(band: Band, first: Scalar, last: Expr, start: Scalar) -> None:
    w, d, e = band.w, band.d, band.e
    lead, bulge = w.variable(start), w.variable(w.real(0))
    for i, is_first in band.block(first, last):
        right, length = givens(lead.value, where(is_first, e[i], bulge.value))
        e[i - 1] = where(is_first, 0, length)
        (top, beside), (below, bottom) = right(d[i], e[i]), right(w.real(0), d[i + 1])
        left, d[i] = givens(top, below)
        beside, d[i + 1] = left(beside, bottom)
        beyond, e[i + 1] = left(w.real(0), e[i + 1])
        lead.set(beside)
        bulge.set(beyond)
        band.rotate(0, i, left)
        band.rotate(1, i, right)
    e[last - 1] = lead.value


def _unshifted_sweep(band: Band, first: Scalar, last: Expr) -> None:
    """It subtracts nothing, so no digits cancel."""
    w, d, e = band.w, band.d, band.e
    right_cosine, left_cosine, left_sine = (w.variable(w.real(x)) for x in (1, 1, 0))
    for i, _ in band.block(first, last):
        right, length = givens(d[i] * right_cosine.value, e[i])
        e[i - 1] = left_sine.value * length
        left, d[i] = givens(left_cosine.value * length, d[i + 1] * right.sine)
        right_cosine.set(right.cosine)
        left_cosine.set(left.cosine)
        left_sine.set(left.sine)
        band.rotate(0, i, left)
        band.rotate(1, i, right)
    end = d[last] * right_cosine.value
    d[last], e[last - 1] = end * left_cosine.value, end * left_sine.value


def _smaller_value(f: Scalar, g: Scalar, h: Scalar) -> Scalar:
    """Of [[f, g], [0, h]]. The product of the two is the determinant."""
    larger = (hypot(abs(f) + abs(h), g) + hypot(abs(f) - abs(h), g)) * 0.5
    return abs(f / larger * h)


def _diagonalize_pair(f: Scalar, g: Scalar, h: Scalar) -> tuple[Rotation, Rotation, Scalar, Scalar]:
    """The left and the right rotation for [[f, g], [0, h]], and what its diagonal becomes."""
    swaps = abs(h) > abs(f)
    f, h = where(swaps, h, f), where(swaps, f, h)
    total, gap = abs(f) + abs(h), abs(f) - abs(h)
    outer, inner = hypot(total, g), hypot(gap, g)
    slope = g / (outer + total) + g / (inner + gap)
    right, _ = givens(2 * f, slope * (abs(f) + (outer + inner) * 0.5))
    left, larger = givens(right(f, g)[0], h * right.sine)
    left, right = (
        Rotation(other.sine, other.cosine).where(swaps, own)
        for own, other in ((left, right), (right, left))
    )
    return left, right, larger, f / larger * h
