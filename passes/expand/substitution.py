"""Blocked substitution, which both a triangular solve and Cholesky's method are.

    for i in blocks of rows:
        x[i] = finish(i, x[i] - sum(multipliers[i, k] @ x[k] for k in earlier blocks))

It is made of loops, so its size does not depend on the matrix. Nearly all the work is in dots.
"""

import math
from collections.abc import Callable

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.types.arrays import shape_of
from xhlo.dialects.types.counts import ceil_div
from xhlo.machine.target import Target
from xhlo.passes.expand.rule import widened

GPU_BLOCK = 32
"""One thread factors a block, while all the others wait."""


def block_size(op: hlo.MatrixOp) -> int:
    """The order of the diagonal blocks, which kernels take. One of f32 about fills the L1 cache.

    No kernel can be launched from inside a reducer or a map, so there a block is one number.
    """
    n, target = shape_of(op.operands[0])[-1], Target.of(op)
    most = GPU_BLOCK if target.is_gpu else max(math.isqrt(target.l1_bytes // 3), 1)
    most = most if hlo.is_host_op(op) else 1
    if n <= most:
        return n
    evenly = (size for size in range(most, most * 2 // 3, -1) if n % size == 0)
    return next(evenly, ceil_div(n, ceil_div(n, most)))


def in_32_bits(op: hlo.MatrixOp, *operands: Tensor) -> Tensor | None:
    """The op on wider floats, if its own are too narrow to compute in."""
    if (x := operands[0]).element.bits >= 32:
        return None
    return x.builder.emit(type(op), *map(widened, operands), **op.settings)[0].convert(x.element)


def substitute(
    x: Tensor,
    size: int,
    multipliers: Callable[[Tensor, Tensor, Tensor], Tensor],
    finish: Callable[[Tensor, Tensor], Tensor],
    is_forward: bool = True,
) -> Tensor:
    """`multipliers(i, k, x)` and `finish(i, rows)` get the first rows of the blocks."""
    builder, (n, width) = x.builder, x.shape[-2:]

    def first_row(block: Tensor) -> Tensor:
        return block * size if is_forward else n - size - block * size

    def solve_block(block: Tensor, x: Tensor) -> Tensor:
        def subtract(earlier: Tensor, rows: Tensor) -> Tensor:
            k = first_row(earlier)
            return rows - multipliers(i, k, x) @ x.dynamic_slice([k, 0], [size, width])

        i = first_row(block)
        (rows,) = builder.for_loop(block, subtract, x.dynamic_slice([i, 0], [size, width]))
        return x.dynamic_update_slice(finish(i, rows), [i, 0])

    return builder.for_loop(n // size, solve_block, x)[0]
