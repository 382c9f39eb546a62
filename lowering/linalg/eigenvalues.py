"""The eigenvalues of a Hermitian matrix: reflections to tridiagonal form, then QR iteration."""

from xhlo.dialects.index import Expr
from xhlo.lowering.linalg.householder import Reflections
from xhlo.lowering.linalg.rotations import Band, Rotation, diagonal_of, givens, normalized
from xhlo.lowering.linalg.workspace import Array, Matrix, Reals, Workspace, adjoint
from xhlo.lowering.math.floats import copysign, sqrt
from xhlo.lowering.math.formats import format_of
from xhlo.lowering.scalar.values import Scalar, Scalars, where


def eigh(
    w: Workspace, triangle: Matrix, is_lower: bool, has_vectors: bool
) -> tuple[Reals, Matrix | None, Scalar]:
    """The rising values, the vectors as columns, and whether it succeeded."""
    n = len(triangle)
    # LAPACK reduces an upper triangle from its last column back.
    given, a = triangle if is_lower else triangle.reversed(), w.numbers(n, n)
    for i in w.steps(0, n):
        a[i, i] = w.number(given[i, i].real)
        for j in w.steps(0, i):
            a[i, j] = adjoint(a)[i, j] = given[i, j]
    scale, is_finite = normalized(w, a)
    q = Reflections(w, a, w.numbers(n - 1), shift=1)
    for k in w.steps(0, n - 1):
        q.eliminate(k)
        q.reflect(k, adjoint(a), k + 1, is_adjoint=True)
    d, e = diagonal_of(a), diagonal_of(a, 1)
    band = Band.of(w, *((d, e) if is_lower else (d.reversed(), e.reversed())), int(has_vectors))
    has_converged = _diagonalize(band)
    band.sort(is_descending=False)
    vectors = w.copy(w.as_numbers(band.bases[0].transposed())) if has_vectors else None
    if vectors is not None:
        q.multiply(vectors if is_lower else vectors.reversed())
    return (
        Array((n,), lambda at: band.d[at] * scale),
        vectors,
        has_converged & (is_finite | (n == 1)),
    )


def _diagonalize(band: Band) -> Scalar:
    w, d, e, format = band.w, band.d, band.e, format_of(band.w.element.part)

    def split(last: Expr) -> Scalar:
        def test(i: Expr, first: Scalars) -> Scalars:
            least = abs(d[i] * d[i + 1]) * (format.epsilon / 2) ** 2 + format.least_normal
            counts = e[i] * e[i] > least
            e[i] = where(counts, e[i], 0)
            return [where(counts, first[0], w.integer(i + 1))]

        return w.fold(0, last, [w.integer(0)], test)[0]

    def sweep(first: Scalar, last: Expr) -> None:
        """One implicit QR step, shifted by the eigenvalue of the last two rows that is nearer."""
        ratio = (d[last - 1] - d[last]) / (2 * e[last - 1])
        shift = d[last] - e[last - 1] / (ratio + copysign(sqrt(ratio * ratio + 1), ratio))
        cosine, sine, moved = w.variable(w.real(1)), w.variable(w.real(1)), w.variable(w.real(0))
        lead = w.variable(band.at(first, last) - shift)
        for i, is_first in band.block(first, last):
            bulge, kept = sine.value * e[i], cosine.value * e[i]
            (c, s), length = givens(lead.value, bulge)
            e[i - 1] = where(is_first, 0, length)
            top = d[i] - moved.value
            turn = (d[i + 1] - top) * s + 2 * c * kept
            d[i] = top + s * turn
            for variable, value in (
                (cosine, c),
                (sine, s),
                (moved, s * turn),
                (lead, c * turn - kept),
            ):
                variable.set(value)
            band.rotate(0, i, Rotation(c, s))
        d[last] -= moved.value
        e[last - 1] = lead.value

    has_converged = band.iterate(abs(d[len(d) - 1]) >= abs(d[0]), split, sweep)
    for i in band.pairs():
        rotation, d[i], d[i + 1] = _diagonalize_pair(d[i], e[i], d[i + 1])
        band.rotate(0, i, rotation)
    return has_converged


def _diagonalize_pair(a: Scalar, b: Scalar, c: Scalar) -> tuple[Rotation, Scalar, Scalar]:
    """The rotation for [[a, b], [b, c]], and its eigenvalues. The larger in size comes first."""
    gap, twice = a - c + 0.0, 2 * b
    _, root = givens(gap, twice)
    tangent = twice / (gap + root)
    cosine = 1 / sqrt(tangent * tangent + 1)
    cosine = where(tangent >= 1, -cosine, cosine)  # LAPACK's sign for a tie.
    near_a, near_c = a + tangent * b, c - tangent * b
    swaps = (a + c < 0) ^ (gap < 0)
    rotation = Rotation(-tangent * cosine, cosine).where(
        swaps, Rotation(-cosine, -tangent * cosine)
    )
    return rotation, where(swaps, near_c, near_a), where(swaps, near_a, near_c)
