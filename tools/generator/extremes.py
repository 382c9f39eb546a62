"""Moves at the ends of the range of floats: products that nearly overflow, sums that may stall."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.types.arrays import Dims
from xhlo.dialects.types.elements import BF16, F16, F32, S32, Element, Kind
from xhlo.tools.generator.gaps import Gap
from xhlo.tools.generator.state import Generator, Made, move


def factor_type(x: Tensor) -> Element:
    has_signs = x.element.kind in Kind.INEXACT and x.element.floats.min < 0
    return x.element if has_signs else F32


def reach_of(element: Element) -> int:
    """The largest n for which 2^n and 2^-n are both normal numbers."""
    limits = element.floats
    return min(limits.maxexp - 1, -limits.minexp)


def cycle(g: Generator, reach: int, may_vanish: bool) -> list[float]:
    """Powers of two whose running product stays between 2^-reach and 2^reach, however often
    they repeat: it comes back to 1, or it meets a zero, after which any factor will do."""
    levels = [0]
    for _ in range(g.rng.choice([1, 1, 2, 3, 6, 15, 40])):
        step = g.rng.choice([-reach, reach, g.rng.randint(-reach, reach)])
        levels.append(max(-reach, min(levels[-1] + step, reach)))
    steps = [2.0 ** (after - before) for before, after in pairwise([*levels, 0])]
    if may_vanish and g.chance(0.25):
        return [*steps[: g.rng.randrange(len(steps))], 0, *[2.0**reach] * 40]
    return steps


def factors(
    g: Generator, x: Tensor, dimensions: Sequence[int], from_anywhere: bool = False
) -> tuple[Tensor, int]:
    """A cycle along `dimensions`, with signs from data, and its length.

    Products from the first factor on are exact; with `from_anywhere`, from any factor on.
    """
    element, sizes = factor_type(x), [x.shape[d] for d in dimensions]
    reach, place = reach_of(element), g.builder.iota(math.prod(sizes))
    if is_wide := g.allows(Gap.WIDE_PRODUCTS):
        steps = cycle(g, reach // 2 if from_anywhere else reach, may_vanish=not from_anywhere)
    else:
        steps = cycle(g, 1, may_vanish=False)
    line = g.look_up(steps, place.apply(hlo.RemainderOp, len(steps)), element)
    line = line if is_wide else line.where(place < reach, 1)  # Too few to overflow in any order.
    units = [1, -1, 1j, -1j] if element.kind is Kind.COMPLEX else [1, 1, -1]
    signs = g.drawn(units + [0] * g.chance(0.1), x.shape, element)
    return line.reshape(sizes).broadcast(x.shape, dimensions) * signs, len(steps)


def multiplied(
    g: Generator, kind: type[hlo.HloOp], x: Tensor, *operands: Tensor, **settings: Any
) -> Tensor:
    regions = [g.region(Tensor.__mul__, [x.element] * 2)]
    (result,) = g.builder.emit(kind, x, *operands, regions=regions, **settings)
    if x.element.kind is not Kind.COMPLEX:
        return result
    # The sign of a zero part depends on the grouping.
    return g.by_parts(lambda part: part.where(~part.equals(0), 0), result)


@move(2)
def wide_product(g: Generator, x: Tensor) -> Made:
    dimensions = g.dimensions(x, 1)
    x, _ = factors(g, x, dimensions)
    return multiplied(g, hlo.ReduceOp, x, x.like(1), dimensions=dimensions)


@move(2)
def running_product(g: Generator, x: Tensor) -> Made:
    """From the start, to the end, or over a window that slides."""
    if not x.shape or not 0 < (n := x.shape[d := g.rng.randrange(len(x.shape))]) <= 4100:
        return None
    sliding = g.rng.randint(1, min(n, 70)), g.rng.randint(0, 2), g.rng.randint(0, 2)
    size, low, high = g.rng.choice([(n, n - 1, 0), (n, n - 1, 0), (n, 0, n - 1), sliding])
    x, _ = factors(g, x, [d], from_anywhere=(size, low, high) != (n, n - 1, 0))

    def along(value: int, elsewhere: int) -> list[int]:
        return [value if k == d else elsewhere for k in range(len(x.shape))]

    ones = along(1, 1)
    settings = {"window": along(size, 1), "low": along(low, 0), "high": along(high, 0)}
    settings |= {"strides": ones, "base_dilations": ones, "window_dilations": ones}
    return multiplied(g, hlo.ReduceWindowOp, x, x.like(1), **settings)


def into_segments(g: Generator, x: Tensor, d: int, run: int) -> tuple[Dims, Tensor, dict[str, Any]]:
    """The shape, indices and settings of a scatter of the slices of `x` along `d` into a few
    segments, or past them. So many slices in a row as `run` go the same way."""
    count, n = g.rng.choice([1, 2, 3, 9]), x.shape[d]
    targets = g.drawn(range(-1, count + 1), [-(-n // run)], S32)
    indices = targets.broadcast((*targets.shape, run), [0]).reshape(targets.shape[0] * run)[:n]
    settings = {
        "update_window_dims": [k for k in range(len(x.shape)) if k != d],
        "inserted_window_dims": [d],
        "scatter_dims_to_operand_dims": [d],
        "index_vector_dim": 1,
    }
    return (*x.shape[:d], count, *x.shape[d + 1 :]), indices, settings


@move(1)
def segment_product(g: Generator, x: Tensor) -> Made:
    if not x.shape or (g.allows(Gap.WIDE_PRODUCTS) and not g.allows(Gap.SCATTER_ORDER)):
        return None
    d = g.rng.randrange(len(x.shape))
    x, period = factors(g, x, [d])
    shape, indices, settings = into_segments(g, x, d, period)
    start = g.drawn([1, -1], shape, x.element)
    return multiplied(g, hlo.ScatterOp, start, indices, x, **settings)


@move(2)
def narrow_segment_sum(g: Generator, x: Tensor) -> Made:
    """Its terms are exact in 16 bits, and their sums only in f32."""
    if not x.shape or not g.allows(Gap.NARROW_SUMS):
        return None
    element, d = g.rng.choice([BF16, F16]), x.shape.index(max(x.shape))
    terms = g.drawn([1, 1, 0.25, -3, 7, 129], x.shape, element)
    shape, indices, settings = into_segments(g, x, d, g.rng.choice([1, 1, 5]))
    operands = g.whole(g.matching(shape, element)), indices, terms
    regions = [g.region(Tensor.__add__, [element] * 2)]
    return g.builder.emit(hlo.ScatterOp, *operands, regions=regions, **settings)
