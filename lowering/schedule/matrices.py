"""Chooses the schedule of linear algebra, on both platforms."""

import math

from xhlo.analysis.fusion import Fusion
from xhlo.analysis.matrices import ITERATIVE, TRIDIAGONAL, held_elements, work_of
from xhlo.dialects.hlo.lapack import right_hand_sides, routine_of
from xhlo.dialects.hlo.schedules.shared import LONGEST_UNROLLED, Matrices
from xhlo.dialects.types.counts import ceil_div, power_of_two_below
from xhlo.runtime.abi import KERNEL_STACK_BYTES

MOST_UNROLLED_WORK = 100
"""Multiplications of reals. An LU of 4 by 4 is unrolled, and stays in registers."""

MOST_LOCAL_BYTES = 1024
"""Of a GPU's thread. The driver reserves as much for every thread that could run."""

MOST_STACK_BYTES = KERNEL_STACK_BYTES // 3
"""The estimates are rough."""

SHORTEST_VECTOR_ROW, COLUMNS_PER_LANE = 5, 12
"""Lanes go along rows that are this long, if those across the batch are this few beside them."""

SUMS_IN_FLIGHT = 8
"""The independent FMAs that keep a core busy."""


def choose_matrices(fusion: Fusion) -> Matrices:
    routine, target = routine_of(fusion.anchors[0]), fusion.target
    element, sizes = routine.element, routine.sizes
    count, columns = math.prod(routine.batch), right_hand_sides(routine)
    register, parts = target.vector_bits // element.part.bits, routine.parts
    by_columns = columns > 1 and (target.is_gpu or columns >= min(count + 1, register))
    run, share = (columns, columns) if by_columns else (count, 1)
    held = held_elements(routine) // share * element.size
    is_short = (sizes["n"] if by_columns else max(sizes.values())) <= LONGEST_UNROLLED
    is_tiny = is_short and work_of(routine) // share * parts <= MOST_UNROLLED_WORK
    unrolled = is_tiny and routine.name not in ITERATIVE
    if target.is_gpu:
        return Matrices(by_columns=by_columns, unrolled=unrolled, in_memory=held > MOST_LOCAL_BYTES)

    # A second register hides the latency of the first, as long as all matrices fit the cache.
    is_doubled = not unrolled and 2 * register * held <= target.l1_bytes
    lanes, row_lanes = min(register * (1 + is_doubled), power_of_two_below(run)), 1
    width = sizes["q"] if routine.name in TRIDIAGONAL else sizes["n"]
    are_few = lanes <= 2 or lanes * COLUMNS_PER_LANE < width or lanes * held > MOST_STACK_BYTES
    if routine.name == "trsm":
        lanes = _lanes_of_columns(run, register, parts) if by_columns and not unrolled else lanes
    elif width >= SHORTEST_VECTOR_ROW and not unrolled and are_few:
        lanes, row_lanes, held = 1, register, held * (width + register) // width  # Rows are padded.
    # Plain loops take a few instructions for each multiplication, and more for each element moved.
    work = count * parts * 4 * (work_of(routine) + 8 * held_elements(routine))
    return Matrices(
        lanes=lanes,
        row_lanes=row_lanes,
        by_columns=by_columns,
        unrolled=unrolled,
        in_memory=lanes * held > MOST_STACK_BYTES,
        threads=target.tasks_for(work) > 1,
    )


def _lanes_of_columns(columns: int, register: int, parts: int) -> int:
    """A step of the solve loads one multiplier for all lanes, and waits for the sums before."""

    def cost(lanes: int) -> int:
        return ceil_div(columns, lanes) * max(parts * lanes // register + 1, SUMS_IN_FLIGHT)

    most = min(columns, register * SUMS_IN_FLIGHT // parts, 64)
    return min((1 << k for k in range(most.bit_length())), key=cost)
