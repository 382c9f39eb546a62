"""The numbers that steer fusion."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from xdsl.ir import Operation

from xhlo.analysis.anchors import TINY
from xhlo.analysis.contraction import GPU_TILE, LONGEST_FUSED
from xhlo.analysis.pieces import LARGEST_COPIED, are_many, offsets_of
from xhlo.analysis.rows import folds_leading_rows
from xhlo.analysis.wide import wide_side
from xhlo.dialects import hlo
from xhlo.dialects.types.arrays import Dims, bytes_of, count_of, shape_of
from xhlo.machine.target import Target
from xhlo.runtime.abi import KERNEL_STACK_BYTES

SCALAR_COST = 8
"""Of an instruction on one element, beside one on a vector."""

MOST_SUMMED_COLUMNS = 1 << 14

MOST_PRODUCTS = 3
"""In one kernel. They share the cache, so each has smaller blocks."""

MANY_ROWS, UNROLLED_ROW, SHORT_ROW = 256, 4, 32
"""On Zen 3, `f(a)[:, None] * x` takes a third of the time on rows of 6 to 32 if `f(a)` is
stored. Over the shortest rows, lanes run along `a` anyway."""


@dataclass(frozen=True)
class FusionPolicy:
    """Costs count vector instructions for one element. The defaults are the CPU's."""

    store_cost: float = 4
    """Of writing an element to memory."""
    load_cost: float = 2
    """Of reading it back."""
    gather_cost: float = 24
    """Of reading it back across the rows, as under a transpose."""
    kernel_cost: float = 200
    """Of one more kernel, in all."""
    most_copies: int = 16
    """No op is emitted at more indices than this. It bounds the size of the code."""
    most_arms: int = 32
    """No op that branches is itself emitted more often than this, in all arms of branches."""
    most_ops: int = 600
    """That a nest emits, each copy counted. LLVM's time grows faster than a function does."""
    most_merged_ops: int = 1000
    """The same for a kernel that is several nests."""
    most_inputs: int = 48
    """Of one kernel. Each is a stream for the prefetcher, and an address to keep in a register."""
    row_bytes: int = 256 << 10
    """What the stages of a row fusion may pass on for one row. 0 means no row fusions."""
    fewest_rows: int = 4
    """With fewer rows, a row fusion would leave threads idle."""
    lone_sums_in_rows: bool = True
    """Whether a reduction across rows becomes a row fusion even if it has no other stage."""
    fewest_summed_rows: int = 64
    smallest_summed: int = 1 << 14
    """Elements. A sum of columns goes block by block only if it is tall and exceeds the cache."""
    smallest_shared: int = 64
    """Elements. A smaller input is no reason for two nests that read it to run together."""
    machine: Target | None = None
    """With none, no dot becomes a stage of a row fusion, and only kernels move elements."""
    sweeper: Target | None = None
    """A GPU on which dots may yet be stages, if the whole row fusion suits its sweeps."""

    def keeps_in_memory(self, op: Operation) -> bool:
        """Override this to forbid fusing an op into its consumers."""
        return False

    def copies_slice(self, op: hlo.SliceOp) -> bool:
        """Whether a slice from memory to memory is a copy of bytes, with no kernel."""
        is_short = count_of(op.result) > TINY and bytes_of(op.result) <= LARGEST_COPIED
        return self.machine is not None and is_short and offsets_of(op) is not None

    def copies_pieces(self, op: hlo.ConcatenateOp) -> bool:
        """Whether the pieces are to be stored and then copied into place, with no kernel."""
        is_long = self.machine is not None and are_many(len(op.inputs), bytes_of(op.result))
        return is_long and offsets_of(op) is not None

    def evaluations(self, shape: Dims, trips: float, cost: float) -> float:
        """How often a nest over `shape` pays for a value whose index changes `trips` times.

        Once for each row, it is computed without vectors, which tells beside a short row.
        """
        is_per_row = trips >= MANY_ROWS and trips == math.prod(shape[:-1])
        is_short = is_per_row and UNROLLED_ROW < shape[-1] <= max(SHORT_ROW, 4 * cost)
        return trips * (SCALAR_COST if is_short else 1)

    def suits_rows(self, op: Operation, rows: int) -> bool:
        """Whether an op may be in a row fusion that cuts its result into that many rows."""
        return rows >= self.fewest_rows

    def suits_traffic(self, moved_bytes: int, rows: int) -> bool:
        """Whether a row fusion with so many rows may read and write that much."""
        return True

    def wide_side(self, op: Operation) -> int:
        """The size of the value through which a dot may join a row fusion, or else 0."""
        return wide_side(op, self.machine) if self.machine and isinstance(op, hlo.DotOp) else 0

    def has_epilogue(self, op: Operation) -> bool:
        """Whether an anchor's kernel should go on with the ops that alone use its result."""
        return bool(self.wide_side(op))

    def ends_epilogue(self, uses: int, feeds_product: bool) -> bool:
        """Whether to store one of those ops."""
        return uses > 1

    def stores_for(self, product: hlo.ProductOp, producer: Operation) -> bool:
        """Whether to store a product's operand, whatever it costs to compute."""
        return False

    def runs_as_one(self, products: Sequence[Operation]) -> bool:
        """Whether products may share a kernel, as attention's three projections do."""
        are_alike = all(hlo.are_alike(a, b) for a, b in combinations(products, 2))
        is_open = self.machine is not None and not any(map(self.wide_side, products))
        return is_open and are_alike and len(products) <= MOST_PRODUCTS

    def sums_columns(self, op: Operation) -> bool:
        """Whether an op folds many leading rows into partial sums that are few beside its input."""
        return (
            isinstance(op, hlo.ReduceOp)
            and math.prod(op.reduction_shape) >= self.fewest_summed_rows
            and count_of(op.inputs[0]) > self.smallest_summed
            and count_of(op.results[0]) <= MOST_SUMMED_COLUMNS
            and folds_leading_rows(op)
        )

    def suits_sums(self, op: hlo.ReduceOp, rows: int) -> bool:
        """Whether a reduction may be in a row fusion that cuts what it reduces into these rows."""
        return rows > 1

    @staticmethod
    def default(target: Target) -> FusionPolicy:
        """The policy whose sizes follow from the machine model."""
        if target.is_gpu:
            return GpuFusionPolicy(
                row_bytes=target.gpu_shared_bytes * 2 // 3,
                fewest_rows=target.gpu_processors // 2,
                short_row=target.gpu_launch,
                cached=target.gpu_l2_bytes // 4,
                has_cublas=target.has_cublas,
                sweeper=target,
            )
        return FusionPolicy(
            row_bytes=min(target.l2_bytes // 2, KERNEL_STACK_BYTES // 4),
            smallest_summed=target.l1_bytes // 2,
            smallest_shared=target.line_bytes,
            machine=target,
        )


@dataclass(frozen=True)
class GpuFusionPolicy(FusionPolicy):
    """An H100 runs some 40 instructions in the time that it takes to move four bytes."""

    store_cost: float = 60
    """It includes the first load. Further ones mostly hit a cache."""
    load_cost: float = 3
    gather_cost: float = 3
    kernel_cost: float = 2e7
    row_bytes: int = 32 << 10
    """It is passed on in shared memory."""
    fewest_rows: int = 64
    """A row gets one block at most."""
    lone_sums_in_rows: bool = False
    has_cublas: bool = False
    short_row: int = 1 << 15
    """Elements. One block is through such a row before a second kernel would have started."""
    cached: int = 1 << 23
    """Elements. A second kernel would find most of a smaller input still in the L2 cache."""

    def evaluations(self, shape: Dims, trips: float, cost: float) -> float:
        """Every thread computes it. If it is cheap, that hides behind the wait for memory."""
        return max(trips, math.prod(shape) // 4 if cost > 100 else 1)

    def has_epilogue(self, op: Operation) -> bool:
        return isinstance(op, hlo.ProductOp)

    def ends_epilogue(self, uses: int, feeds_product: bool) -> bool:
        """Only an operand that is in memory can be copied without passing through registers."""
        return feeds_product

    def stores_for(self, product: hlo.ProductOp, producer: Operation) -> bool:
        """So it is if cuBLAS needs it, or if several tiles would compute it."""
        length = math.prod(product.reduction_shape)
        if self.has_cublas and isinstance(product, hlo.DotOp) and length > LONGEST_FUSED:
            return True
        return count_of(product.result) * length > GPU_TILE * count_of(producer.results[0])

    def suits_traffic(self, moved_bytes: int, rows: int) -> bool:
        """Where most of the GPU idles, a block moves no more than a short row of f32 in and out."""
        return rows >= self.fewest_rows or moved_bytes <= 8 * self.short_row * rows

    def suits_sums(self, op: hlo.ReduceOp, rows: int) -> bool:
        """Each thread keeps its share of the columns in registers."""
        columns = count_of(op.results[0])
        is_large = count_of(op.inputs[0]) >= self.cached
        return is_large and rows == math.prod(op.reduction_shape) and 32 <= columns <= 8192

    def suits_rows(self, op: Operation, rows: int) -> bool:
        work, columns = count_of(op.results[0]), 1
        if isinstance(op, hlo.ReduceOp):
            work = count_of(op.inputs[0])
            columns = math.prod(shape_of(op.inputs[0])[max(op.dimensions, default=0) + 1 :])
        # A row that is only a few of many columns would be read with gaps.
        is_whole = columns <= 8 or rows * columns <= count_of(op.results[0])
        is_busy = rows >= self.fewest_rows or work <= self.short_row * rows
        return is_busy and (is_whole or work <= self.short_row)
