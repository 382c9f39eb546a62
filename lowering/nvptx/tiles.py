"""Nests that read an input transposed. A block passes a tile of it through shared memory.

shared[v][u] = input[v, u]      neighbouring threads along u, where the input is contiguous
barrier
output[u, v] = f(shared[v][u])  neighbouring threads along v, where the output is
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from xdsl.ir import SSAValue

from xhlo.analysis.footprint import Footprint, Load
from xhlo.dialects.index import Expr, Guard, Index, delinearize
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.counts import ceil_div, power_of_two_above
from xhlo.lowering.nvptx.access import lanes_for
from xhlo.lowering.nvptx.grid import BLOCK, SHARED_BYTES, GpuKernel

SHORTEST_SIDE, LONGEST_SIDE = 16, 64
"""Of a tile. On an H200, a transpose of bf16 takes 30% longer with tiles of 32."""

SMALLEST_NEST = 1 << 14
"""Points. The inputs of a smaller one stay in the caches, however they are read."""


@dataclass
class Tiling:
    footprint: Footprint
    sides: dict[int, int]
    """Of a tile: along the dimension in which the loads are contiguous, and along the last."""
    loads: Sequence[Load]
    lanes: int

    @staticmethod
    def of(footprint: Footprint, outputs: Sequence[SSAValue]) -> Tiling | None:
        # Under a guard, a load's index may lie outside its array.
        if math.prod(footprint.shape) < SMALLEST_NEST or footprint.trace.guards:
            return None
        footprint = footprint.regrouped()
        domain, last = footprint.domain, len(footprint.domain) - 1
        for d in reversed(range(last)):
            loads = footprint.transposed(d, last, SHORTEST_SIDE)
            if loads and min(domain[d], domain[last]) >= SHORTEST_SIDE:
                side, size = LONGEST_SIDE, sum(element_of(load.value).size for load in loads)
                while side > SHORTEST_SIDE and side * (side + 4) * size > SHARED_BYTES // 2:
                    side //= 2
                sides = {k: min(side, power_of_two_above(domain[k])) for k in (d, last)}
                lanes = lanes_for([*outputs, *(load.value for load in loads)])
                return Tiling(footprint, sides, loads[:8], lanes)
        return None

    def emit(self, kernel: GpuKernel, body: Callable[[Index], None]) -> None:
        (u, width), (v, height) = self.sides.items()
        counts = [ceil_div(n, self.sides.get(d, 1)) for d, n in enumerate(self.footprint.domain)]
        tiles = [_Tile(kernel, load, width, height) for load in self.loads]
        with kernel.grid(math.prod(counts), BLOCK) as (block, thread):
            corner = [i * self.sides.get(d, 1) for d, i in enumerate(delinearize(block, counts))]
            with self._points(kernel, corner, thread, v, u, is_guarded=False) as (at, row, column):
                for tile in tiles:
                    element = kernel[tile.load.value, self.footprint.index_of(tile.load, at)]
                    kernel.store(element, tile.buffer, row * tile.pitch + column)
            kernel.barrier()
            with self._points(kernel, corner, thread, u, v, is_guarded=True) as (at, column, row):
                for tile in tiles:
                    element = kernel.load(tile.buffer, row * tile.pitch + column)
                    kernel.cache(tile.load.value, element, self.footprint.index_of(tile.load, at))
                body(self.footprint.point(at))

    @contextmanager
    def _points(
        self,
        kernel: GpuKernel,
        corner: Sequence[Expr],
        thread: Expr,
        slow: int,
        fast: int,
        is_guarded: bool,
    ) -> Generator[tuple[list[Expr], Expr, Expr]]:
        """Runs over a tile. Gives a point, and its place in the tile along `slow` and `fast`.

        Beyond a ragged edge it skips points if it `is_guarded`, and else repeats the last.
        """
        domain, area = self.footprint.domain, math.prod(self.sides.values())
        lanes = math.gcd(self.lanes, domain[fast], area // BLOCK)
        across = self.sides[fast] // lanes
        with kernel.loop(area // (lanes * BLOCK), "unrolled") as step:
            row, vector = delinearize(step * BLOCK + thread, (self.sides[slow], across))
            places = corner[slow] + row, corner[fast] // lanes + vector
            limits = domain[slow], domain[fast] // lanes
            at = list(corner)
            at[slow], first = map(kernel.clamped, places, limits)
            guards = [Guard(i, 0, n - 1) for i, n in zip(places, limits, strict=True)]
            with kernel.when(guards * is_guarded), kernel.lanes(lanes) as lane:
                at[fast] = first * lanes + lane
                yield at, row, vector * lanes + lane


class _Tile:
    def __init__(self, kernel: GpuKernel, load: Load, width: int, height: int) -> None:
        element = element_of(load.value)
        self.load = load
        self.pitch = width + max(4 // element.size, 1)
        """A row is one bank longer than its elements, so that a column lies in many banks."""
        self.buffer = kernel.alloc(height * self.pitch, element, "shared")
