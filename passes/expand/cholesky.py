"""Expands large Cholesky factorisations into loops of dots and small factorisations."""

import math

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.passes.expand.rule import Expansion, widened
from xhlo.passes.expand.substitution import block_size, in_32_bits, substitute
from xhlo.passes.expand.triangular_solve import solve_block


class ExpandCholeskyPass(Expansion):
    """Expands the Cholesky factorisation of a large matrix into a loop over blocks of rows.

    It finds the upper factor `u`, since rows are contiguous.

    cholesky(a)   =>   while: v = a[i] - u[:i, i]ᴴ @ u[:i]; u[i] = cholesky(v[i])⁻ᴴ @ v
    """

    name = "hlo-expand-cholesky"
    kind = hlo.CholeskyOp

    def rule(self, op: hlo.CholeskyOp, a: Tensor) -> Tensor | None:
        if 0 in a.shape:
            return a
        if (size := block_size(op)) == (n := a.shape[-1]) > 1:
            return in_32_bits(op, a)
        extra, builder = -n % size, a.builder
        index = builder.iota(n + extra)
        u = widened(a.swap() if op.lower else a).pad([0, 0], [extra, extra])
        if extra:
            u = u.where((index < n) | ~index[:, None].equals(index), 1)

        def multipliers(i: Tensor, k: Tensor, u: Tensor) -> Tensor:
            return u.dynamic_slice([k, i], [size, size]).swap().conjugate()

        def finish(i: Tensor, rows: Tensor) -> Tensor:
            root = _factor_block(rows.dynamic_slice([i], [size]))
            rows = solve_block(root.swap().conjugate(), rows, is_lower=True)
            return rows.dynamic_update_slice(root, [i])

        u, index = substitute(u, size, multipliers, finish)[..., :n, :n], index[:n]
        # A pivot that is not positive gives NaNs, and they spread to the last one.
        succeeded = u[..., -1:, -1:].apply(hlo.RealOp) > 0
        u = u.where(succeeded, math.nan).where(index[:, None] <= index, 0)
        return (u.swap() if op.lower else u).convert(a.element)


def _factor_block(a: Tensor) -> Tensor:
    if a.shape[-1] == 1:
        return a.apply(hlo.RealOp).apply(hlo.SqrtOp).convert(a.element)
    return a.builder.emit(hlo.CholeskyOp, a)[0]
