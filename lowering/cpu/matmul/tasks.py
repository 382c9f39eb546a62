"""The steps of a product's parallel loop."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import contextmanager

from xdsl.ir import Operation

from xhlo.dialects.hlo.schedules.cpu import Along
from xhlo.dialects.index import ZERO, Expr, linearize
from xhlo.lowering.cpu.matmul.blocks import Block, digits
from xhlo.lowering.cpu.matmul.operands import InPlace
from xhlo.lowering.cpu.matmul.plan import Plan
from xhlo.lowering.kernel.kernel import Kernel


class Task:
    """One block of the result, over one part of the reduction."""

    def __init__(
        self, kernel: Kernel, plan: Plan, number: Expr, op: Operation | None = None
    ) -> None:
        self.op = op or plan.matrices.product.op
        self.kernel, self.plan, self.number = kernel, plan, number
        m = plan.matrices
        if plan.schedule.outer is Along.COLUMNS:
            self.batch, self.part, columns, rows = digits(kernel, number, plan.grid)
        else:
            grid = *plan.grid[:2], plan.rows.blocks, plan.columns.blocks
            self.batch, self.part, rows, columns = digits(kernel, number, grid)
        self.rows, self.columns = (
            Block(kernel, plan.rows, rows),
            Block(kernel, plan.columns, columns),
        )
        self.moves = m.batch.axes.moves(digits(kernel, self.batch, m.batch.axes.shape))
        self.left, self.right = (
            InPlace(kernel, m.product, side, self.moves, self.op)
            for side in (m.left_side, 1 - m.left_side)
        )

    def later(self, steps: Expr) -> Task:
        return Task(self.kernel, self.plan, self.number + steps, self.op)

    def siblings(self) -> list[Task]:
        """This task for each of the fusion's products."""
        others = self.plan.matrices.product.fusion.anchors[1:]
        return [self, *(Task(self.kernel, self.plan, self.number, op) for op in others)]

    @contextmanager
    def reduction_blocks(self) -> Generator[Block]:
        kernel, plan = self.kernel, self.plan
        first = self.part * plan.share
        stops = (first + plan.share, plan.reduction.blocks) if plan.share > 1 else first + 1
        with kernel.loop(stops, start=first) as number:
            reduction = Block(kernel, plan.reduction, number)
            with kernel.when(
                plan.matrices.product.in_window(self.moves + reduction.nth(ZERO).moves)
            ):
                yield reduction

    def block_number(self, free: Block, reduction: Block) -> Expr:
        """The number of this block among all blocks of the operand with these free axes."""
        counts = self.plan.matrices.batch.size, free.blocking.blocks, reduction.blocking.blocks
        return linearize((self.batch, free.number, reduction.number), counts)
