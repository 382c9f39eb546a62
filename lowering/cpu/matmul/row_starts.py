"""Finds where the rows of a tile start, if that takes divisions, as in a convolution's input.

One small loop does it for all the rows. The loops over k then see plain offsets, which halves the
time that LLVM takes for them.
"""

from collections.abc import Sequence
from typing import NamedTuple

from xhlo.dialects.index import ZERO, Expr, variable
from xhlo.dialects.types.elements import S64
from xhlo.lowering.cpu.matmul.blocks import Block, Place
from xhlo.lowering.cpu.matmul.operands import InPlace, Operand
from xhlo.lowering.cpu.matmul.tasks import Task
from xhlo.lowering.kernel.kernel import Location
from xhlo.lowering.scalar.values import Scalars


class FromStarts(NamedTuple):
    """An operand in memory, whose rows are given by their offsets at the first step of k."""

    source: InPlace
    row: Place
    first: Location
    """Of that row. All rows take the same path from step to step."""

    def read(self, start: Place, k: Place, /) -> Scalars:
        later, kernel = self.source.locate(self.row, k), self.source.kernel
        assert later is not None
        offset = start.position + later.offset - self.first.offset
        return [kernel.load(kernel.reach(later.array), offset)]


def rows_of_tile(
    task: Task, reduction: Block, left: Operand, top: Expr
) -> tuple[Operand, Sequence[Place]]:
    """The rows from the `top` on, and the operand that reads them."""
    kernel, block, height = task.kernel, task.rows, task.plan.tile.rows
    if not (isinstance(left, InPlace) and (starts := _from_starts(task, reduction, left))):
        return left, [block.nearest(top + r, height) for r in range(height)]
    table = kernel.alloc(height, S64)
    with kernel.loop(height) as r:
        row = left.locate(block.nearest(top + r, height), reduction.nth(ZERO))
        assert row is not None
        kernel.store(kernel.integer(row.offset).cast(S64), table, r)
    low, high = row.offset.low, row.offset.high
    offsets = (kernel.bound(kernel.load(table, Expr(r)), low, high) for r in range(height))
    return starts, [Place(offset, ()) for offset in offsets]


def _from_starts(task: Task, reduction: Block, left: InPlace) -> FromStarts | None:
    plan = task.plan
    if plan.matrices.is_shared or plan.matrices.product.parts > 1 or plan.rows.size == 1:
        return None
    number = variable("row", 0, plan.rows.size - 1)
    row, (counter,) = task.rows.nth(number), number.variables()
    first = left.locate(row, reduction.nth(ZERO))
    if not first or first.offset.stride(counter) is not None:
        return None
    later = left.locate(row, reduction.nth(variable("k", 0, plan.reduction.size - 1)))
    is_apart = later and counter not in (later.offset - first.offset).variables()
    return FromStarts(left, row, first) if is_apart else None
