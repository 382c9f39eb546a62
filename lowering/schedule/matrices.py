"""Chooses the schedule of linear algebra, on both platforms."""

import math

from xhlo.analysis.fusion import Fusion
from xhlo.analysis.matrices import ITERATIVE, held_elements, work_of
from xhlo.dialects.hlo.lapack import right_hand_sides, routine_of
from xhlo.dialects.hlo.schedules.shared import MOST_UNROLLED, Matrices
from xhlo.dialects.types.counts import power_of_two_below
from xhlo.runtime.abi import KERNEL_STACK_BYTES

MOST_UNROLLED_WORK = 100
"""Multiplications. An LU of 4 by 4 is unrolled, and stays in registers."""

MOST_LOCAL_BYTES = 1024
"""Of a GPU's thread. The driver reserves as much for every thread that could run."""

SHORTEST_VECTOR_ROW = 12


def choose_matrices(fusion: Fusion) -> Matrices:
    routine, target = routine_of(fusion.anchors[0]), fusion.target
    count, columns = math.prod(routine.batch), right_hand_sides(routine)
    register = target.vector_bits // routine.element.part.bits
    by_columns = columns > 1 and (target.is_gpu or columns >= min(count + 1, register))
    run, share = (columns, columns) if by_columns else (count, 1)
    held, work = held_elements(routine) // share * routine.element.size, work_of(routine) // share
    is_tiny = work * routine.element.size <= MOST_UNROLLED_WORK * routine.element.part.size
    longest = routine.sizes["n"] if by_columns else max(routine.sizes.values())
    unrolled = is_tiny and longest <= MOST_UNROLLED // 4 and routine.name not in ITERATIVE
    if target.is_gpu:
        in_memory = held > MOST_LOCAL_BYTES
        return Matrices(by_columns=by_columns, unrolled=unrolled, in_memory=in_memory)
    # A second register hides the latency of the first, as long as both matrices fit the cache.
    is_doubled = not unrolled and 2 * register * held <= target.l1_bytes
    lanes = min(register * (1 + is_doubled), power_of_two_below(run))
    lanes = 1 if lanes * held > KERNEL_STACK_BYTES // 2 and routine.name != "gtsv" else lanes
    width = routine.sizes["q"] // share if routine.name in ("trsm", "gtsv") else routine.sizes["n"]
    has_long_rows = width >= SHORTEST_VECTOR_ROW and not unrolled and lanes <= 2
    lanes, row_lanes = (1, register) if has_long_rows else (lanes, 1)
    return Matrices(
        lanes=lanes,
        row_lanes=row_lanes,
        by_columns=by_columns,
        unrolled=unrolled,
        in_memory=lanes * held > KERNEL_STACK_BYTES // 3,
        threads=target.tasks_for(count * 4 * (work_of(routine) + 8 * held_elements(routine))) > 1,
    )
