"""What the ops of linear algebra cost, and which of them a kernel of ours should carry out."""

import math

from xhlo.dialects.hlo.lapack import Routine
from xhlo.machine.target import Target

ITERATIVE = "syevd", "gesdd", "gesvd"
TRIDIAGONAL = "gtsv", "perturbed gtsv"

LARGEST_ITERATED = 25
"""Beyond this order LAPACK divides and conquers, which gives the vectors other signs."""

LARGEST = {1: (24, 64), 4: (32, 128), 8: (56, 256)}
"""From so many matrices on, the order and the longer side up to which a kernel wins on Zen 3."""

LARGEST_ELIMINATED = 64
"""The same for LU and Cholesky of reals, whatever the batch."""


def held_elements(routine: Routine) -> int:
    """At most how many numbers the algorithm keeps for one matrix."""
    sizes, name = routine.sizes, routine.name
    m, n, k, other = sizes["m"], sizes["n"], sizes["k"], sizes.get("p", 1) * sizes.get("q", 1)
    match name:
        case "trsm":
            return other
        case "gtsv" | "perturbed gtsv":
            return (n + 2) * (other + 3)
        case "gesdd" | "gesvd":
            vectors = m * sizes["u"] + n * sizes["v"] if routine.options["mode"] != "N" else 0
            return m * n + vectors + 3 * k * (k + 2)
        case "syevd":
            return n * n * (3 if routine.options["mode"] == "V" else 1) + 3 * n
        case _:
            return m * n * (2 if name == "orgqr" else 1) + other + 2 * n + k


def work_of(routine: Routine) -> int:
    """Roughly the multiplications for one matrix."""
    steps = 2 if routine.name in TRIDIAGONAL else routine.sizes["k"]
    return held_elements(routine) * steps * (8 if routine.name in ITERATIVE else 1) // 2


def beats_lapack(routine: Routine, target: Target) -> bool:
    """Whether our own code is the faster. The plain algorithms need the cache for that."""
    sizes, count = routine.sizes, max(math.prod(routine.batch), 1)
    if routine.name == "gtsv" and target.is_gpu:
        return sizes["n"] <= 1024 * count  # One of its threads is far slower than the host.
    if routine.name in ("trsm", *TRIDIAGONAL):
        return True
    order, side = LARGEST[max(least for least in LARGEST if least <= count)]
    shorter, longer = sorted((sizes["m"], sizes["n"]))
    if target.is_gpu:  # The way to LAPACK leads through the host.
        return shorter <= 2 * order and longer <= 2 * side
    if routine.name in ("getrf", "potrf") and routine.parts == 1 and longer <= LARGEST_ELIMINATED:
        return True
    if routine.name in ITERATIVE and routine.options["mode"] != "N":
        order = min(order, LARGEST_ITERATED)
    held = held_elements(routine) * routine.parts * target.vector_bits // 8
    return shorter <= order and longer <= side and held <= target.l2_bytes // 2
