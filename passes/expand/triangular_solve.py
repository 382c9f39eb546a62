"""Expands large triangular solves into loops of dots and small solves."""

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.passes.expand.rule import Expansion, widened
from xhlo.passes.expand.substitution import block_size, in_32_bits, substitute


class ExpandTriangularSolvePass(Expansion):
    """Expands a large triangular solve into a loop over blocks of rows.

    triangular_solve(a, b)   =>   while: x[i] = triangular_solve(a[i, i], b[i] - a[i, :i] @ x[:i])
    """

    name = "hlo-expand-triangular-solve"
    kind = hlo.TriangularSolveOp

    def rule(self, op: hlo.TriangularSolveOp, a: Tensor, b: Tensor) -> Tensor | None:
        if 0 in b.shape:
            return b
        if (size := block_size(op)) == (n := a.shape[-1]) > 1:
            return in_32_bits(op, a, b)
        # x a = b is solved as aᵀ xᵀ = bᵀ.
        is_turned = (op.transpose_a != "NO_TRANSPOSE") == op.left_side
        is_lower, extra = op.lower != is_turned, -n % size
        # The rows that even out the blocks are solved last, and so affect no others.
        low, high = (0, extra) if is_lower else (extra, 0)
        a = widened(a).pad([low, low], [high, high])
        x = widened(b if op.left_side else b.swap()).pad([low, 0], [high, 0])

        def tile(i: Tensor, k: Tensor, *_: Tensor) -> Tensor:
            part = a.dynamic_slice([k, i] if is_turned else [i, k], [size, size])
            part = part.conjugate() if op.transpose_a == "ADJOINT" else part
            return part.swap() if is_turned else part

        def finish(i: Tensor, rows: Tensor) -> Tensor:
            return solve_block(tile(i, i), rows, is_lower, op.unit_diagonal)

        x = substitute(x, size, tile, finish, is_lower)[..., low : low + n, :]
        return (x if op.left_side else x.swap()).convert(b.element)


def solve_block(a: Tensor, b: Tensor, is_lower: bool, is_unit: bool = False) -> Tensor:
    if a.shape[-1] == 1:
        return b if is_unit else b / a
    settings = {"left_side": True, "lower": is_lower, "unit_diagonal": is_unit}
    return a.builder.emit(hlo.TriangularSolveOp, a, b, **settings)[0]
