"""Chooses how threads share the elements of a plain nest, and the updates of a scatter."""

import math
from collections.abc import Sequence

from xdsl.ir import SSAValue

from xhlo.analysis.footprint import Footprint, elements_at
from xhlo.analysis.fusion import Fusion
from xhlo.dialects import hlo
from xhlo.dialects.hlo.schedules.gpu import AtomicScatter, Grid, Transpose
from xhlo.dialects.types.arrays import element_of, shape_of
from xhlo.dialects.types.counts import power_of_two_above
from xhlo.lowering.nvptx.nests import SHORTEST_SIDE, transposed_loads
from xhlo.lowering.schedule.gpu.access import wide_lanes
from xhlo.machine.target import Target

MOST_WORK = 2400
"""Operations in a thread, over all its lanes. More would spill registers."""

LONGEST_SIDE = 64
"""Of a transposed tile. On an H200, a transpose of bf16 takes 30% longer with 32."""

IN_FLIGHT = 4
"""Updates that a thread loads before it applies any. On an H200, 1 takes three times as long."""


def choose_grid(fusion: Fusion) -> Grid | Transpose:
    footprint, target = fusion.footprint(), fusion.target
    stored = [fusion.anchors[0].operands[1]] if fusion.kind == "update" else fusion.outputs
    # The inputs of a small nest stay in the caches, however they are read.
    is_large = footprint.domain and math.prod(footprint.shape) >= target.gpu_launch // 2
    tiled = _transposing(footprint.regrouped(), stored, target) if is_large else None
    return tiled or Grid(lanes=_lanes(footprint, stored, target))


def _lanes(footprint: Footprint, stored: Sequence[SSAValue], target: Target) -> int:
    """A nest gives up wide accesses rather than leave the GPU so empty that it waits on latency."""
    count = math.prod(footprint.shape)
    lanes = wide_lanes([*stored, *(load.value for load in footprint.loads)])
    while lanes > 1 and (
        32 * count < lanes * target.gpu_threads or footprint.work * lanes > MOST_WORK * count
    ):
        lanes //= 2
    return lanes


def _transposing(footprint: Footprint, stored: list[SSAValue], target: Target) -> Transpose | None:
    loops = footprint.domain
    for d in reversed(range(len(loops) - 1)):
        if (loads := transposed_loads(footprint, d)) and min(loops[d], loops[-1]) >= SHORTEST_SIDE:
            side, size = LONGEST_SIDE, sum(element_of(load.value).size for load in loads)
            while side > SHORTEST_SIDE and side * (side + 4) * size > target.gpu_shared_bytes // 2:
                side //= 2
            width, height = (min(side, power_of_two_above(n)) for n in (loops[d], loops[-1]))
            lanes = wide_lanes([*stored, *(load.value for load in loads)])
            return Transpose(loops=loops, transposed=d, tile=(width, height), lanes=lanes)
    return None


def choose_scatter(fusion: Fusion) -> AtomicScatter:
    op, target = fusion.anchor(hlo.ScatterOp), fusion.target
    shape = shape_of(op.updates[0])
    lanes = _lanes(Footprint(shape, elements_at(op.updates, shape), fusion.ops), op.updates, target)
    in_flight = IN_FLIGHT if math.prod(shape) > target.gpu_threads else 1
    return AtomicScatter(lanes=lanes, in_flight=in_flight)
