"""Inputs that a nest reads across its lanes. A tile of each is copied, and turned in registers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xhlo.analysis.footprint import Footprint, Load
from xhlo.dialects import loop
from xhlo.dialects.index import Expr
from xhlo.dialects.types.arrays import bytes_of, element_of
from xhlo.dialects.types.counts import ceil_div
from xhlo.lowering.cpu.spread import Span
from xhlo.lowering.kernel.kernel import Kernel

TILE = 64
"""The side of a tile. Its 16 KiB of f32 leave room in the first-level cache."""

SQUARE = 8
"""The side of what is transposed in registers."""

SHORTEST_JUMP, SMALLEST_INPUT, MOST_INPUTS = 16, 64 << 10, 4
"""Elements from lane to lane, and bytes. With less, lanes share cache lines, or all are cached."""


@dataclass
class Transposing:
    footprint: Footprint
    across: int
    """The dimension in which the loads are contiguous."""
    along: int
    """The dimension of the lanes."""
    loads: Sequence[Load]

    @staticmethod
    def of(footprint: Footprint, along: int) -> "Transposing | None":
        # Under a guard, a load's index may lie outside its array.
        for across in () if footprint.trace.guards else reversed(range(len(footprint.domain))):
            loads = footprint.transposed(across, along, SHORTEST_JUMP)
            loads = [load for load in loads if bytes_of(load.value) > SMALLEST_INPUT]
            if loads and footprint.domain[across] >= SQUARE:
                return Transposing(footprint, across, along, loads[:MOST_INPUTS])
        return None

    def stage(
        self, kernel: Kernel, at: list[Expr], across: Span, along: Span
    ) -> Callable[[], None]:
        """Turns a tile of each input. Gives what has the point that `at` then holds read it."""
        footprint, u, v = self.footprint, self.across, self.along
        tiles = {
            load: [kernel.alloc(TILE * TILE, element_of(load.value)) for _ in range(2)]
            for load in self.loads
        }
        with along.loop(kernel) as at[v], across.loop(kernel, "vector") as at[u]:
            place = (at[v] - along.start) * TILE + at[u] - across.start
            for load, (copied, _) in tiles.items():
                kernel.store(kernel[load.value, footprint.index_of(load, at)], copied, place)
                self._prefetch(kernel, load, at)
        rows, columns = (ceil_div(min(footprint.domain[d], TILE), SQUARE) for d in (v, u))
        with kernel.loop(rows) as i, kernel.loop(columns) as j:
            corners = (i * TILE + j) * SQUARE, (j * TILE + i) * SQUARE
            for pair in tiles.values():
                kernel.insert(loop.TransposeOp.at(corners, pair, side=SQUARE, pitches=(TILE, TILE)))

        def read_back() -> None:
            place = (at[u] - across.start) * TILE + at[v] - along.start
            for load, (_, turned) in tiles.items():
                kernel.cache(load.value, kernel.load(turned, place), footprint.index_of(load, at))
            for load in footprint.loads:
                if load.offset == footprint.store:
                    self._prefetch(kernel, load, at)

        return read_back

    def _prefetch(self, kernel: Kernel, load: Load, at: Sequence[Expr]) -> None:
        """The same place in the next tile. Its rows are too short for the hardware to guess."""
        ahead = [i + TILE * (d == self.along) for d, i in enumerate(at)]
        kernel.prefetch(kernel.reach(load.value), self.footprint.moved(load.offset, ahead))
