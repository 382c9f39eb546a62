"""Cuts loops whose steps are independent into pieces, and spreads them over threads."""

from __future__ import annotations

import functools
import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from xdsl.ir import SSAValue

from xhlo.analysis.fusion import Fusion
from xhlo.dialects.index import ZERO, Expr, Index, delinearize, linearize
from xhlo.dialects.types.arrays import shape_of
from xhlo.dialects.types.counts import ceil_div
from xhlo.dialects.types.elements import S32, S64
from xhlo.lowering.kernel.fusion import FusionLowering
from xhlo.lowering.kernel.joint import JointFold
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.scalar.builder import Bound, ScalarBuilder, fits_32_bits
from xhlo.lowering.scalar.values import Scalar
from xhlo.machine.target import MOST_TASKS

VECTOR_TILE = 1024
"""Steps of a vector loop that one thread takes at a time, at most."""


class Span(NamedTuple):
    """The range from `start` up to the least of `stops`."""

    start: Bound
    stops: tuple[Bound, ...]

    def tile(self, number: Expr, size: int) -> Span:
        start = number * size + self.start
        return Span(start, (start + size, *self.stops))

    def tiles(self, size: int) -> tuple[Expr, ...]:
        """The stop of a loop over the tiles that cover it."""
        return tuple((ZERO + stop - self.start + size - 1) // size for stop in self.stops)

    @property
    def longest(self) -> int:
        return min((ZERO + stop - self.start).high for stop in self.stops)

    @property
    def kind(self) -> str:
        """Of a loop over it. Two steps are unrolled, so that a choice between them folds away."""
        return "unrolled" if self.longest == 2 and self.start == 0 else "serial"

    def loop(
        self, emit: ScalarBuilder, kind: str = "serial", lanes: int = 0
    ) -> AbstractContextManager[Expr]:
        return emit.loop(self.stops, kind, self.start, lanes)


@contextmanager
def spread(kernel: Kernel, shape: Sequence[int], threads: bool) -> Generator[Index]:
    """Runs over a shape."""
    with kernel.loop(math.prod(shape), "parallel" if threads else "serial") as step:
        yield delinearize(step, shape)


@contextmanager
def spread_vectors(kernel: Kernel, shape: Sequence[int], threads: bool) -> Generator[Index]:
    """As `spread`, with lanes along the last dimension that has several elements."""
    last = max((d for d, size in enumerate(shape) if size > 1), default=0)
    tile = (
        min(max(math.prod(shape) // MOST_TASKS // 64, 1) * 64, VECTOR_TILE)
        if threads
        else shape[last]
    )
    with (
        spread(kernel, [*shape[:last], ceil_div(shape[last], tile)], threads) as (*outer, number),
        kernel.loop(((number + 1) * tile, shape[last]), "vector", number * tile) as i,
    ):
        yield *outer, i, *[ZERO] * (len(shape) - last - 1)


def combine(
    whole: FusionLowering, fusion: Fusion, partials: Sequence[SSAValue], threads: bool = False
) -> Sequence[SSAValue]:
    """The results of a fusion or a stage, from the partial results of its reductions.

    Those are a tensor for each accumulator, with a row for each part. Parts are taken in order.
    """
    kernel, shape = Kernel(whole, "combine"), fusion.shape
    joint = JointFold(kernel, fusion)
    with spread_vectors(kernel, shape or (1,), threads) as point:
        at = point[: len(shape)]
        totals = joint.folder.along(
            shape_of(partials[0])[0],
            joint.folder.identities,
            lambda part: [kernel[each, (part, linearize(at, shape))] for each in partials],
            "serial",
        )
        joint.store(at, totals)
    return kernel.launch()


def groups(kernel: Kernel, count: Expr, size: int) -> Iterator[list[Expr]]:
    """Writes a scalar loop that takes `size` steps at a time, and then one for the rest.

    A load waits for earlier stores whose addresses come from data. If a group does all its loads
    first, it waits once: that makes a counting sort twice as fast.
    """
    if count.high >= size:
        with kernel.loop(count // size) as number:
            yield [number * size + k for k in range(size)]
    if (count % size).high:
        with kernel.loop(count % size) as k:
            yield [count // size * size + k]


def piece_of(count: Bound, size: int, number: Expr) -> tuple[Bound, ...]:
    """The stop of a loop from 0 over one of the pieces of `size` that cover `count`."""
    return size, count - number * size


def least(kernel: ScalarBuilder, *bounds: Bound) -> Expr:
    """The least of some expressions, as a term of an index."""
    exprs = [ZERO + bound for bound in bounds]
    low, high = min(expr.low for expr in exprs), min(expr.high for expr in exprs)
    if low == high:
        return Expr(low)
    best = min(exprs, key=lambda expr: expr.high)
    exprs = [best, *(expr for expr in exprs if (expr - best).low < 0)]
    if len(exprs) == 1:
        return best
    element = S32 if all(map(fits_32_bits, exprs)) else S64
    values = (kernel.integer(expr).cast(element) for expr in exprs)
    return kernel.bound(functools.reduce(Scalar.minimum, values), low, high)
