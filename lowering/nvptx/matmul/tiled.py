"""The generated kernel for products. A block computes a tile of the result:

    for each step along k:
        start to load the next panels of both operands, through their producers
        multiply the panels that are in shared memory
        put the next panels there
    compute the consumers from the sums, and store them

If the reduction is split, a second kernel adds the parts up.
"""

import math
from collections.abc import Generator
from contextlib import contextmanager

from xhlo.analysis.split import Split
from xhlo.dialects.hlo.schedules.gpu import BlockTiled
from xhlo.dialects.index import Expr, Guard, Index, delinearize, linearize
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.counts import ceil_div
from xhlo.lowering.elemental.arithmetic import convert
from xhlo.lowering.kernel.fusion import FusionLowering, Tensors
from xhlo.lowering.kernel.nests import store_elements
from xhlo.lowering.nvptx.grid import GpuKernel
from xhlo.lowering.nvptx.matmul.panels import STAGES, Panel
from xhlo.lowering.nvptx.matmul.product import FlatProduct
from xhlo.lowering.nvptx.matmul.units import MatrixUnit, ScalarUnit, Unit
from xhlo.lowering.nvptx.reductions import combine
from xhlo.lowering.nvptx.serial import before
from xhlo.lowering.scalar.values import Scalar

RESIDENT = 2
"""Blocks on a processor, at least. One multiplies while the other waits at a barrier."""


def tiled_skeleton(fusion: FusionLowering, schedule: BlockTiled) -> Tensors:
    product = FlatProduct(fusion)
    if schedule.mma:
        require(product.is_narrow, "mma needs operands of f16 or bf16, and sums of f32")
    for operand in (product.left, product.right):
        if (schedule.precompute_lhs, schedule.precompute_rhs)[operand.side]:
            fusion.precompute(operand.value)
            product = FlatProduct(fusion)
    return TiledProduct(product, schedule).lower(fusion)


class TiledProduct:
    def __init__(self, product: FlatProduct, schedule: BlockTiled) -> None:
        self.product, self.schedule = product, schedule
        self.operands = product.left, product.right
        self.unit, (*self.sides, self.k) = MatrixUnit if schedule.mma else ScalarUnit, schedule.tile
        self.parts, self.steps = Split.of(ceil_div(product.length, self.k), schedule.split)

    def lower(self, fusion: FusionLowering) -> Tensors:
        product, kernel = self.product, GpuKernel(fusion, resident=RESIDENT)
        rows, columns = map(ceil_div, (operand.extent for operand in self.operands), self.sides)
        band = math.gcd(rows, self.schedule.band)
        grid = product.batch.size, self.parts, rows // band, columns, band
        with kernel.grid(math.prod(grid), self.unit.THREADS) as (block, thread):
            batch, part, outer, column, inner = delinearize(block, grid)
            corner = (outer * band + inner) * self.sides[0], column * self.sides[1]
            unit = self._accumulate(kernel, batch, corner, part, thread)
            with self._sums(unit, batch, corner) as (at, total):
                if self.parts > 1:
                    shape = self.parts, math.prod(product.shape)
                    kernel.store_new([total], shape, (part, linearize(at, product.shape)))
                else:
                    result = product.op.result
                    kernel.cache(result, convert(total, element_of(result)), at)
                    outputs = [kernel.output_like(value) for value in fusion.outputs]
                    store_elements(kernel, product.outputs, outputs, at)
        tensors = kernel.launch()
        return combine(fusion, fusion, tensors) if self.parts > 1 else tensors

    def _accumulate(
        self, kernel: GpuKernel, batch: Expr, corner: Index, part: Expr, thread: Expr
    ) -> Unit:
        mma, total = self.schedule.mma, self.product.total
        element = self.product.panel_element(mma)
        # Only the tensor cores can transpose as they load.
        left, right = panels = [
            Panel(kernel, x, element, side, self.k, x.access[0] and mma, thread)
            for x, side in zip(self.operands, self.sides, strict=True)
        ]
        unit = self.unit(left, right, total)
        with kernel.loop(unit.count // unit.run, "unrolled") as n, kernel.lanes(unit.run) as lane:
            kernel.store(kernel.constant(0, total), unit.sums, n * unit.run + lane)
        with kernel.loop(self.steps + 1) as step:
            with kernel.below(step, self.steps) as following:
                for panel, first in zip(panels, corner, strict=True):
                    panel.fetch(batch, first, (part * self.steps + following) * self.k)
            with kernel.when([Guard(step, 1, self.steps)]):
                unit.multiply((step + 1) % STAGES)
            with kernel.when(before(step, self.steps)):
                for panel in panels:
                    panel.stash(step % STAGES)
            kernel.barrier()
        return unit

    @contextmanager
    def _sums(self, unit: Unit, batch: Expr, corner: Index) -> Generator[tuple[Index, Scalar]]:
        """Runs over a thread's sums that lie inside the result."""
        kernel, (left, right) = unit.kernel, self.operands
        lanes = math.gcd(unit.run, *(axis.size for axis in right.axes.members[-1:]), right.extent)
        with kernel.loop(unit.count // lanes, "unrolled") as vector:
            number, offset = vector * lanes // unit.run, vector * lanes % unit.run
            i, j = map(Expr.__add__, corner, unit.corner(number))
            with (
                kernel.below(i, left.extent) as i,
                kernel.below((j + offset) // lanes, right.extent // lanes) as j,
                kernel.lanes(lanes) as lane,
            ):
                total = kernel.load(unit.sums, vector * lanes + lane)
                yield self.product.result_index(batch, i, j * lanes + lane), total
