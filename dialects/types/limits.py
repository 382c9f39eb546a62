"""The largest programs that we take. Anything beyond is refused by name, with its place."""

import math
from collections.abc import Sequence

from xhlo.errors import Place, UnsupportedError

MAX_NESTING = 64
"""Of regions, of tuples and of brackets. xDSL's own recursion fails near 125 regions."""

MAX_RANK = 32
"""Half of NumPy's limit, since the interpreter may need two axes for each dimension."""

MAX_BYTES = 1 << 56
"""Of one array, counting empty dimensions as 1. Offsets and their sums then fit in 64 bits."""

MAX_EXPANSION = 1_000_000
"""Instructions, once each computation is copied to where it is used; and arrays in a tuple."""


def check_limit(what: str, value: int, limit: int, place: Place | None = None) -> None:
    if value > limit:
        raise UnsupportedError(f"{what} exceeds the limit of {limit}", place)


def check_shape(shape: Sequence[int], element_size: int) -> None:
    size = math.prod(filter(None, shape[:MAX_RANK])) * element_size
    if len(shape) > MAX_RANK or size > MAX_BYTES:
        check_limit(f"rank {len(shape)}", len(shape), MAX_RANK)
        check_limit(f"the size in bytes of an array of shape {list(shape)}", size, MAX_BYTES)
