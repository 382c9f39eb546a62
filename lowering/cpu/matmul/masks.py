"""Skips the tiles whose sums a `select` throws away, as a causal or a padding mask does."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from xdsl.ir import SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.index import Expr
from xhlo.dialects.ir.graph import inputs_of
from xhlo.dialects.types.arrays import shape_of
from xhlo.dialects.types.counts import power_of_two_above
from xhlo.dialects.types.elements import PRED
from xhlo.lowering.cpu.matmul.plan import Plan
from xhlo.lowering.cpu.matmul.product import Product
from xhlo.lowering.cpu.matmul.tasks import Task
from xhlo.lowering.scalar.builder import Scalars
from xhlo.lowering.scalar.values import Scalar


class Mask(NamedTuple):
    predicate: SSAValue
    keeps: bool
    """Its value where the product is used."""

    @staticmethod
    def of(plan: Plan) -> Mask | None:
        product = plan.matrices.product
        if plan.tile.is_inner or len(plan.matrices.columns.axes.shape) > 1 or product.phased:
            return None
        if len(product.fusion.anchors) > 1:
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


class NeededTiles:
    """For each tile of a task, whether the mask keeps any of its sums."""

    def __init__(self, mask: Mask, task: Task) -> None:
        kernel, plan, product = task.kernel, task.plan, task.plan.matrices.product
        self.task, tile, no = task, plan.tile, [kernel.constant(False, PRED)]
        self.flags = kernel.alloc(math.prod(plan.tiles), PRED)
        with task.rows.groups(tile.rows) as top:
            rows = [task.rows.nearest(top + r, tile.rows) for r in range(tile.rows)]
            with task.columns.groups(tile.columns) as first:
                (_, stops), column, _ = task.columns.run(first, tile.columns)

                def is_kept(j: Expr) -> Scalars:
                    points = (task.moves + column(j).moves + row.moves for row in rows)
                    bits = (kernel[mask.predicate, product.result(moves).at] for moves in points)
                    return [
                        functools.reduce(Scalar.__or__, (b if mask.keeps else ~b for b in bits))
                    ]

                lanes = power_of_two_above(tile.columns)
                (flag,) = kernel.reduce(stops, no, no, is_kept, either, lanes=lanes)
                kernel.store(flag, self.flags, plan.tile_number(top, first))

    def __call__(self, top: Expr, first: Expr) -> Scalar:
        return self.task.kernel.load(self.flags, self.task.plan.tile_number(top, first))


def either(a: Scalars, b: Scalars) -> Scalars:
    return [a[0] | b[0]]
