"""Ties an algorithm to the operands and the results of a fusion."""

from collections.abc import Sequence
from typing import Any

from xdsl.ir import SSAValue

from xhlo.dialects.hlo.lapack import routine_of
from xhlo.dialects.hlo.schedules.shared import Matrices
from xhlo.dialects.index import Expr, Index, delinearize
from xhlo.dialects.types.arrays import shape_of
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.linalg.numbers import Number
from xhlo.lowering.linalg.routines import ALGORITHMS, Call
from xhlo.lowering.linalg.workspace import Array, Seat, Workspace
from xhlo.lowering.scalar.values import Scalar


class Batch:
    """The problems of a fusion's anchor, as `count` runs of `run` that lanes may lie along.

    A problem is a matrix, or with `by_columns` one right-hand side of a triangular solve.
    """

    def __init__(self, kernel: Kernel, schedule: Matrices) -> None:
        self.kernel, self.schedule, self.op = kernel, schedule, kernel.fusion.anchors[0]
        self.routine = routine_of(self.op)
        self.count, self.run = schedule.problems(self.routine)
        self.outputs = list(map(kernel.output_like, kernel.fusion.outputs))

    def launch(self) -> Sequence[SSAValue]:
        return self.kernel.launch()[: len(self.outputs)]

    def solve(self, outer: Expr, inner: Expr, private: Seat, shared: Seat) -> None:
        """Writes the code for one problem."""
        kernel, op, routine = self.kernel, self.op, self.routine
        w = Workspace(kernel, routine.element, self.schedule, private, shared)
        matrix = delinearize(outer if self.schedule.by_columns else inner, routine.batch)

        def part(value: SSAValue, output: SSAValue | None = None) -> Array[Any]:
            def store(at: Index, x: Number | Scalar) -> None:
                assert output is not None
                kernel.store(x.value if isinstance(x, Number) else x, output, (*matrix, *at))

            shape = shape_of(value)[len(matrix) :]
            return Array[Any](shape, lambda at: Number.of(kernel[value, (*matrix, *at)]), store)

        def column(x: Array[Any]) -> Array[Any]:
            if not self.schedule.by_columns:
                return x
            if routine.options["side"] == "L":
                return x.view((x.shape[0], 1), lambda at: (at[0], inner))
            return x.view((1, x.shape[1]), lambda at: (inner, at[1]))

        wanted = [op.results.index(value) for value in kernel.fusion.outputs]
        *others, last = map(part, op.operands)
        results = ALGORITHMS[routine.name](Call(w, routine, wanted), *others, column(last))
        for k, output in zip(wanted, self.outputs, strict=True):
            w.assign(column(part(op.results[k], output)), results[k])
