"""The generated kernels for products. A block computes a tile of the result:

    for each step along k:
        multiply the panels that are in shared memory
        meanwhile fetch those of a later step, through their producers
    compute the consumers from the sums, and store them

If the reduction is split, a second kernel adds the parts up.
"""

import math
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from xhlo.analysis.split import Split
from xhlo.dialects import loop
from xhlo.dialects.hlo.schedules.gpu import BlockTiled, TensorTiled, Tiles
from xhlo.dialects.index import Expr, Index, delinearize, linearize
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.counts import ceil_div
from xhlo.lowering.elemental.arithmetic import convert
from xhlo.lowering.kernel.fusion import FusionLowering, Tensors
from xhlo.lowering.kernel.nests import store_elements
from xhlo.lowering.nvptx.grid import GpuKernel
from xhlo.lowering.nvptx.matmul.outer_products import SIDE, ScalarSums
from xhlo.lowering.nvptx.matmul.panels import Matrix, Padded, Panel, Source, swizzled
from xhlo.lowering.nvptx.matmul.pipeline import Pipeline, Stream
from xhlo.lowering.nvptx.matmul.product import FlatProduct
from xhlo.lowering.nvptx.matmul.tensor_cores import TensorSums
from xhlo.lowering.nvptx.reductions import combine
from xhlo.lowering.scalar.values import Scalar
from xhlo.runtime.cuda.abi import WARP_SIZE

SCALAR_STAGES = 2

SPARE_REGISTERS = 64
"""What a thread needs beside its sums, for addresses, fragments and consumers."""


def tiled_skeleton(fusion: FusionLowering, schedule: BlockTiled | TensorTiled) -> Tensors:
    product = FlatProduct(fusion)
    for operand in (product.left, product.right):
        if (schedule.precompute_lhs, schedule.precompute_rhs)[operand.side]:
            fusion.precompute(operand.value)
            product = FlatProduct(fusion)
    if isinstance(schedule, TensorTiled):
        return _on_tensor_cores(fusion, product, schedule)
    return _with_outer_products(fusion, product, schedule)


def _with_outer_products(
    fusion: FusionLowering, product: FlatProduct, schedule: BlockTiled
) -> Tensors:
    # One block multiplies while the other waits at a barrier.
    kernel, (*sides, depth) = GpuKernel(fusion, resident=2), schedule.tile
    grid = TileGrid(kernel, product, schedule, sides, depth)
    with grid.blocks(SIDE * SIDE) as tile:
        panels: list[Panel] = []
        for operand, side in zip(grid.operands, sides, strict=True):
            layout = Padded(product.total, side, depth, is_along_k=False)
            shared = kernel.alloc(SCALAR_STAGES * layout.area, product.total, "shared")
            panels.append(Panel(kernel, tile.thread, operand, layout, shared))
        sums = ScalarSums(*panels)
        with grid.pipeline(tile, panels, SCALAR_STAGES).run() as step:
            step.fetch_ahead()
            sums.multiply(step.stage)
        with sums.results(product, tile.corner) as result:
            grid.store(tile, *result)
    return grid.launch()


def _on_tensor_cores(
    fusion: FusionLowering, product: FlatProduct, schedule: TensorTiled
) -> Tensors:
    require(product.suits_tensor_cores, "the tensor cores do not take these operands")
    kernel, threads = GpuKernel(fusion), math.prod(schedule.warps) * WARP_SIZE
    depth = loop.SWIZZLED_BYTES // element_of(product.left.value).size
    grid = TileGrid(kernel, product, schedule, schedule.tile, depth)
    stages = min(schedule.stages, grid.steps)
    with grid.blocks(threads) as tile:
        with kernel.borrowing():
            panels: list[Panel] = []
            for operand, side in zip(grid.operands, schedule.tile, strict=True):
                layout = swizzled(operand, side, depth)
                shared = kernel.dynamic(stages * layout.area, layout.element)
                panels.append(Panel(kernel, tile.thread, operand, layout, shared))
        sums = TensorSums(kernel, tile.thread, schedule.warps, schedule.tile, product.total)
        sums.clear()
        # With stages to spare, a step's products go on while the next step starts.
        lag = int(sums.uses_groups and stages > 3)
        with grid.pipeline(tile, panels, stages, lag).run() as step:
            left, right = (Matrix.of(panel)._replace(stage=step.stage) for panel in panels)
            if not sums.uses_groups:
                step.fetch_ahead()
            sums.multiply(left, right, product.length, adds=True)
            if sums.uses_groups:
                step.fetch_ahead()
            sums.wait(lag)
        sums.wait()
        element = product.total if grid.parts > 1 else element_of(product.op.result)
        with sums.results(product, tile.corner, element) as result:
            grid.store(tile, *result)
    kernel.fit_blocks(sums.count + SPARE_REGISTERS)
    return grid.launch()


class Tile(NamedTuple):
    """What one block computes."""

    thread: Expr
    batch: Expr
    part: Expr
    corner: Index


class TileGrid:
    """Cuts a product into tiles of the result, parts of k, and steps of `depth`."""

    def __init__(
        self,
        kernel: GpuKernel,
        product: FlatProduct,
        schedule: Tiles,
        sides: Sequence[int],
        depth: int,
    ) -> None:
        self.kernel, self.product, self.band = kernel, product, schedule.band
        self.operands, self.sides, self.depth = (product.left, product.right), sides, depth
        self.parts, self.steps = Split.of(ceil_div(product.length, depth), schedule.split)

    @contextmanager
    def blocks(self, threads: int) -> Generator[Tile]:
        rows, columns = map(ceil_div, (operand.extent for operand in self.operands), self.sides)
        band = math.gcd(rows, self.band)
        grid = self.product.batch.size, self.parts, rows // band, columns, band
        with self.kernel.grid(math.prod(grid), threads) as (block, thread):
            batch, part, outer, column, inner = delinearize(block, grid)
            corner = (outer * band + inner) * self.sides[0], column * self.sides[1]
            yield Tile(thread, batch, part, corner)

    def pipeline(self, tile: Tile, panels: Sequence[Panel], stages: int, lag: int = 0) -> Pipeline:
        level, move = tile.part * self.steps * self.depth, (0, self.depth)
        streams = [
            Stream(panel, Source(operand, tile.batch, first, level), move)
            for panel, operand, first in zip(panels, self.operands, tile.corner, strict=True)
        ]
        return Pipeline(self.kernel, streams, self.steps, stages, lag)

    def store(self, tile: Tile, i: Expr, j: Expr, total: Scalar) -> None:
        kernel, product = self.kernel, self.product
        at, result = product.result_index(tile.batch, i, j), product.op.result
        if self.parts > 1:
            shape = self.parts, math.prod(product.shape)
            kernel.store_new([total], shape, (tile.part, linearize(at, product.shape)))
        else:
            kernel.cache(result, convert(total, element_of(result)), at)
            outputs = [kernel.output_like(value) for value in kernel.fusion.outputs]
            store_elements(kernel, product.outputs, outputs, at)

    def launch(self) -> Tensors:
        tensors, fusion = self.kernel.launch(), self.kernel.fusion
        return combine(fusion, fusion, tensors) if self.parts > 1 else tensors
