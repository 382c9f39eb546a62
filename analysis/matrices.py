"""What the ops of linear algebra cost, and which of them a kernel of ours should carry out."""

import math

from xhlo.dialects.hlo.lapack import Routine, right_hand_sides
from xhlo.machine.target import Target

ITERATIVE = "syevd", "gesdd", "gesvd"

LARGEST_ITERATED = 25
"""Beyond this order LAPACK divides and conquers, which is faster and gives other signs."""

LARGEST_ALONE, LARGEST_IN_LANES = 16, 96
"""The orders up to which a kernel beats a blocked algorithm, without and with a batch."""

FEWEST_IN_LANES = 4


def held_elements(routine: Routine) -> int:
    """At most how many numbers the algorithm keeps for one matrix."""
    sizes, name = routine.sizes, routine.name
    m, n, k, other = sizes["m"], sizes["n"], sizes["k"], sizes.get("p", 1) * sizes.get("q", 1)
    match name:
        case "trsm":
            return other
        case "gtsv":
            return (n + 2) * (other + 3)
        case "gesdd" | "gesvd":
            vectors = m * sizes["u"] + n * sizes["v"] if routine.options["mode"] != "N" else 0
            return m * n + vectors + 3 * k * (k + 2)
        case _:
            return m * n * {"syevd": 3, "orgqr": 2}.get(name, 1) + other + 3 * k


def work_of(routine: Routine) -> int:
    """Roughly the multiplications for one matrix."""
    steps = 2 if routine.name == "gtsv" else routine.sizes["k"]
    return held_elements(routine) * steps * (8 if routine.name in ITERATIVE else 1) // 2


def suits_kernel(routine: Routine, target: Target) -> bool:
    """Whether the plain algorithm beats LAPACK and the blocked ones, as it does in cache."""
    order, size = routine.sizes["k"], routine.element.size
    count = math.prod(routine.batch) * right_hand_sides(routine)
    if routine.name == "gtsv":
        return True
    largest = LARGEST_IN_LANES if count >= FEWEST_IN_LANES else LARGEST_ALONE
    largest = min(largest, LARGEST_ITERATED) if routine.name in ITERATIVE else largest
    held = held_elements(routine) // right_hand_sides(routine) * size
    return order <= largest and held <= target.l2_bytes // 8
