"""Tells the dots that are worth a stage in a row fusion: those with one wide side.

Attention's scores are many times the size of the queries and the keys that make them. Each costs
few multiply-adds, so to store it and to read it back is dear in comparison.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from xhlo.analysis.demand import UNROLLED_STEPS
from xhlo.dialects import hlo
from xhlo.dialects.hlo.program import host_ops
from xhlo.dialects.types.arrays import count_of, element_of, shape_of
from xhlo.dialects.types.elements import BF16, F16, F32, Kind
from xhlo.machine.target import Target

DEEPEST = 256
"""With more multiply-adds for an element, its trip through memory no longer shows."""

FEWEST_ROWS = 16
"""With fewer in a block, a dot waits for its right operand."""


class Extents(NamedTuple):
    """Of one matrix product in a dot's batch: [rows, k] by [k, columns]."""

    rows: int
    k: int
    columns: int

    @staticmethod
    def of(op: hlo.DotOp) -> Extents:
        """Has no rows if the dot is not one of real floats."""
        lhs, rhs, count = shape_of(op.lhs), shape_of(op.rhs), count_of(op.result)
        elements = element_of(op.lhs), element_of(op.rhs), element_of(op.result)
        is_real = count > 0 and all(element.kind is Kind.FLOAT for element in elements)
        batch = math.prod([lhs[d] for d in op.lhs_batch_dims])
        k = math.prod([lhs[d] for d in op.lhs_contracting_dims])
        return Extents(
            math.prod(lhs) // (batch * k or 1) * is_real, k, math.prod(rhs) // (batch * k or 1)
        )

    @property
    def transposed(self) -> Extents:
        return Extents(self.columns, self.k, self.rows)

    def widens(self, target: Target) -> bool:
        """Whether the result is at least twice the left operand, and no less than the right."""
        is_wide = UNROLLED_STEPS < self.k <= min(self.columns // 2, DEEPEST)
        # Long rows make short blocks. That is worth it only to save memory that grows as a square.
        has_room = (
            FEWEST_ROWS * 4 * self.columns <= target.l2_bytes or 2 * self.rows >= self.columns
        )
        return is_wide and (has_room or target.is_gpu) and self.rows >= max(self.k, FEWEST_ROWS)


def suits_machine(op: hlo.DotOp, target: Target) -> bool:
    """A GPU's sweeps sum in f32."""
    elements = {element_of(value) for value in (*op.operands, op.result)}
    return not target.is_gpu or elements <= {F16, BF16, F32}


def widening_dots(module: ModuleOp) -> list[hlo.DotOp]:
    """Those between the kernels of a module."""
    target, functions = Target.of(module), hlo.functions_of(module).values()
    ops = (op for function in functions for op in host_ops(function.body.block))
    dots = (op for op in ops if isinstance(op, hlo.DotOp) and suits_machine(op, target))
    return [op for op in dots if Extents.of(op).widens(target)]


def wide_side(op: hlo.DotOp, target: Target) -> int:
    """The elements of the operand or result that a dot should meet row by row, or else 0."""
    rows, k, columns = own = Extents.of(op)
    views = [Extents(k, columns, rows)] if op.sums_rows else [own, Extents(rows, columns, k)]
    views *= suits_machine(op, target)
    return next((op.rows * view.columns for view in views if view.widens(target)), 0)
