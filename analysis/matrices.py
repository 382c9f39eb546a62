"""What the ops of linear algebra cost, and which of them a kernel of ours should carry out."""

import math

from xhlo.dialects.hlo.lapack import Routine, right_hand_sides
from xhlo.machine.target import Target

ITERATIVE = "syevd", "gesdd", "gesvd"

LARGEST_ITERATED = 25
"""Beyond this order LAPACK divides and conquers, which is faster and gives other signs."""

LARGEST = {1: (16, 64), 4: (32, 128), 8: (56, 256)}
"""From so many matrices on, the order and the longer side up to which a kernel wins on Zen 3."""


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
    if routine.name == "gtsv":
        return True
    sizes, columns = routine.sizes, right_hand_sides(routine)
    count = max(math.prod(routine.batch) * columns, 1)
    order, side = LARGEST[max(least for least in LARGEST if least <= count)]
    if (
        target.is_gpu
    ):  # The way to LAPACK leads through the host, and the blocked loops launch much.
        order, side = 2 * order, 2 * side
    elif routine.name in ITERATIVE:
        order = min(order, LARGEST_ITERATED)
    held = held_elements(routine) // max(columns, 1) * routine.element.size
    return (
        sizes["k"] <= order and max(sizes["m"], sizes["n"]) <= side and held <= target.l2_bytes // 4
    )
