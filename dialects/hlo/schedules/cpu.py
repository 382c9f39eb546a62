"""The CPU's schedules. `threads` never changes a result, since the tasks stay the same."""

import math
from dataclasses import dataclass
from enum import auto
from typing import Annotated, TypeAlias

from xdsl.utils.str_enum import StrEnum

from xhlo.dialects.hlo.elementwise import MaximumOp, MinimumOp
from xhlo.dialects.hlo.fusion import FusionKind, FusionOp, Schedule
from xhlo.dialects.hlo.indexed import ScatterOp
from xhlo.dialects.hlo.monoids import monoids_of
from xhlo.dialects.hlo.ordering import SortOp
from xhlo.dialects.hlo.products import DotOp
from xhlo.dialects.hlo.schedules.shared import (
    ELEMENTAL,
    MOST_UNROLLED,
    Count,
    iteration_space,
    powers_of_two,
    require_elements,
)
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import Dims, element_of, shape_of
from xhlo.dialects.types.elements import PRED, Kind

Lanes: TypeAlias = Annotated[int, powers_of_two(1, 64)]

SummedBlock: TypeAlias = Annotated[int, range(1, 4097)]
"""Terms that are added one after the other. With more, a sum's rounding error would show."""

SQUARE = 8
"""The side of what is transposed in registers."""


@dataclass(frozen=True, kw_only=True)
class CpuSchedule(Schedule):
    for_gpu = False


@dataclass(frozen=True, kw_only=True)
class Nest(CpuSchedule, name="nest"):
    """Plain loops, whose body computes one element of each result."""

    kinds, for_stages = ELEMENTAL, True

    loops: tuple[Count, ...]
    """Their extents. They count through the elements in row-major order, in any grouping."""
    order: Dims
    """The numbers of the loops, from the outermost in. Those that it omits are unrolled."""
    vector: bool = True
    """Whether lanes run along the innermost loop. If not, they run along the reductions."""
    lanes: Lanes
    tiles: tuple[Count, ...] = ()
    """The steps of each loop that one task takes. With none, there is one task."""
    transposed: int | None = None
    """A loop along which inputs are contiguous. Tiles of those are transposed in registers."""
    threads: bool = False

    @property
    def unrolled(self) -> list[int]:
        return [d for d in range(len(self.loops)) if d not in self.order]

    def check(self, fusion: FusionOp) -> None:
        loops, order, count = self.loops, self.order, math.prod(iteration_space(fusion))
        require(math.prod(loops) == count, f"the loops take {math.prod(loops)} steps, not {count}")
        is_order = len(set(order)) == len(order) and set(order) <= set(range(len(loops)))
        require(is_order, f"order must name loops from 0 to {len(loops) - 1}, each at most once")
        require(order or not self.vector, "there is no loop for the lanes to run along")
        copies = math.prod(loops[d] for d in self.unrolled)
        require(copies <= MOST_UNROLLED, f"order leaves {copies} steps to unroll, over 64")
        require(len(self.tiles) in (0, len(loops)), "tiles needs an entry for each loop")
        require(not (fusion.is_stage and self.tiles), "a stage cannot have tiles of its own")
        require(not (fusion.is_stage and fusion.kind == FusionKind.DOT), "a dot's stage is tiled")
        if self.transposed is not None:
            is_outer = self.vector and self.transposed in order[:-1] and not self.unrolled
            require(
                is_outer, "transposed must be a loop around the vector loop, with none unrolled"
            )
            sides = [self.tiles[d] if self.tiles else 1 for d in (self.transposed, order[-1])]
            require(not any(n % SQUARE for n in sides), "a transposed tile has multiples of 8")


@dataclass(frozen=True, kw_only=True)
class Rows(CpuSchedule, name="rows"):
    """A block of rows goes through all stages while it is in cache. Each has a schedule too."""

    kinds = (FusionKind.ROW,)

    block: Count
    split: Count
    """The tasks that share the blocks, at least one for each matrix in the batch of a dot. Each has
    its own partial sums of any columns."""
    prefetch: int | None = None
    """The number of a stage that fetches the next block's large arrays for all."""
    skip_vanishing: bool = False
    """Whether to test each vector of exponentials first, and skip it if all of them are zero."""

    def check(self, fusion: FusionOp) -> None:
        has_stage = self.prefetch is None or 0 <= self.prefetch < len(fusion.stages)
        require(has_stage, f"there is no stage {self.prefetch}")


class Side(StrEnum):
    LHS, RHS = auto(), auto()


class Along(StrEnum):
    """A dimension of `result[batch, row, column] = sum(left[row, k] * right[k, column])`."""

    BATCH, ROWS, COLUMNS, K = auto(), auto(), auto(), auto()


class Packing(StrEnum):
    """Whether a block of an operand is copied to a buffer, and how the copy's vectors run."""

    NONE, ALONG_K, ACROSS_K = auto(), auto(), auto()


RowsOrColumns: TypeAlias = Annotated[Along, (Along.ROWS, Along.COLUMNS)]


@dataclass(frozen=True, kw_only=True)
class Tiled(CpuSchedule, name="tiled"):
    """A dot or a convolution as a matrix product: blocks for caches, tiles for registers."""

    kinds, for_stages = (FusionKind.DOT,), True

    right: Side = Side.RHS
    """The operand that is the right matrix. With `lhs`, the transposed product is computed."""
    vectors: Annotated[Along, (Along.COLUMNS, Along.K, Along.BATCH)] = Along.COLUMNS
    """What the lanes run along."""
    lanes: Lanes
    registers: tuple[Annotated[int, range(1, 17)], Annotated[int, range(1, 9)]]
    """The tile of sums: so many rows of so many vectors."""
    block: tuple[Count, Count, SummedBlock]
    """The most rows, columns and steps of k. Blocks are evened out, and hold whole tiles."""
    fields: Annotated[int, (1, 2, 4)] = 1
    """The steps of k that a lane takes at once, as small integers in one word."""
    streams: Annotated[int, range(1, 9)] = 1
    """The equal parts of k that take turns, each a long stream through the right matrix."""
    outer: RowsOrColumns = Along.COLUMNS
    """The outer loop over blocks. A packed block is kept while the inner one runs."""
    pack_left: Packing = Packing.NONE
    pack_right: Packing = Packing.NONE
    precompute_lhs: bool = False
    """Whether a kernel of its own first computes that operand, so that no block repeats it. For a
    convolution's input, that includes the padding."""
    precompute_rhs: bool = False
    store: RowsOrColumns = Along.COLUMNS
    """What the lanes run along as the results are stored."""
    split: Count = 1
    """The tasks that share the blocks of k. A second kernel adds their sums."""
    threads: bool = False
    skip_masked: bool = False
    """Whether to skip tiles that a `select` discards, where there is one."""
    skip_zeros: bool = False
    """Whether to look for zeros at the ends of the left matrix's rows."""
    prefetch_right: bool = False
    prefetch_results: bool = False

    def check(self, fusion: FusionOp) -> None:
        require_elements(fusion)
        require(element_of(fusion.anchors[0].results[0]) is not PRED, "it cannot sum pred")
        if fusion.is_stage:
            has_more = (
                self.split * self.streams * self.fields > 1
                or self.threads
                or self.precompute_lhs
                or self.precompute_rhs
            )
            require(not has_more, "a stage has no tasks, streams, fields or kernels of its own")
            require(self.vectors is not Along.BATCH, "a stage's vectors cannot run along the batch")
            (dot,) = fusion.anchors
            by_rows = self.right is Side.RHS and self.outer is Along.ROWS
            is_free = isinstance(dot, DotOp) and dot.sums_rows
            require(by_rows or is_free, "this stage needs right = rhs and outer = rows")
        if self.vectors is Along.K:
            is_along = Packing.ACROSS_K not in (self.pack_left, self.pack_right)
            require(is_along, "with vectors along k, nothing can be packed across k")
        if self.vectors is Along.BATCH:
            is_direct = self.pack_left is Packing.NONE
            require(is_direct, "with vectors along the batch, the left matrix cannot be packed")


@dataclass(frozen=True, kw_only=True)
class Scan(CpuSchedule, name="scan"):
    """Running totals in linear time. The dimensions after the scanned one are the columns."""

    kinds = (FusionKind.SCAN,)

    block: SummedBlock
    columns: Count
    """That one task takes."""
    split: Count = 1
    """The parts of the scanned dimension. A first kernel finds their totals."""
    threads: bool = False

    def check(self, fusion: FusionOp) -> None:
        require_elements(fusion)


class Divide(StrEnum):
    """What the tasks of a scatter share out, besides the batches."""

    NOTHING = auto()
    INDICES = auto()
    """The index vectors, which must be unique."""
    COPIES = auto()
    """The index vectors. Each task has a copy of the result, and a second kernel combines those."""
    COLUMNS = auto()
    """The first dimension of the window."""
    SLABS = auto()
    """The result. A first kernel sorts the index vectors by slab."""
    RUNS = auto()
    """The index vectors, if a first kernel finds that they ascend."""


def is_exact_in_any_order(op: ScatterOp) -> bool:
    monoids = monoids_of(op.combiner)
    return bool(monoids) and all(
        element_of(result).kind not in Kind.INEXACT or monoid in (MaximumOp, MinimumOp)
        for monoid, result in zip(monoids, op.results, strict=True)
    )


@dataclass(frozen=True, kw_only=True)
class Scatter(CpuSchedule, name="scatter"):
    """Runs over the updates, and writes into the operand. Those that collide stay in order."""

    kinds = (FusionKind.SCATTER,)

    divide: Divide = Divide.NOTHING
    split: Annotated[int, range(1, 4097)] = 1
    threads: bool = False

    def check(self, fusion: FusionOp) -> None:
        (op,) = fusion.anchors
        assert isinstance(op, ScatterOp)
        if self.divide is Divide.INDICES:
            require(op.unique_indices, "the indices are not known to be unique")
        if self.divide is Divide.COPIES:
            require(is_exact_in_any_order(op), "the combiner's result depends on the order")


class Method(StrEnum):
    """How one thread sorts."""

    INSERTION = auto()
    """Without branches, in registers, one row in each lane."""
    RANK = auto()
    """Compares all keys with all."""
    RADIX = auto()
    MERGE = auto()
    """The only one beside insertion that takes any comparator."""


MOST_RANKED = 4096

DigitBits: TypeAlias = Annotated[int, range(4, 13)]


def _row_length(fusion: FusionOp) -> int:
    (op,) = fusion.anchors
    return shape_of(op.operands[0])[op.dimension if isinstance(op, SortOp) else -1]


@dataclass(frozen=True, kw_only=True)
class Sort(CpuSchedule, name="sort"):
    """Sorts whole rows, of which a top-k keeps the front."""

    kinds = FusionKind.SORT, FusionKind.TOPK

    method: Method
    digit_bits: DigitBits = 8
    """The most that a pass of a radix sort takes."""
    piece: int | None = None
    """If set, threads share each row in pieces of so many records, and pass it through memory."""
    threads: bool = False

    def check(self, fusion: FusionOp) -> None:
        require_elements(fusion)
        (op,), length = fusion.anchors, _row_length(fusion)
        kept = length if isinstance(op, SortOp) else shape_of(op.results[0])[-1]
        if self.method is Method.INSERTION:
            require(kept <= MOST_UNROLLED, f"insertion cannot hold {kept} records in registers")
        if self.method is Method.RANK:
            require(length <= MOST_RANKED, f"rank takes rows of up to {MOST_RANKED} records")
        if self.method is Method.MERGE:
            require(isinstance(op, SortOp), "merge needs a comparator")
        if self.piece is not None:
            require(self.method in (Method.RADIX, Method.MERGE), f"{self.method} has no pieces")
            is_piece = self.piece.bit_count() == 1 and 2 <= self.piece < length
            require(is_piece, f"piece must be a power of two from 2 up to under {length}")


@dataclass(frozen=True, kw_only=True)
class Select(CpuSchedule, name="select"):
    """A top-k that gathers the records which beat a threshold, and sorts only those."""

    kinds = (FusionKind.TOPK,)

    buffer: Count
    """The records that are gathered before a sort: a multiple of 32, and at least k + 64."""
    method: Annotated[Method, (Method.RANK, Method.RADIX)]
    digit_bits: DigitBits = 8
    split: Count = 1
    """The parts of a row, whose winners meet in a second round."""
    threads: bool = False

    def check(self, fusion: FusionOp) -> None:
        require_elements(fusion)
        least, most = shape_of(fusion.results[0])[-1] + 64, _row_length(fusion) // self.split
        most = min(most, MOST_RANKED) if self.method is Method.RANK else most
        fits = least <= self.buffer <= most and self.buffer % 32 == 0
        require(fits, f"buffer must be a multiple of 32, at least {least} and at most {most}")


@dataclass(frozen=True, kw_only=True)
class Fourier(CpuSchedule, name="fourier"):
    """Each lane takes one transform through all its stages, while it is in cache."""

    kinds = (FusionKind.FFT,)

    lanes: Annotated[int, powers_of_two(1, 16)]
    transposed_load: bool = False
    """Whether each transform is read as a row, and the rows are transposed in registers."""
    transposed_store: bool = False
    threads: bool = False

    def check(self, fusion: FusionOp) -> None:
        require_elements(fusion)
        is_transposed = self.transposed_load or self.transposed_store
        require(self.lanes > 1 or not is_transposed, "one lane cannot be transposed")


@dataclass(frozen=True, kw_only=True)
class Segments(CpuSchedule, name="segments"):
    """Each segment is summed in registers."""

    kinds = (FusionKind.SEGMENTS,)

    lanes: Lanes
    """Across the columns or, if there is only one, along the segment."""
    block: Count
    """The segments of one task."""
    threads: bool = False

    def check(self, fusion: FusionOp) -> None:
        require_elements(fusion)
