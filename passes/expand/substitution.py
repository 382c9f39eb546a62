"""Blocked forward substitution, which both a triangular solve and Cholesky's method are.

    for i in range(n):
        x[i] = finish(i, x[i] - sum(multiplier[i, k] * x[k] for k in range(i)))

It is made of loops, so its size does not depend on `n`.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

from xhlo.analysis.matrices import suits_kernel
from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.hlo.lapack import routine_of
from xhlo.dialects.types.counts import ceil_div
from xhlo.dialects.types.elements import F32, S32
from xhlo.machine.target import Target
from xhlo.passes.expand.rule import widened

Multipliers: TypeAlias = Callable[[Tensor, Tensor, Tensor, int], Tensor]
"""`(rows, k, i, count)` gives `multiplier[i : i + count, k : k + len(rows)]`; `rows` is `x[k:]`."""


def has_kernel(op: hlo.MatrixOp) -> bool:
    """Whether the op is better left whole, for a kernel of linear algebra."""
    routine = routine_of(op)
    routine = routine._replace(element=F32) if routine.element.bits < 32 else routine
    return hlo.is_host_op(op) and suits_kernel(routine, Target.of(op))


def in_32_bits(op: hlo.MatrixOp, *operands: Tensor) -> Tensor | None:
    """The op on wider floats, if its own are too narrow to compute in."""
    if (x := operands[0]).element.bits >= 32:
        return None
    return x.builder.emit(type(op), *map(widened, operands), **op.settings)[0].convert(x.element)


def _blocks(x: Tensor, n: int) -> int:
    """Earlier blocks of rows are subtracted by dots; within one, rows go one by one.

    A square block takes half of the L1 cache. Time is flat from 16 to 128 rows on the CPU.
    """
    function = x.builder.point.block.parent_op()
    assert function is not None
    return ceil_div(n, min(max(math.isqrt(Target.of(function).l1_bytes // 8), 1), 64))


def padding_for(x: Tensor, n: int) -> int:
    """How many rows to append so that blocks come out even. They never affect the rows before."""
    return -n % _blocks(x, n)


def substitute(
    x: Tensor, multipliers: Multipliers, finish: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    builder, (n, width) = x.builder, x.shape[-2:]
    blocks = _blocks(x, n)
    size = n // blocks

    def solve_within(start: Tensor, block: Tensor) -> Tensor:
        def solve_row(i: Tensor, block: Tensor) -> Tensor:
            terms = multipliers(block, start, start + i, 1).swap() * block
            known = terms.where(builder.iota(size)[:, None] < i, 0).sum([-2])
            row = block.dynamic_slice([i, 0], [1, width]) - known[..., None, :]
            return block.dynamic_update_slice(finish(start + i, row), [i, 0])

        return builder.for_loop(size, solve_row, block)[0]

    def solve_block(j: Tensor, x: Tensor) -> Tensor:
        def subtract(k: Tensor, block: Tensor) -> Tensor:
            earlier = x.dynamic_slice([k * size, 0], [size, width])
            return block - multipliers(earlier, k * size, start, size) @ earlier

        start = j * size
        (block,) = builder.for_loop(j, subtract, x.dynamic_slice([start, 0], [size, width]))
        return x.dynamic_update_slice(solve_within(start, block), [start, 0])

    if blocks == 1:
        return solve_within(builder.constant(0, S32), x)
    return builder.for_loop(blocks, solve_block, x)[0]
