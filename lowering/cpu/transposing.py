"""Inputs that a nest reads across its lanes. A tile of each is copied, and turned in registers."""

from collections.abc import Callable

from xhlo.analysis.footprint import Footprint, Load
from xhlo.dialects import loop
from xhlo.dialects.hlo.schedules.cpu import SQUARE, Nest
from xhlo.dialects.index import Expr
from xhlo.dialects.types.arrays import bytes_of, element_of
from xhlo.dialects.types.counts import ceil_div
from xhlo.lowering.cpu.spread import Span
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.machine.target import Target

MOST_INPUTS = 4


def transposed_loads(footprint: Footprint, across: int, along: int, target: Target) -> list[Load]:
    """Loads of uncached arrays that are contiguous `across`, and touch a line a lane `along`."""
    loads = footprint.transposed(across, along, max(target.line_bytes // 4, 3))
    # Under a guard, a load's index may lie outside its array.
    loads = [] if footprint.trace.guards else loads
    return [load for load in loads if bytes_of(load.value) > 2 * target.l1_bytes][:MOST_INPUTS]


def transpose_tiles(
    kernel: Kernel, footprint: Footprint, nest: Nest, at: list[Expr], across: Span, along: Span
) -> Callable[[], None]:
    """Turns a tile of each input. Gives what has the point that `at` then holds read it."""
    assert nest.transposed is not None
    u, v = nest.transposed, nest.order[-1]
    width, height = nest.tiles[u], nest.tiles[v]
    tiles = {
        load: [kernel.alloc(width * height, element_of(load.value)) for _ in range(2)]
        for load in transposed_loads(footprint, u, v, kernel.target)
    }

    def prefetch(load: Load) -> None:
        """The same place in the next tile. Its rows are too short for the hardware to guess."""
        ahead = [i + height * (d == v) for d, i in enumerate(at)]
        kernel.prefetch(kernel.reach(load.value), footprint.moved(load.offset, ahead))

    def read_back() -> None:
        place = (at[u] - across.start) * height + at[v] - along.start
        for load, (_, turned) in tiles.items():
            kernel.cache(load.value, kernel.load(turned, place), footprint.index_of(load, at))
        for load in footprint.loads:
            if load.offset == footprint.store:
                prefetch(load)

    with along.loop(kernel) as at[v], across.loop(kernel, "vector") as at[u]:
        place = (at[v] - along.start) * width + at[u] - across.start
        for load, (copied, _) in tiles.items():
            kernel.store(kernel[load.value, footprint.index_of(load, at)], copied, place)
            prefetch(load)
    rows, columns = (ceil_div(min(nest.loops[d], nest.tiles[d]), SQUARE) for d in (v, u))
    with kernel.loop(rows) as i, kernel.loop(columns) as j:
        corners = (i * width + j) * SQUARE, (j * height + i) * SQUARE
        for pair in tiles.values():
            kernel.insert(loop.TransposeOp.at(corners, pair, side=SQUARE, pitches=(width, height)))
    return read_back
