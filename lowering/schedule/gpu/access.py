"""Tells from a nest's loads how threads should share its elements."""

import math
from collections.abc import Iterable

from xdsl.ir import SSAValue

from xhlo.analysis.footprint import Footprint, Load, stride_of
from xhlo.dialects.index import ZERO, variable
from xhlo.dialects.types.arrays import bytes_of, count_of, element_of
from xhlo.runtime.cuda.abi import BUFFER_ALIGNMENT

MOST_LANES, LARGEST_BUNDLE = 8, 4

FEWEST_VECTORS = 64
"""In a row whose ends are taken one element at a time."""


def streams_among(arrays: Iterable[SSAValue]) -> list[SSAValue]:
    """The arrays that have a fair share of the traffic."""
    arrays = list(dict.fromkeys(arrays))
    largest = max(map(bytes_of, arrays), default=0)
    return [array for array in arrays if 2 * bytes_of(array) >= largest]


def wide_lanes(arrays: Iterable[SSAValue]) -> int:
    """How many neighbours a thread takes at once: 128 bits of the narrowest stream."""
    size = min((element_of(array).size for array in streams_among(arrays)), default=4)
    return min(BUFFER_ALIGNMENT // size, MOST_LANES)


def _largest_reduced(footprint: Footprint) -> Load | None:
    loads = (load for load in footprint.loads if load.times > math.prod(footprint.domain))
    return max(loads, key=lambda load: bytes_of(load.value), default=None)


def column_run(footprint: Footprint) -> int:
    """How many results in a row of a reduction are neighbours in its largest input."""
    load, run = _largest_reduced(footprint), 1
    for size, counter in zip(footprint.domain[::-1], footprint.counters[::-1], strict=True):
        if load is None or abs(stride_of(load.offset, counter) or 0) != run:
            break
        run *= size
    return run


def bundle_size(footprint: Footprint) -> int:
    """How many results in a row read the same elements of the largest input, if those are few."""
    load = _largest_reduced(footprint)
    if load is None or not footprint.domain or footprint.domain[-1] > LARGEST_BUNDLE:
        return 1
    return footprint.domain[-1] if stride_of(load.offset, footprint.counters[-1]) == 0 else 1


def lanes_along(footprint: Footprint, length: int, lanes: int, bundle: int = 1) -> int:
    """The lanes for reductions of `length` steps. They need not divide it if the rows are long,
    and follow one another in the largest input."""
    if length % lanes and length >= FEWEST_VECTORS * lanes and (x := _largest_reduced(footprint)):
        start = x.offset.substitute(lambda v: variable(*v) if v in footprint.counters else ZERO)
        rows = math.prod(footprint.domain) // bundle
        if start == footprint.store // bundle * length and count_of(x.value) == rows * length:
            return lanes
    return math.gcd(lanes, length)
