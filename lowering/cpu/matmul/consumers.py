"""From the sums of a product to the results of its fusion."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager

from xhlo.analysis.contraction import product_type
from xhlo.analysis.fusion import Fusion
from xhlo.dialects import hlo
from xhlo.dialects.hlo.schedules.cpu import Along
from xhlo.dialects.index import Index
from xhlo.dialects.ir.graph import inputs_of
from xhlo.dialects.types.arrays import element_of
from xhlo.lowering.cpu.matmul.blocks import Place
from xhlo.lowering.cpu.matmul.holes import Holes
from xhlo.lowering.cpu.matmul.matrices import Matrices
from xhlo.lowering.cpu.matmul.operands import Packed
from xhlo.lowering.cpu.matmul.tasks import Task
from xhlo.lowering.elemental.arithmetic import add, convert
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.kernel.nests import store_elements
from xhlo.lowering.kernel.parts import producers
from xhlo.lowering.scalar.values import Scalars, make_complex


class Results:
    """The buffers in which a kernel leaves the fusion's results."""

    def __init__(self, kernel: Kernel, m: Matrices) -> None:
        self.kernel, self.product = kernel, m.product
        self.buffers = [kernel.output_like(value) for value in kernel.fusion.outputs]
        # A result may lie where an input does that only the consumers read, at its own index.
        elsewhere = [load for load in m.result.loads if load[1] != m.result.own]
        resolve = kernel.fusion.resolve
        operands = [x for op in kernel.fusion.anchors for x in op.operands]
        feeding = (x for op in producers(kernel.fusion.op, operands) for x in inputs_of(op))
        unpacked = (op.operand for op in kernel.fusion.ops if isinstance(op, hlo.UnpackOp))
        needed = set(map(resolve, (*operands, *feeding, *unpacked, *dict(elsewhere))))
        spent = [value for value, _ in m.result.loads if resolve(value) not in needed]
        kernel.may_overwrite(self.buffers, spent)

    def store(self, totals: Scalars, at: Index) -> None:
        give_totals(self.kernel, self.product.fusion, totals, at)
        store_elements(self.kernel, self.product.outputs, self.buffers, at)


def give_totals(kernel: Kernel, fusion: Fusion, totals: Scalars, at: Index) -> None:
    """Makes an element of each product known to its consumers."""
    for op, total in zip(fusion.anchors, totals, strict=True):
        kernel.cache(op.results[0], convert(total, element_of(op.results[0])), at)


@contextmanager
def each_sum(
    task: Task, buffers: Sequence[Packed], holes: Holes | None = None
) -> Generator[tuple[Scalars, Index]]:
    """Loops over a task's places in the result, each with the sum of every product."""
    product = task.plan.matrices.product
    with _each_place(task) as (row, column):
        _, at, guards = product.result(task.moves + row.moves + column.moves)
        with task.kernel.when(guards):
            parts = (sums.read(row, column) for sums in buffers)
            totals = [make_complex(*each) if len(each) > 1 else each[0] for each in parts]
            totals = [add(x, holes.at(task.kernel, at)) for x in totals] if holes else totals
            yield [convert(total, product_type(product.op)) for total in totals], at


@contextmanager
def _each_place(task: Task) -> Generator[tuple[Place, Place]]:
    rows, columns, lanes = task.rows, task.columns, task.plan.lanes
    if task.plan.schedule.store is Along.ROWS:
        with columns.each() as column, rows.each(lanes) as row:
            yield row, column
    else:
        with rows.each() as row, columns.each(lanes) as column:
            yield row, column
