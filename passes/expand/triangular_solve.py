"""Expands triangular solves into loops."""

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.passes.expand.rule import Expansion, widened
from xhlo.passes.expand.substitution import has_kernel, in_32_bits, padding_for, substitute


class ExpandTriangularSolvePass(Expansion):
    """Expands a large triangular solve into a loop of forward substitution.

    Each system is first transposed and reversed until it is `lower @ x = b`.

    triangular_solve(a, b)   becomes   while: x[i] = (b[i] - a[i, :i] @ x[:i]) / a[i, i]
    """

    name = "hlo-expand-triangular-solve"
    kind = hlo.TriangularSolveOp

    def rule(self, op: hlo.TriangularSolveOp, a: Tensor, b: Tensor) -> Tensor | None:
        if 0 in b.shape:
            return b
        if has_kernel(op):
            return in_32_bits(op, a, b)
        element, is_lower = b.element, op.lower
        a, b = widened(a), widened(b if op.left_side else b.swap())
        if op.transpose_a == "ADJOINT":
            a = a.conjugate()
        if (op.transpose_a != "NO_TRANSPOSE") == op.left_side:
            a, is_lower = a.swap(), not is_lower
        if is_lower:
            x = _solve_lower(a, b, op.unit_diagonal)
        else:
            x = _solve_lower(a.reverse(-2, -1), b.reverse(-2), op.unit_diagonal).reverse(-2)
        return (x if op.left_side else x.swap()).convert(element)


def _solve_lower(a: Tensor, b: Tensor, unit_diagonal: bool) -> Tensor:
    def multipliers(rows: Tensor, k: Tensor, i: Tensor, count: int) -> Tensor:
        return a.dynamic_slice([i, k], [count, rows.shape[-2]])

    def finish(i: Tensor, row: Tensor) -> Tensor:
        return row if unit_diagonal else row / a.dynamic_slice([i, i], [1, 1])

    n = a.shape[-1]
    extra = padding_for(b, n)
    a = a.pad([0, 0], [extra, extra])
    return substitute(b.pad([0, 0], [extra, 0]), multipliers, finish)[..., :n, :]
