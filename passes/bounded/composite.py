"""The rules of linear algebra, transforms, batch norms and custom calls."""

from functools import reduce

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.passes.bounded.padded import Padded, again, least, paired, rule, together
from xhlo.passes.expand.batch_norm import Features, spelled_out


def _with_identity(a: Padded) -> Padded:
    """Square matrices, each continued by the identity, which leaves its own part of a result."""
    rows, columns = a.rank - 2, a.rank - 1
    size = least(*a.at([rows, columns]))
    a = a.resized([(rows, size), (columns, size)])
    identity = a.positions(rows).equals(a.positions(columns)).convert(a.data.element)
    return Padded(a.filled(identity), a.sizes)


@rule(hlo.CholeskyOp)
def cholesky(op: hlo.CholeskyOp, a: Padded) -> Padded:
    a = _with_identity(a)
    return Padded(again(op, a.data)[0], a.sizes)


@rule(hlo.TriangularSolveOp)
def triangular_solve(op: hlo.TriangularSolveOp, a: Padded, b: Padded) -> Padded:
    batch, (rows, columns) = tuple(range(a.rank - 2)), (a.rank - 2, a.rank - 1)
    a = a.resized([(rows, least(*a.at([rows, columns])))])
    a, b = paired(a, (*batch, rows), b, (*batch, rows if op.left_side else columns))
    return Padded(again(op, _with_identity(a).data, b.filled(0))[0], b.sizes)


@rule(hlo.FftOp)
def fft(op: hlo.FftOp, x: Padded) -> Padded:
    x = x.full(range(x.rank - len(op.fft_length), x.rank))
    return Padded(again(op, x.data)[0], x.sizes)


@rule(hlo.BatchNormOp)
def batch_norm(op: hlo.BatchNormOp, x: Padded, *others: Padded) -> list[Padded]:
    d = op.feature_index
    x = together(x, others[-1])[0] if isinstance(op, hlo.BatchNormGradOp) else x
    vectors = others[:3] if isinstance(op, hlo.BatchNormGradOp) else others
    features = least(*x.at([d]), *(each.sizes.get(0) for each in vectors))

    class TrueFeatures(Features):
        def sum(self, y: Tensor) -> Tensor:
            return super().sum(Padded(y, x.sizes).filled(0, self.others))

        def mean(self, total: Tensor) -> Tensor:
            sizes = [x.size(k).convert(total.element) for k in self.others]
            return total / reduce(Tensor.__mul__, sizes, total.like(1))

    y, *totals = spelled_out(op, TrueFeatures(op), *(each.data for each in (x, *others)))
    return [
        Padded(y, x.sizes).resized([(d, features)]),
        *(Padded.of(t, [features]) for t in totals),
    ]


@rule(hlo.HloOp)
def any_other(op: hlo.HloOp, *operands: Padded) -> list[Padded]:
    """An op that knows nothing of sizes, such as a custom call, gets only arrays that are full."""
    return list(map(Padded, again(op, *(x.full(range(x.rank)).data for x in operands))))
