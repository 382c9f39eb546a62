"""Skips the tiles whose sums a `select` throws away, as a causal or a padding mask does."""

from __future__ import annotations

import functools
from typing import NamedTuple

from xdsl.ir import SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.index import Expr
from xhlo.dialects.ir.graph import inputs_of
from xhlo.dialects.types.arrays import shape_of
from xhlo.dialects.types.elements import S32
from xhlo.lowering.cpu.matmul.plan import Plan
from xhlo.lowering.cpu.matmul.product import Product
from xhlo.lowering.cpu.matmul.tasks import Task
from xhlo.lowering.cpu.spread import Span
from xhlo.lowering.scalar.builder import Scalars
from xhlo.lowering.scalar.values import Scalar, where


class Mask(NamedTuple):
    predicate: SSAValue
    keeps: bool
    """Its value where the product is used."""

    @staticmethod
    def of(plan: Plan) -> Mask | None:
        product = plan.matrices.product
        if plan.tile.is_inner or len(plan.matrices.columns.axes.shape) > 1 or product.phased:
            return None
        selects = (op for op in product.ops if isinstance(op, hlo.SelectOp))
        return next(filter(None, (_mask_of(op, product) for op in selects)), None)


def _mask_of(select: hlo.SelectOp, product: Product) -> Mask | None:
    """If the product reaches the results only through one side of this select, at its own index."""
    fed: set[SSAValue] = {product.op.result}
    for op in product.ops:
        if op is not select and not fed.isdisjoint(inputs_of(op)):
            if not isinstance(op, hlo.ElementwiseOp):
                return None
            fed.update(op.results)
    is_in_step = shape_of(select.result) == product.shape
    is_one_sided = (select.on_true in fed) != (select.on_false in fed)
    if is_in_step and is_one_sided and fed.isdisjoint([select.pred, *product.fusion.outputs]):
        return Mask(select.pred, select.on_true in fed)
    return None


class NeededColumns:
    """The first and the last column that the mask keeps, for each row of a task's tiles."""

    def __init__(self, mask: Mask, task: Task) -> None:
        kernel, tile, product = task.kernel, task.plan.tile, task.plan.matrices.product
        self.kernel, self.tile, self.width = kernel, tile, task.plan.columns.size
        self.edges = kernel.alloc(2 * task.plan.rows.size, S32)
        nothing = [kernel.constant(self.width, S32), kernel.constant(0, S32)]

        def union(a: Scalars, b: Scalars) -> Scalars:
            return [a[0].minimum(b[0]), a[1].maximum(b[1])]

        with task.rows.groups(tile.rows) as top:
            rows = [task.rows.nearest(top + r, tile.rows) for r in range(tile.rows)]

            def edges(column: Expr) -> Scalars:
                moves = task.moves + task.columns.nth(column).moves
                bits = [
                    kernel[mask.predicate, product.result(moves + row.moves).at] for row in rows
                ]
                is_kept = functools.reduce(Scalar.__or__, (b if mask.keeps else ~b for b in bits))
                position = kernel.integer(column)
                return [where(is_kept, position, nothing[0]), where(is_kept, position + 1, 0)]

            found = kernel.reduce(
                task.columns.length, nothing, nothing, edges, union, lanes=product.lanes
            )
            for k, edge in enumerate(found):
                kernel.store(edge, self.edges, 2 * top + k)

    def __call__(self, top: Expr) -> Span:
        """The needed columns of the row of tiles at `top`, counted in tiles."""
        kernel, width = self.kernel, self.tile.columns
        start, stop = (
            kernel.bound(kernel.load(self.edges, 2 * top + k), 0, self.width) for k in (0, 1)
        )
        return Span(start // width, ((stop + width - 1) // width,))
