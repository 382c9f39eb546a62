"""Skips the zeros at the ends of the rows of a square left operand, should it have any.

Triangular matrices do, and so do the weights of causal attention, which no analysis could prove.
So it is tested at run time, from the end of the rows, which stops at once on a full matrix.
"""

from __future__ import annotations

from xhlo.dialects.hlo.schedules.cpu import Packing
from xhlo.dialects.index import ZERO, Expr
from xhlo.dialects.types.elements import PRED, S32, Kind, signed
from xhlo.lowering.cpu.matmul.blocks import Block
from xhlo.lowering.cpu.matmul.operands import Operand, Packed
from xhlo.lowering.cpu.matmul.plan import Plan
from xhlo.lowering.cpu.matmul.tasks import Task
from xhlo.lowering.scalar.builder import Scalars
from xhlo.lowering.scalar.values import Scalar

STEP = 16
"""This many steps of the reduction are tested for zeros at a time."""


def may_be_triangular(plan: Plan) -> bool:
    m = plan.matrices
    is_read_along = plan.left is Packing.ALONG_K or (
        plan.left is Packing.NONE and m.left.stride(m.reduction.innermost) == 1
    )
    return (
        m.rows.axes.shape == m.reduction.axes.shape == (m.reduction.size,)
        and plan.reduction.size >= STEP
        and not plan.reduction.is_ragged(plan.reduction.size)
        and m.product.element.kind is Kind.FLOAT
        and is_read_along
        and plan.right is not Packing.NONE
        and not (plan.tile.is_inner or m.is_shared)
    )


class NeededSteps:
    """For each row of a task's tiles, how far into the block of the reduction they must go."""

    def __init__(self, task: Task, reduction: Block) -> None:
        self.task, self.reduction, self.kernel = task, reduction, task.kernel
        self.is_finite = task.kernel.alloc(1, PRED)
        self.stops = task.kernel.alloc(task.plan.rows.size, S32)

    def inspect_right(self, right: Packed) -> None:
        """Zero times an infinity is not zero, so nothing is skipped beside one."""
        kernel, lanes = self.kernel, self.task.plan.tile.lanes
        bits = signed(self.task.plan.matrices.product.element.bits)
        kernel.store(kernel.constant(True, PRED), self.is_finite, ZERO)
        with (
            self.task.columns.groups(lanes) as first,
            kernel.loop(lanes, "vector", lanes=lanes) as j,
        ):

            def absorb(k: Expr, so_far: Scalars) -> Scalars:
                (x,) = right.load(first + j, k)
                return [so_far[0] | (x - x).bitcast(bits)]

            (found,) = kernel.fold(self.reduction.length, [kernel.constant(0, bits)], absorb)
            with kernel.when(found.ne(0)):
                kernel.store(kernel.constant(False, PRED), self.is_finite, ZERO)

    def inspect_left(self, left: Operand) -> None:
        kernel, block, height = self.kernel, self.task.rows, self.task.plan.tile.rows
        size, no = self.reduction.blocking.size, [kernel.constant(0, S32)]
        with block.groups(height) as top:

            def ends_in_zeros(stop: Scalars) -> Scalar:
                first = kernel.bound((stop[0] - STEP).maximum(0), 0, size - STEP)

                def is_used(k: Expr) -> Scalars:
                    def absorb(r: Expr, so_far: Scalars) -> Scalars:
                        (x,) = left.read(
                            block.nearest(top + r, height), self.reduction.nth(first + k)
                        )
                        return [so_far[0] | x.ne(0).cast(S32)]

                    return kernel.fold(height, no, absorb)

                (used,) = kernel.reduce(
                    STEP, no, no, is_used, lambda a, b: [a[0] | b[0]], lanes=STEP
                )
                return used.eq(0) & (stop[0] > STEP) & kernel.load(self.is_finite, ZERO)

            whole = [kernel.constant(size, S32)]
            (stop,) = kernel.repeat(whole, ends_in_zeros, lambda stop: [stop[0] - STEP])
            kernel.store(stop, self.stops, top)

    def __call__(self, top: Expr) -> Expr:
        return self.kernel.bound(self.kernel.load(self.stops, top), 1, self.reduction.blocking.size)
