"""What the schedules of both platforms are made of, and the schedules that they share."""

import math
from dataclasses import dataclass
from typing import Annotated, TypeAlias

from xhlo.dialects.hlo.fusion import STREAMING, UNPLANNED, FusionKind, FusionOp, Schedule
from xhlo.dialects.hlo.lapack import Routine, right_hand_sides, routine_of
from xhlo.dialects.hlo.movement import DynamicUpdateSliceOp
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import Dims, count_of, shape_of, squeezed
from xhlo.dialects.types.limits import MAX_BYTES

Count: TypeAlias = Annotated[int, range(1, MAX_BYTES + 1)]

MOST_UNROLLED = 64

LONGEST_UNROLLED = 8
"""The side of a matrix whose loops are all written out."""

_WHOLE = FusionKind.SORT, FusionKind.TOPK, FusionKind.MATRIX, *STREAMING

ELEMENTAL = tuple(kind for kind in FusionKind if kind not in (*UNPLANNED, "row", *_WHOLE))
"""The kinds of fusion in which every element of a result can be computed by itself."""


def powers_of_two(least: int, most: int) -> tuple[int, ...]:
    return tuple(1 << k for k in range(least.bit_length() - 1, most.bit_length()))


def iteration_space(fusion: FusionOp) -> Dims:
    """What a plain loop nest runs over: the results or, for an update in place, the update."""
    require(fusion.is_uniform, "the fusion's results must have one shape")
    anchor = fusion.anchors[0] if fusion.kind == FusionKind.UPDATE else None
    value = anchor.update if isinstance(anchor, DynamicUpdateSliceOp) else fusion.results[0]
    shape = squeezed(shape_of(value))
    require(0 not in shape, "there is nothing to loop over")
    return shape


def require_elements(fusion: FusionOp) -> None:
    """Only the plainest schedules take an anchor that has an empty operand or result."""
    values = (value for op in fusion.anchors for value in (*op.operands, *op.results))
    require(all(map(count_of, values)), "an operand or a result is empty")


@dataclass(frozen=True, kw_only=True)
class Straight(Schedule, name="straight"):
    """No loops. One thread computes the few elements of all results, and then stores them."""

    kinds = *ELEMENTAL, *_WHOLE
    for_gpu = None

    def check(self, fusion: FusionOp) -> None:
        most = MOST_UNROLLED if fusion.kind in ELEMENTAL else 0
        largest = max(map(count_of, fusion.results), default=0)
        require(largest <= most, f"a result has {largest} elements, and the limit is {most}")


@dataclass(frozen=True, kw_only=True)
class Matrices(Schedule, name="matrices"):
    """Each lane of a CPU, or each thread of a GPU, takes one matrix through the whole algorithm."""

    kinds = (FusionKind.MATRIX,)
    for_gpu = None

    lanes: Annotated[int, powers_of_two(1, 64)] = 1
    row_lanes: Annotated[int, powers_of_two(1, 16)] = 1
    """The lanes along the rows of a matrix, where there are none across the batch."""
    by_columns: bool = False
    """Whether each right-hand side of a triangular solve counts as a matrix of its own."""
    unrolled: bool = False
    """Whether all loops are written out, which keeps a tiny matrix in registers."""
    in_memory: bool = False
    """Whether the matrices are worked on in the arena, and not on a thread's stack."""
    threads: bool = False

    def problems(self, routine: Routine) -> tuple[int, int]:
        """How many runs of them there are, and how long each is. Lanes lie along a run."""
        count = math.prod(routine.batch)
        return (count, right_hand_sides(routine)) if self.by_columns else (1, count)

    def check(self, fusion: FusionOp) -> None:
        routine = routine_of(op := fusion.anchors[0])
        require(count_of(op.results[0]), "its matrices are empty")
        require(routine.element.part.bits >= 32, f"it does not compute in {routine.element}")
        require(not self.by_columns or routine.name == "trsm", "only a solve goes by columns")
        run, longest = self.problems(routine)[1], max(routine.sizes.values())
        require(self.lanes <= run, f"it has {self.lanes} lanes, but only {run} problems in a row")
        require(1 in (self.lanes, self.row_lanes), "lanes lie across the batch or along the rows")
        longest = routine.sizes["n"] if self.by_columns else longest
        require(not self.unrolled or longest <= LONGEST_UNROLLED, f"{longest} rows are too many")
