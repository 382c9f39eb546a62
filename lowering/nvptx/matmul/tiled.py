"""The generated kernel for products. A block computes a tile of the result:

    for each step of the depth:
        start to load the next panels of both factors, through their producers
        multiply the panels that are in shared memory
        put the next panels there
    compute the consumers from the sums, and store them

With too few tiles to fill the GPU, the depth is split, and a second kernel adds the parts up.
"""

import math
from collections.abc import Generator, Sequence
from contextlib import contextmanager

from xdsl.ir import SSAValue

from xhlo.analysis.footprint import elements_at
from xhlo.dialects.index import Expr, Guard, Index, delinearize, linearize
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.counts import ceil_div, power_of_two_above
from xhlo.lowering.elemental.arithmetic import convert
from xhlo.lowering.kernel.nests import store_elements
from xhlo.lowering.nvptx.grid import SHARED_BYTES, GpuKernel
from xhlo.lowering.nvptx.matmul.matrices import Matrices
from xhlo.lowering.nvptx.matmul.panels import STAGES, Panel, pitch_of
from xhlo.lowering.nvptx.matmul.units import MatrixUnit, ScalarUnit, Unit
from xhlo.lowering.nvptx.reductions import combine
from xhlo.lowering.nvptx.serial import before
from xhlo.lowering.scalar.values import Scalar

PROCESSORS = 128
"""About as many as a large GPU has."""

RESIDENT = 2
"""Blocks on a processor, at least. One multiplies while the other waits at a barrier."""

CROWD = 4
"""Blocks on a processor, if their tiles are small."""

LARGEST_SIDE = 128
"""Of a tile with sums of up to 4 bytes. They take half of a thread's registers."""

SHORTEST_PART = 256
"""Of the depth. A shorter one would not pay for storing and adding its sums."""

BAND = 8
"""Blocks go down this many rows of tiles before they go across, so that they share their panels."""


class TiledProduct:
    def __init__(self, matrices: Matrices) -> None:
        self.matrices, self.factors = matrices, (matrices.left, matrices.right)
        self.unit = MatrixUnit if matrices.is_narrow else ScalarUnit
        self.element = element_of(matrices.left.operand) if matrices.is_narrow else matrices.total
        largest, least = LARGEST_SIDE // (1 + (matrices.total.size > 4)), self.unit.NARROWEST
        self.sides = [min(max(power_of_two_above(f.extent), least), largest) for f in self.factors]
        # A deep product can be split instead, and keep tiles that reuse their loads.
        smallest = 64 if matrices.depth >= 4 * SHORTEST_PART else 32
        while self.blocks < PROCESSORS and max(self.sides) > smallest:
            self.sides[self.sides.index(max(self.sides))] //= 2
        fitting = [depth for depth in self.unit.DEPTHS if self._shared_bytes(depth) <= SHARED_BYTES]
        self.depth = next((d for d in fitting if d < 2 * matrices.depth), fitting[-1])
        # Small tiles have few loads in flight, so that more of them should share a processor.
        wanted = PROCESSORS * (RESIDENT if math.prod(self.sides) > 64 * 64 else CROWD)
        parts = min(wanted // self.blocks, matrices.depth // SHORTEST_PART)
        self.steps = ceil_div(matrices.depth, self.depth * (parts if parts > 2 else 1))
        self.parts = ceil_div(matrices.depth, self.depth * self.steps)

    @property
    def tiles(self) -> list[int]:
        return [ceil_div(f.extent, side) for f, side in zip(self.factors, self.sides, strict=True)]

    @property
    def blocks(self) -> int:
        return self.matrices.batch * math.prod(self.tiles)

    def _shared_bytes(self, depth: int) -> int:
        areas = (
            max(side * pitch_of(depth, self.element), depth * pitch_of(side, self.element))
            for side in self.sides
        )
        return STAGES * sum(areas) * self.element.size

    def lower(self) -> Sequence[SSAValue]:
        matrices, fusion, (rows, columns) = self.matrices, self.matrices.fusion, self.tiles
        kernel, band = GpuKernel(fusion, resident=RESIDENT), math.gcd(rows, BAND)
        with kernel.grid(self.parts * self.blocks, self.unit.THREADS) as (block, thread):
            grid = matrices.batch, self.parts, rows // band, columns, band
            batch, part, outer, column, inner = delinearize(block, grid)
            corner = (outer * band + inner) * self.sides[0], column * self.sides[1]
            unit = self._accumulate(kernel, batch, corner, part, thread)
            with self._sums(unit, batch, corner) as (at, total):
                if self.parts > 1:
                    partial = kernel.output([self.parts, math.prod(matrices.shape)], total.element)
                    kernel.store(total, partial, (part, linearize(at, matrices.shape)))
                else:
                    result = matrices.op.result
                    kernel.cache(result, convert(total, element_of(result)), at)
                    outputs = [kernel.output_like(value) for value in fusion.outputs]
                    store_elements(kernel, elements_at(fusion.outputs, matrices.shape), outputs, at)
        tensors = kernel.launch()
        return (
            combine(fusion, fusion.anchors, fusion.outputs, tensors) if self.parts > 1 else tensors
        )

    def _accumulate(
        self, kernel: GpuKernel, batch: Expr, corner: Index, part: Expr, thread: Expr
    ) -> Unit:
        # Only the matrix units can transpose as they load.
        left, right = panels = [
            Panel(
                kernel,
                f,
                self.element,
                side,
                self.depth,
                f.access[0] and self.matrices.is_narrow,
                thread,
            )
            for f, side in zip(self.factors, self.sides, strict=True)
        ]
        unit = self.unit(kernel, left, right, self.matrices.total, thread)
        with kernel.loop(unit.count // unit.run, "unrolled") as n, kernel.lanes(unit.run) as lane:
            kernel.store(kernel.constant(0, self.matrices.total), unit.sums, n * unit.run + lane)
        with kernel.loop(self.steps + 1) as step:
            with kernel.below(step, self.steps) as following:
                for panel, first in zip(panels, corner, strict=True):
                    panel.fetch(batch, first, (part * self.steps + following) * self.depth)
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
        kernel, (left, right) = unit.kernel, self.factors
        lanes = math.gcd(unit.run, right.sizes[-1], right.extent)
        with kernel.loop(unit.count // lanes, "unrolled") as vector:
            number, offset = vector * lanes // unit.run, vector * lanes % unit.run
            i, j = map(Expr.__add__, corner, unit.corner(number))
            with (
                kernel.below(i, left.extent) as i,
                kernel.below((j + offset) // lanes, right.extent // lanes) as j,
                kernel.lanes(lanes) as lane,
            ):
                total = kernel.load(unit.sums, vector * lanes + lane)
                yield self.matrices.result_index(batch, i, j * lanes + lane), total
