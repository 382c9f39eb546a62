"""What the schedules of both platforms are made of, and the one schedule that they share."""

from dataclasses import dataclass
from typing import Annotated, TypeAlias

from xhlo.dialects.hlo.fusion import UNPLANNED, FusionKind, FusionOp, Schedule
from xhlo.dialects.hlo.movement import DynamicUpdateSliceOp
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import Dims, count_of, shape_of, squeezed
from xhlo.dialects.types.limits import MAX_BYTES

Count: TypeAlias = Annotated[int, range(1, MAX_BYTES + 1)]

MOST_UNROLLED = 64

_WHOLE = FusionKind.SORT, FusionKind.TOPK, FusionKind.FFT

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
