"""The steps of a product's parallel loop."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import contextmanager

from xhlo.dialects.index import ZERO, Expr, linearize
from xhlo.lowering.cpu.matmul.axes import Block, digits
from xhlo.lowering.cpu.matmul.estimate import Estimate
from xhlo.lowering.cpu.matmul.factors import InPlace
from xhlo.lowering.cpu.matmul.plan import Plan
from xhlo.lowering.kernel.kernel import Kernel


class Task:
    """One block of the result, over one part of the depth. Neighbours share their columns."""

    def __init__(self, kernel: Kernel, plan: Plan, number: Expr) -> None:
        self.kernel, self.plan, self.number = kernel, plan, number
        m = plan.matrices
        self.batch, self.part, columns, rows = digits(kernel, number, plan.grid)
        self.rows, self.columns = (
            Block(kernel, plan.rows, rows),
            Block(kernel, plan.columns, columns),
        )
        self.moves = m.batch.axes.moves(digits(kernel, self.batch, m.batch.axes.shape))
        self.left, self.right = (
            InPlace(kernel, m.product, side, self.moves) for side in (m.left_side, 1 - m.left_side)
        )

    def later(self, steps: int) -> Task:
        return Task(self.kernel, self.plan, self.number + steps)

    @contextmanager
    def depth_blocks(self) -> Generator[Block]:
        kernel, plan = self.kernel, self.plan
        first = self.part * plan.share
        stops = (first + plan.share, plan.depth.blocks) if plan.share > 1 else first + 1
        with kernel.loop(stops, start=first) as number:
            depth = Block(kernel, plan.depth, number)
            with kernel.when(plan.matrices.product.in_window(self.moves + depth.nth(ZERO).moves)):
                yield depth

    def block_number(self, free: Block, depth: Block) -> Expr:
        """Among all blocks of the factor that has these free axes."""
        counts = self.plan.matrices.batch.size, free.blocking.blocks, depth.blocking.blocks
        return linearize((self.batch, free.number, depth.number), counts)


@contextmanager
def each_task(kernel: Kernel, plan: Plan, step: int = 1) -> Generator[Task]:
    kind = "parallel" if Estimate(plan).is_worth_threads else "serial"
    with kernel.loop(plan.tasks // step, kind) as number:
        yield Task(kernel, plan, number * step)
