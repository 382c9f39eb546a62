"""Tells the slices and concatenations that only copy runs of bytes, and so need no kernel."""

import math
from itertools import accumulate

from xdsl.ir import Operation

from xhlo.dialects import hlo
from xhlo.dialects.index import strides
from xhlo.dialects.types.arrays import bytes_of, element_of, shape_of

MANY_PIECES, MOST_PIECES = 16, 64
"""In a kernel, each piece is an arm of a branch, as slow to compile as a small kernel."""

LARGEST_COPIED = 64 << 10
"""Bytes. A longer run is worth a kernel, which can use threads."""


def are_many(pieces: int, total_bytes: int) -> bool:
    """Whether the pieces of a concatenation are better copied than chosen among by branches."""
    are_small = total_bytes <= pieces * LARGEST_COPIED
    return pieces > (MANY_PIECES if are_small else MOST_PIECES)


def offsets_of(op: Operation) -> list[int] | None:
    """At which byte of the whole each piece starts, if all are contiguous there.

    The whole is the result of a concatenation, or the operand of a slice.
    """
    if isinstance(op, hlo.ConcatenateOp) and math.prod(shape_of(op.result)[: op.dimension]) == 1:
        return list(accumulate(map(bytes_of, op.inputs[:-1]), initial=0))
    if not isinstance(op, hlo.SliceOp) or 0 in (shape := shape_of(op.result)):
        return None
    steps = strides(shape_of(op.operand))
    span = sum((n - 1) * k * step for n, k, step in zip(shape, op.strides, steps, strict=True))
    first = sum(start * step for start, step in zip(op.starts, steps, strict=True))
    return [first * element_of(op.result).size] if span + 1 == math.prod(shape) else None
