"""From the sums of a product to the results of its fusion."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager

from xdsl.ir import SSAValue

from xhlo.analysis.footprint import Footprint
from xhlo.dialects.index import ZERO, Index
from xhlo.dialects.types.arrays import element_of
from xhlo.lowering.cpu.matmul.axes import Place
from xhlo.lowering.cpu.matmul.estimate import Estimate
from xhlo.lowering.cpu.matmul.factors import Packed
from xhlo.lowering.cpu.matmul.holes import Holes
from xhlo.lowering.cpu.matmul.matrices import Matrices
from xhlo.lowering.cpu.matmul.plan import Plan
from xhlo.lowering.cpu.matmul.tasks import Task
from xhlo.lowering.cpu.nest import LoopNest
from xhlo.lowering.elemental.arithmetic import add, convert
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.kernel.nests import store_elements
from xhlo.lowering.scalar.values import Scalar, make_complex


class Results:
    """The buffers in which a kernel leaves the fusion's results."""

    def __init__(self, kernel: Kernel, m: Matrices, holes: Holes | None) -> None:
        self.kernel, self.product, self.holes = kernel, m.product, holes
        self.buffers = [kernel.output_like(value) for value in kernel.fusion.outputs]
        # A result may lie where an input does that only the consumers read, at its own index.
        elsewhere = [load for load in m.result.loads if load[1] != m.result.own]
        resolve = kernel.fusion.resolve
        needed = {resolve(value) for value, _ in (*m.left.loads, *m.right.loads, *elsewhere)}
        spent = [value for value, _ in m.result.loads if resolve(value) not in needed]
        for buffer in self.buffers:
            kernel.may_overwrite(buffer, spent)

    def store(self, total: Scalar, at: Index) -> None:
        result = self.product.op.result
        if self.holes:
            total = add(total, self.holes.at(self.kernel, at))
        self.kernel.cache(result, convert(total, element_of(result)), at)
        store_elements(self.kernel, self.product.outputs, self.buffers, at)


@contextmanager
def each_sum(task: Task, sums: Packed) -> Generator[tuple[Scalar, Index]]:
    """Loops over a task's sums, each with its index in the product's result."""
    with _each_place(task) as (row, column):
        _, at, guards = task.plan.matrices.product.result(task.moves + row.moves + column.moves)
        with task.kernel.when(guards):
            real, *imaginary = sums.read(row, column)
            yield make_complex(real, *imaginary) if imaginary else real, at


@contextmanager
def _each_place(task: Task) -> Generator[tuple[Place, Place]]:
    rows, columns, lanes = task.rows, task.columns, task.plan.lanes
    if Estimate(task.plan).stores_along_rows:
        with columns.each() as column, rows.each(lanes) as row:
            yield row, column
    else:
        with rows.each() as row, columns.each(lanes) as column:
            yield row, column


def add_parts(plan: Plan, holes: Holes | None, parts: SSAValue) -> Sequence[SSAValue]:
    """Adds up the sums over the parts of the depth, in their order."""
    product = plan.matrices.product
    kernel = Kernel(product.fusion, "combine")
    results = Results(kernel, plan.matrices, holes)

    def finish(at: Index) -> None:
        (total,) = kernel.fold(
            plan.parts,
            [kernel[parts, (ZERO, *at)]],
            lambda part, so_far: [add(so_far[0], kernel[parts, (part, *at)])],
            start=1,
        )
        results.store(total, at)

    footprint = Footprint(product.shape, product.outputs, product.ops)
    LoopNest(footprint, plan.lanes).emit(kernel, finish)
    return kernel.launch()
