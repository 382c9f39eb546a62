"""Expands Cholesky factorisations into loops."""

import math

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.passes.expand.rule import Expansion, widened
from xhlo.passes.expand.substitution import has_kernel, in_32_bits, padding_for, substitute


class ExpandCholeskyPass(Expansion):
    """Expands the Cholesky factorisation of a large matrix into a loop.

    Finds the upper factor `u` row by row, since rows are contiguous.

    cholesky(a)   becomes   while: v = a[i] - conj(u[:i, i]) @ u[:i]; u[i] = v / sqrt(v[i])
    """

    name = "hlo-expand-cholesky"
    kind = hlo.CholeskyOp

    def rule(self, op: hlo.CholeskyOp, a: Tensor) -> Tensor | None:
        if 0 in a.shape:
            return a
        if has_kernel(op):
            return in_32_bits(op, a)
        n = a.shape[-1]
        extra = padding_for(a, n)
        u = widened(a.swap() if op.lower else a).pad([0, 0], [extra, extra])
        u = substitute(u, _multipliers, _finish)[..., :n, :n]
        # A pivot that is not positive gives NaNs, and they spread to the last one.
        succeeded = u[..., -1:, -1:].apply(hlo.RealOp) > 0
        index = a.builder.iota(n)
        u = u.where(succeeded, math.nan).where(index[:, None] <= index, 0)
        return (u.swap() if op.lower else u).convert(a.element)


def _multipliers(rows: Tensor, k: Tensor, i: Tensor, count: int) -> Tensor:
    return rows.dynamic_slice([i], [count]).swap().conjugate()


def _finish(i: Tensor, row: Tensor) -> Tensor:
    root = row.dynamic_slice([i], [1]).apply(hlo.RealOp).apply(hlo.SqrtOp).convert(row.element)
    column = row.builder.iota(row.shape[-1])
    return (row / root).where(column > i, root.where(column.equals(i), 0))
