"""A GPU's skeletons for plain loop nests.

Where an input is read transposed, a block passes a tile of it through shared memory:

    shared[v][u] = input[v, u]      neighbouring threads along u, where the input is contiguous
    barrier
    output[u, v] = f(shared[v][u])  neighbouring threads along v, where the output is
"""

import math
from collections.abc import Generator, Sequence
from contextlib import contextmanager

from xhlo.analysis.footprint import Footprint, Load
from xhlo.dialects.hlo.schedules.gpu import Grid, Transpose
from xhlo.dialects.index import Expr, Guard, delinearize
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.counts import ceil_div
from xhlo.lowering.kernel.fusion import FusionLowering, Tensors
from xhlo.lowering.kernel.nests import launch_nest, nest_body
from xhlo.lowering.nvptx.grid import BLOCK, GpuKernel
from xhlo.runtime.cuda.abi import BANK_BYTES, BANKS

SHORTEST_SIDE = 16


def _kernel(fusion: FusionLowering) -> GpuKernel:
    return GpuKernel(fusion, "update" if fusion.kind == "update" else "loop")


def grid_skeleton(fusion: FusionLowering, schedule: Grid) -> Tensors:
    kernel, footprint = _kernel(fusion), fusion.footprint()
    body = nest_body(kernel, footprint)
    with kernel.points(footprint.shape, schedule.lanes, schedule.threads) as at:
        body(at)
    return launch_nest(kernel)


def transpose_skeleton(fusion: FusionLowering, schedule: Transpose) -> Tensors:
    kernel = _kernel(fusion)
    Tiling(kernel, fusion.footprint(schedule.loops), schedule).emit()
    return launch_nest(kernel)


def transposed_loads(footprint: Footprint, across: int) -> list[Load]:
    """The loads that are contiguous along one loop, and jump along the last."""
    loads = footprint.transposed(across, len(footprint.domain) - 1, SHORTEST_SIDE)
    # Under a guard, a load's index may lie outside its array.
    return [] if footprint.trace.guards else loads[:8]


class Tiling:
    def __init__(self, kernel: GpuKernel, footprint: Footprint, schedule: Transpose) -> None:
        self.kernel, self.footprint, self.lanes = kernel, footprint, schedule.lanes
        tiled = schedule.transposed, len(schedule.loops) - 1
        self.sides = dict(zip(tiled, schedule.tile, strict=True))
        self.loads = transposed_loads(footprint, schedule.transposed)

    def emit(self) -> None:
        kernel, body = self.kernel, nest_body(self.kernel, self.footprint)
        (u, width), (v, height) = self.sides.items()
        counts = [ceil_div(n, self.sides.get(d, 1)) for d, n in enumerate(self.footprint.domain)]
        tiles = [_Tile(kernel, load, width, height) for load in self.loads]
        with kernel.grid(math.prod(counts), BLOCK) as (block, thread):
            corner = [i * self.sides.get(d, 1) for d, i in enumerate(delinearize(block, counts))]
            with self._points(corner, thread, v, u, is_guarded=False) as (at, row, column):
                for tile in tiles:
                    element = kernel[tile.load.value, self.footprint.index_of(tile.load, at)]
                    kernel.store(element, tile.buffer, tile.place(row, column))
            kernel.barrier()
            with self._points(corner, thread, u, v, is_guarded=True) as (at, column, row):
                for tile in tiles:
                    element = kernel.load(tile.buffer, tile.place(row, column))
                    kernel.cache(tile.load.value, element, self.footprint.index_of(tile.load, at))
                body(self.footprint.point(at))

    @contextmanager
    def _points(
        self, corner: Sequence[Expr], thread: Expr, slow: int, fast: int, is_guarded: bool
    ) -> Generator[tuple[list[Expr], Expr, Expr]]:
        """Runs over a tile. Gives a point, and its place in the tile along `slow` and `fast`.

        Beyond a ragged edge it skips points if it `is_guarded`, and else repeats the last.
        """
        kernel, domain, area = self.kernel, self.footprint.domain, math.prod(self.sides.values())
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
    """Shared memory for a tile of one input, padded so that neither side meets a conflict.

    A row is an odd number of banks long. As a thread takes several neighbours, a warp spans more
    than all the banks in either direction, so each further turn round them starts two banks on.
    """

    def __init__(self, kernel: GpuKernel, load: Load, width: int, height: int) -> None:
        self.load, element = load, element_of(load.value)
        word = max(element.size, BANK_BYTES)
        self._rows_in_turn = BANKS * BANK_BYTES // word
        self._columns_in_turn = BANKS * BANK_BYTES // element.size
        self._shift = ceil_div(2 * BANK_BYTES, element.size)
        self._pitch = width + (width - 1) // self._columns_in_turn * self._shift
        self._pitch += word // element.size * (self._pitch * element.size // word % 2 == 0)
        count = self.place(Expr(height - 1), Expr(width - 1)).constant + 1
        self.buffer = kernel.alloc(count, element, "shared")

    def place(self, row: Expr, column: Expr) -> Expr:
        turns = row // self._rows_in_turn + column // self._columns_in_turn
        return row * self._pitch + column + turns * self._shift
