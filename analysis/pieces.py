"""Tells the concatenations that only copy runs of bytes, and so need no kernel."""

import math
from itertools import accumulate

from xdsl.ir import Operation

from xhlo.dialects import hlo
from xhlo.dialects.types.arrays import bytes_of, shape_of

MANY_PIECES, MOST_PIECES = 16, 64
"""In a kernel, each piece is an arm of a branch, as slow to compile as a small kernel."""

LARGEST_COPIED = 64 << 10
"""Bytes. A longer run is worth a kernel, which can use threads."""


def are_many(pieces: int, total_bytes: int) -> bool:
    """Whether the pieces of a concatenation are better copied than chosen among by branches."""
    are_small = total_bytes <= pieces * LARGEST_COPIED
    return pieces > (MANY_PIECES if are_small else MOST_PIECES)


def offsets_of(op: Operation) -> list[int] | None:
    """At which byte of a concatenation each piece starts, if all are contiguous there."""
    if isinstance(op, hlo.ConcatenateOp) and math.prod(shape_of(op.result)[: op.dimension]) == 1:
        return list(accumulate(map(bytes_of, op.inputs[:-1]), initial=0))
    return None
