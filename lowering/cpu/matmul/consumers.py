"""From the sums of a product to the results of its fusion."""

from collections.abc import Generator
from contextlib import contextmanager

from xhlo.dialects import hlo
from xhlo.dialects.hlo.schedules.cpu import Along
from xhlo.dialects.index import Index
from xhlo.dialects.types.arrays import element_of
from xhlo.lowering.cpu.matmul.blocks import Place
from xhlo.lowering.cpu.matmul.holes import Holes
from xhlo.lowering.cpu.matmul.matrices import Matrices
from xhlo.lowering.cpu.matmul.operands import Packed
from xhlo.lowering.cpu.matmul.tasks import Task
from xhlo.lowering.elemental.arithmetic import add, convert
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.kernel.nests import store_elements
from xhlo.lowering.scalar.values import Scalar, make_complex


class Results:
    """The buffers in which a kernel leaves the fusion's results."""

    def __init__(self, kernel: Kernel, m: Matrices) -> None:
        self.kernel, self.product = kernel, m.product
        self.buffers = [kernel.output_like(value) for value in kernel.fusion.outputs]
        # A result may lie where an input does that only the consumers read, at its own index.
        elsewhere = [load for load in m.result.loads if load[1] != m.result.own]
        resolve = kernel.fusion.resolve
        needed = {resolve(value) for value, _ in (*m.left.loads, *m.right.loads, *elsewhere)}
        needed |= {resolve(op.operand) for op in kernel.fusion.ops if isinstance(op, hlo.UnpackOp)}
        spent = [value for value, _ in m.result.loads if resolve(value) not in needed]
        for buffer in self.buffers:
            kernel.may_overwrite(buffer, spent)

    def store(self, total: Scalar, at: Index) -> None:
        result = self.product.op.result
        self.kernel.cache(result, convert(total, element_of(result)), at)
        store_elements(self.kernel, self.product.outputs, self.buffers, at)


@contextmanager
def each_sum(task: Task, sums: Packed, holes: Holes | None) -> Generator[tuple[Scalar, Index]]:
    """Loops over a task's sums, each with its index in the product's result."""
    with _each_place(task) as (row, column):
        _, at, guards = task.plan.matrices.product.result(task.moves + row.moves + column.moves)
        with task.kernel.when(guards):
            real, *imaginary = sums.read(row, column)
            total = make_complex(real, *imaginary) if imaginary else real
            yield add(total, holes.at(task.kernel, at)) if holes else total, at


@contextmanager
def _each_place(task: Task) -> Generator[tuple[Place, Place]]:
    rows, columns, lanes = task.rows, task.columns, task.plan.lanes
    if task.plan.schedule.store is Along.ROWS:
        with columns.each() as column, rows.each(lanes) as row:
            yield row, column
    else:
        with rows.each() as row, columns.each(lanes) as column:
            yield row, column
