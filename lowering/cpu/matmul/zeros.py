"""Skips the zeros at the ends of the rows of the left operand, should it have any.

Triangular matrices do, and so do the weights of causal attention. No analysis could prove that: a
row whose scores are all masked, or hold a NaN, has no zeros. So it is tested at run time, from the
end of the rows, which stops at once on a full matrix.
"""

from __future__ import annotations

import functools

from xhlo.dialects.hlo.schedules.cpu import Packing
from xhlo.dialects.index import Expr
from xhlo.dialects.types.counts import power_of_two_above
from xhlo.dialects.types.elements import S32, Kind, signed
from xhlo.lowering.cpu.matmul.blocks import Block
from xhlo.lowering.cpu.matmul.masks import either
from xhlo.lowering.cpu.matmul.operands import Operand
from xhlo.lowering.cpu.matmul.plan import Plan
from xhlo.lowering.cpu.matmul.tasks import Task
from xhlo.lowering.cpu.spread import Span
from xhlo.lowering.scalar.builder import Scalars
from xhlo.lowering.scalar.values import Scalar, where

STEP = 32
"""This many steps of the reduction are tested for zeros at a time."""


def can_skip_zeros(plan: Plan) -> bool:
    m = plan.matrices
    is_read_along = plan.left is Packing.ALONG_K or (
        plan.left is Packing.NONE and m.left.stride(m.reduction.innermost) == 1
    )
    return (
        len(m.reduction.axes.shape) == len(plan.columns.box) == 1
        and plan.reduction.size >= STEP
        and m.product.element.kind is Kind.FLOAT
        and is_read_along
        and not (plan.tile.is_inner or m.is_shared)
    )


class NeededSteps:
    """For each row of a task's tiles, how far into the block of the reduction they must go."""

    def __init__(self, task: Task, reduction: Block, left: Operand, right: Operand) -> None:
        kernel = self.kernel = task.kernel
        self.task, self.reduction, self.size = task, reduction, reduction.blocking.size
        self.bits = signed(task.plan.matrices.product.element.bits)
        self.stops = kernel.alloc(task.plan.rows.size + 1, S32)
        """The last entry is their least."""
        least, whole = Expr(task.plan.rows.size), kernel.integer(reduction.count()).cast(S32)
        kernel.store(whole, self.stops, least)
        with task.rows.groups(task.plan.tile.rows) as top:
            kernel.store(stop := self._stop(left, top, whole), self.stops, top)
            kernel.store(stop.minimum(kernel.load(self.stops, least)), self.stops, least)
        # Zero times an infinity is not zero, so nothing is skipped beside one.
        first = kernel.bound(kernel.load(self.stops, least), 0, self.size)
        self.floor = where(self._is_finite(right, first), whole.like(0), whole)

    def _stop(self, left: Operand, top: Expr, whole: Scalar) -> Scalar:
        """The end of the last step of k in which one of a tile's rows is not zero."""
        kernel, block, height = self.kernel, self.task.rows, self.task.plan.tile.rows
        rows, no = (
            [block.nearest(top + r, height) for r in range(height)],
            [kernel.constant(0, self.bits)],
        )

        def ends_in_zeros(stop: Scalars) -> Scalar:
            first = kernel.bound((stop[0] - STEP).maximum(0), 0, self.size - STEP)

            def is_used(k: Expr) -> Scalars:
                values = (left.read(row, self.reduction.nth(first + k))[0] for row in rows)
                bits = functools.reduce(Scalar.__or__, (x.bitcast(self.bits) for x in values))
                return [bits << 1]  # A zero may have either sign.

            def any_used() -> Scalars:
                return kernel.reduce(STEP, no, no, is_used, either, lanes=STEP)

            return kernel.choose(stop[0] >= STEP, any_used, lambda: [no[0].like(1)])[0].eq(0)

        return kernel.repeat([whole], ends_in_zeros, lambda stop: [stop[0] - STEP])[0]

    def _is_finite(self, right: Operand, first: Expr) -> Scalar:
        """Whether the right block is finite from this step of k on."""
        kernel, columns, plan = self.kernel, self.task.columns, self.task.plan
        bits, width = self.bits, plan.tile.columns
        no = [kernel.constant(0, bits)]

        def panel(number: Expr, so_far: Scalars) -> Scalars:
            (_, stops), place, _ = columns.run(number * width, width)

            def column(j: Expr) -> Scalars:
                def absorb(k: Expr, found: Scalars) -> Scalars:
                    (x,) = right.read(place(j), self.reduction.nth(k))
                    return either(found, [(x - x).bitcast(bits)])

                return kernel.fold(self.reduction.length, no, absorb, start=first)

            return kernel.reduce(stops, so_far, no, column, either, lanes=power_of_two_above(width))

        return kernel.fold(Span(0, columns.length).tiles(width), no, panel)[0].eq(0)

    def __call__(self, top: Expr) -> Expr:
        return self.kernel.bound(
            self.kernel.load(self.stops, top).maximum(self.floor), 0, self.size
        )
