"""A dot as a stage of a row fusion. A block of rows is the rows of some of the dot's tasks."""

from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import replace

from xhlo.analysis.fusion import RowStage
from xhlo.dialects.hlo.schedules.cpu import Tiled
from xhlo.dialects.index import Expr, Index
from xhlo.lowering.cpu.matmul.consumers import each_sum
from xhlo.lowering.cpu.matmul.matrices import Matrices
from xhlo.lowering.cpu.matmul.plan import Plan
from xhlo.lowering.cpu.matmul.product import Product
from xhlo.lowering.cpu.matmul.sums import multiply
from xhlo.lowering.cpu.matmul.tasks import Task
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.scalar.values import Scalars


class DotStage:
    def __init__(self, stage: RowStage, block: int) -> None:
        """The row fusion's `block` takes the place of the schedule's rows, or of its k."""
        schedule = stage.scheduled(Tiled)
        rows, columns, steps = schedule.block
        sizes = (rows, columns, block) if stage.sums_columns else (block, columns, steps)
        matrices = Matrices.of(Product(stage)).viewed(schedule)
        self.plan = Plan(matrices, replace(schedule, block=sizes))

    @contextmanager
    def sums(self, kernel: Kernel, number: Expr, blocks: int) -> Generator[tuple[Scalars, Index]]:
        """Loops over the sums for one of the `blocks`, each with its index in the dot's result."""
        count = self.plan.tasks // blocks
        with kernel.loop(count) as k:
            task = Task(kernel, self.plan, number * count + k)
            with each_sum(task, multiply(task)) as found:
                yield found
