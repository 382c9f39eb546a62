"""The GPU's schedules. `lanes` is the most neighbours that a thread takes in one wide access."""

import math
from dataclasses import dataclass
from typing import Annotated, TypeAlias

from xhlo.dialects.hlo.fusion import FusionKind, FusionOp, Schedule
from xhlo.dialects.hlo.ordering import TopKOp
from xhlo.dialects.hlo.schedules.shared import (
    ELEMENTAL,
    Count,
    iteration_space,
    powers_of_two,
    require_elements,
)
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import element_of, shape_of
from xhlo.dialects.types.counts import ceil_div
from xhlo.dialects.types.elements import PRED

Lanes: TypeAlias = Annotated[int, powers_of_two(1, 8)]
Threads: TypeAlias = Annotated[int, powers_of_two(1, 1024)]
WithinWarp: TypeAlias = Annotated[int, powers_of_two(1, 32)]


@dataclass(frozen=True, kw_only=True)
class GpuSchedule(Schedule):
    for_gpu = True

    def check(self, fusion: FusionOp) -> None:
        require_elements(fusion)


@dataclass(frozen=True, kw_only=True)
class Grid(GpuSchedule, name="grid"):
    """Neighbouring threads compute neighbouring elements of the results."""

    kinds = ELEMENTAL

    lanes: Lanes
    threads: Annotated[int, powers_of_two(32, 1024)] = 256
    """In a block."""

    def check(self, fusion: FusionOp) -> None:
        iteration_space(fusion)


TileSide: TypeAlias = Annotated[int, powers_of_two(16, 128)]


@dataclass(frozen=True, kw_only=True)
class Transpose(GpuSchedule, name="transpose"):
    """As `grid`, but a block passes a tile of each transposed input through shared memory."""

    kinds = ELEMENTAL

    loops: tuple[Count, ...]
    """The elements in row-major order, in any grouping."""
    transposed: int
    """The loop along which those inputs are contiguous."""
    tile: tuple[TileSide, TileSide]
    """Along that loop, and along the last."""
    lanes: Lanes

    def check(self, fusion: FusionOp) -> None:
        steps, count = math.prod(self.loops), math.prod(iteration_space(fusion))
        require(steps == count, f"the loops take {steps} steps, not {count}")
        require(0 <= self.transposed < len(self.loops) - 1, "transposed must be an outer loop")


@dataclass(frozen=True, kw_only=True)
class RowReduce(GpuSchedule, name="row_reduce"):
    """A team of threads shares each reduction, by shuffles. It suits contiguous ones."""

    kinds = FusionKind.REDUCE, FusionKind.DOT

    team: Threads
    lanes: Lanes
    bundle: Annotated[int, range(1, 9)] = 1
    """Neighbouring results that a team takes at once, where that divides their number."""
    split: Count = 1
    """The parts of each reduction, each for a warp at least. A second kernel combines them."""


@dataclass(frozen=True, kw_only=True)
class ColumnReduce(GpuSchedule, name="column_reduce"):
    """Neighbouring threads take neighbouring results. It suits those that are contiguous."""

    kinds = FusionKind.REDUCE, FusionKind.DOT

    block: tuple[Threads, Threads]
    """The threads that share each reduction, and those that stand side by side."""
    lanes: Lanes
    split: Count = 1

    def check(self, fusion: FusionOp) -> None:
        require_elements(fusion)
        require(math.prod(self.block) <= 1024, "a block has at most 1024 threads")


@dataclass(frozen=True, kw_only=True)
class TeamRows(GpuSchedule, name="team_rows"):
    """A team of threads takes each row through all stages. Each stage has a `stage`."""

    kinds = (FusionKind.ROW,)

    team: Threads
    teams: Threads
    """The most in a block."""
    held: Annotated[int, range(129)]
    """Up to this many elements a thread, loops are unrolled and a row stays in registers."""
    turns: Count = 1
    """The rows that a team takes, one after the other."""

    def check(self, fusion: FusionOp) -> None:
        require(self.team * self.teams <= 1024, "a block has at most 1024 threads")
        require(all(stage.kind != FusionKind.DOT for stage in fusion.stages), "it takes no dots")


@dataclass(frozen=True, kw_only=True)
class Stage(GpuSchedule, name="stage"):
    """A stage of a row fusion."""

    kinds, for_stages = (FusionKind.LOOP, FusionKind.REDUCE, FusionKind.DOT), True

    lanes: Lanes
    group: WithinWarp = 1
    """The threads that share each reduction, where a row has several."""

    def check(self, fusion: FusionOp) -> None:
        require(fusion.is_stage, "only a stage of a row can have it")


@dataclass(frozen=True, kw_only=True)
class Tiles(GpuSchedule):
    """A block computes a tile of a matrix product, from panels in shared memory."""

    kinds = (FusionKind.DOT,)

    band: Count = 8
    """Blocks go down so many rows of tiles before they go across, and so share their panels."""
    split: Count = 1
    precompute_lhs: bool = False
    """Whether a kernel of its own first computes that operand, so that no tile repeats it."""
    precompute_rhs: bool = False

    def check(self, fusion: FusionOp) -> None:
        require_elements(fusion)
        require(element_of(fusion.anchors[0].results[0]) is not PRED, "it cannot sum pred")


@dataclass(frozen=True, kw_only=True)
class BlockTiled(Tiles, name="block_tiled"):
    """Each of 256 threads adds outer products to its part of the tile."""

    tile: tuple[TileSide, TileSide, Annotated[int, powers_of_two(8, 64)]]
    """Rows, columns and steps of k."""


TensorSide: TypeAlias = Annotated[int, powers_of_two(64, 256)]
SweptTile: TypeAlias = tuple[Annotated[int, powers_of_two(64, 128)], TileSide]
Stages: TypeAlias = Annotated[int, range(2, 9)]


@dataclass(frozen=True, kw_only=True)
class TensorTiled(Tiles, name="tensor_tiled"):
    """The tensor cores multiply. A panel takes 128 bytes of k."""

    tile: tuple[TensorSide, TensorSide]
    warps: tuple[Annotated[int, powers_of_two(1, 16)], Annotated[int, powers_of_two(1, 4)]]
    """Down and across the tile. On sm_90a, a column of four or more warps uses `wgmma`."""
    stages: Stages
    """The copies of each panel. The others are on their way while one is multiplied."""

    def check(self, fusion: FusionOp) -> None:
        super().check(fusion)
        rows, columns = (side // warps for side, warps in zip(self.tile, self.warps, strict=True))
        require(rows >= 16, "a warp takes at least 16 rows")
        require(rows * columns <= 4096, "a warp holds at most 4096 sums")
        require(math.prod(self.warps) <= 16, "a block has at most 16 warps")
        require(math.prod(self.tile) <= 1 << 15, "a tile has at most 32768 sums")


@dataclass(frozen=True, kw_only=True)
class Sweeps(GpuSchedule, name="sweeps"):
    """A block takes some rows of a fusion with dots, and sweeps along their wide side in tiles.

    Each stage has a `stage`, whose numbers do not matter.
    """

    kinds = (FusionKind.ROW,)

    tile: SweptTile
    """A block's own rows, of which each warp has 16, and the columns that it takes at a step."""
    turned_tile: SweptTile = (64, 64)
    """Its own columns and the rows of a step, in the kernel for dots that sum over the rows."""
    stages: Stages

    def check(self, fusion: FusionOp) -> None:
        for stage in fusion.stages:
            require_elements(stage)


@dataclass(frozen=True, kw_only=True)
class Cublas(GpuSchedule, name="cublas"):
    """A call of cuBLAS, with kernels before and after it for whatever else the fusion holds."""

    kinds = (FusionKind.DOT,)


@dataclass(frozen=True, kw_only=True)
class WarpScan(GpuSchedule, name="warp_scan"):
    """A team of threads walks along each line of a scan."""

    kinds = (FusionKind.SCAN,)

    team: WithinWarp
    lanes: Lanes
    share: Annotated[int, range(1, 33)]
    """The vectors that a thread takes at each step."""
    split: Count = 1
    """The parts of a line. Earlier kernels find the total before each."""


@dataclass(frozen=True, kw_only=True)
class AtomicScatter(GpuSchedule, name="atomic_scatter"):
    """Each thread applies a few updates, atomically if they may collide."""

    kinds = (FusionKind.SCATTER,)

    lanes: Lanes = 1
    """For updates that need no atomics."""
    in_flight: Annotated[int, range(1, 17)] = 1
    """The atomic updates that a thread loads before it applies any."""


@dataclass(frozen=True, kw_only=True)
class MergeSort(GpuSchedule, name="merge_sort"):
    """A team sorts a tile of a row in shared memory, and further kernels merge the tiles."""

    kinds = FusionKind.SORT, FusionKind.TOPK

    team: Annotated[int, powers_of_two(1, 256)]
    held: Annotated[int, range(1, 34, 2)]
    """The items of a thread. An odd number puts those of its neighbour in other banks."""
    teams: Annotated[int, powers_of_two(1, 256)] = 1
    """In a block, where a row is one tile."""
    group: Annotated[int, powers_of_two(1, 64)] = 1
    """A top-k first finds the best of each group of so many, and sorts only the k best groups."""

    def check(self, fusion: FusionOp) -> None:
        require_elements(fusion)
        require(self.team * self.teams <= 1024, "a block has at most 1024 threads")
        if self.group > 1:
            (op,) = fusion.anchors
            is_enough = (
                isinstance(op, TopKOp) and ceil_div(shape_of(op.operand)[-1], self.group) >= op.k
            )
            require(is_enough, "group needs a top-k whose rows have at least k groups")


@dataclass(frozen=True, kw_only=True)
class RadixSort(GpuSchedule, name="radix_sort"):
    """Each pass orders the rows by one digit of their keys, from the least significant up."""

    kinds = FusionKind.SORT, FusionKind.TOPK

    held: Annotated[int, range(1, 34)]
    """The items of a thread."""
    digit_bits: Annotated[int, range(5, 10)] = 8
    """A block has a thread for each value of a digit."""


@dataclass(frozen=True, kw_only=True)
class SegmentGrid(GpuSchedule, name="segment_grid"):
    """Each thread sums one column of one segment."""

    kinds = (FusionKind.SEGMENTS,)

    def check(self, fusion: FusionOp) -> None:
        require_elements(fusion)
