"""Moves that combine many elements: reductions, windows, products and sorts."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.types.arrays import tensor
from xhlo.dialects.types.elements import F32, F64, S32, Element, Kind
from xhlo.tools.generator.elementwise import BINARY, among, unary
from xhlo.tools.generator.gaps import Gap
from xhlo.tools.generator.state import Generator, Made, move

Combiner: TypeAlias = Callable[[Tensor, Tensor], Tensor]

IDENTITIES: dict[Combiner, int] = {Tensor.__add__: 0, Tensor.__xor__: 0, Tensor.__mul__: 1}
"""Of the combiners to which it matters how often a value counts."""


def can_sum(g: Generator, element: Element) -> bool:
    """Sums of narrow floats are exact only if kept in f32."""
    if element.kind is not Kind.FLOAT or element.bits >= 32:
        return True
    return element.bits == 16 and g.allows(Gap.NARROW_SUMS)


def combiner(g: Generator, element: Element, order: Gap = Gap.FOLD_ORDER) -> Combiner:
    """An associative combiner, which also commutes unless its `order` is fixed."""
    choices: list[Combiner] = [Tensor.maximum, Tensor.minimum]
    if g.allows(order):
        choices.extend([lambda a, b: b, lambda a, b: a])
    if element.kind is Kind.BOOL:
        choices = [Tensor.__and__, Tensor.__or__, Tensor.__xor__]
    elif element.kind is Kind.COMPLEX:
        choices = [Tensor.__add__]
    elif element.kind in Kind.INTEGER:
        choices += [Tensor.__add__, Tensor.__add__, Tensor.__mul__, Tensor.__xor__]
        choices.append(lambda a, b: a.where(a > b, b))
    elif can_sum(g, element):
        choices += [Tensor.__add__] * 4
    return g.rng.choice(choices)


def init(g: Generator, element: Element, combine: Combiner | None = None) -> Tensor:
    if combine and combine in IDENTITIES and not g.allows(Gap.INIT_COUNT):
        return g.builder.constant(IDENTITIES[combine], element)
    return g.whole(g.matching((), element))


@move(8)
def reduce(g: Generator, x: Tensor, dimensions: Sequence[int] | None = None) -> Tensor:
    dimensions = g.dimensions(x, 1) if dimensions is None else dimensions
    if not dimensions and not g.allows(Gap.INIT_COUNT):
        return x
    combine = combiner(g, x.element)
    x = g.whole(x) if combine is Tensor.__add__ else x
    return x.reduce(combine, init(g, x.element, combine), dimensions)


@move(8)
def normalise(g: Generator, x: Tensor) -> Made:
    """A reduction that is broadcast back, as in softmax."""
    rank = len(x.shape)
    split = g.rng.randint(0, rank)
    dimensions = list(range(split, rank) if g.chance(0.75) else range(split))
    kept = [d for d in range(rank) if d not in dimensions]
    total = g.definite(unary(g, reduce(g, x, dimensions))).broadcast(x.shape, kept)
    return x.apply(g.rng.choice(among(g, BINARY, x.element)), total)


@move(2)
def argmax(g: Generator, x: Tensor) -> Made:
    if not x.shape or x.element.kind is Kind.COMPLEX:
        return None

    def better(a: Tensor, i: Tensor, b: Tensor, j: Tensor) -> tuple[Tensor, Tensor]:
        wins = (a > b) | ~a.equals(a)
        return a.where(wins, b), i.where(wins | a.equals(b) & (i < j), j)

    x = x if g.allows(Gap.FOLD_ORDER) else g.settled(x)  # It keeps the first NaN.
    d = g.rng.randrange(len(x.shape))
    places = g.builder.iota(x.shape[d]).broadcast(x.shape, [d])
    inits = init(g, x.element), g.builder.constant(0, S32)
    regions = [g.region(better, [x.element, S32] * 2)]
    return g.builder.emit(hlo.ReduceOp, x, places, *inits, regions=regions, dimensions=[d])


def random_window(
    g: Generator, rank: int, may_dilate: bool = True
) -> tuple[list[int], dict[str, Any]]:
    def each(*choices: int) -> list[int]:
        return [g.rng.choice(choices) for _ in range(rank)]

    dilations = (1, 1, 1, 1, 1, 2) if may_dilate else (1,)
    return each(1, 1, 2, 3), {
        "strides": each(1, 1, 2, 3),
        "low": each(0, 0, 0, 0, 1, 1, 2, 2, -1),
        "high": each(0, 0, 0, 0, 0, 1, 1, 3, -1),
        "base_dilations": each(*dilations),
        "window_dilations": each(*dilations),
    }


@move(4)
def reduce_window(g: Generator, x: Tensor) -> Made:
    rank = len(x.shape)
    window, settings = random_window(g, rank)
    if rank and g.chance(0.5) and 0 < x.shape[d := g.rng.randrange(rank)] <= 1100:
        settings = {name: [int(name not in ("low", "high"))] * rank for name in settings}
        window = [x.shape[k] if k == d else 1 for k in range(rank)]
        settings[g.rng.choice(["low", "high"])][d] = x.shape[d] - 1
    combine = combiner(g, x.element)
    regions = [g.region(combine, [x.element] * 2)]
    operands = g.whole(x), init(g, x.element, combine)
    return g.builder.emit(
        hlo.ReduceWindowOp, *operands, regions=regions, window=window, **settings
    )[0]


@move(2)
def select_and_scatter(g: Generator, x: Tensor) -> Made:
    if x.element not in (F32, F64, S32) or not (x.shape or g.allows(Gap.SCALAR_WINDOWS)):
        return None
    window, settings = random_window(g, len(x.shape), may_dilate=False)
    shape = hlo.ReduceWindowOp.make(window=window, **settings).count_windows(x.shape, window)
    operands = x, g.whole(g.matching(shape, x.element)), init(g, x.element)
    regions = [g.region(f, [x.element] * 2) for f in (Tensor.__ge__, Tensor.__add__)]
    return g.builder.emit(
        hlo.SelectAndScatterOp, *operands, regions=regions, window=window, **settings
    )[0]


def product(
    g: Generator,
    kind: type[hlo.HloOp],
    x: Tensor,
    y: Tensor,
    may_be_infinite: bool = True,
    **settings: Any,
) -> Made:
    """Its result may be of a wider type than its operands. A few weights may not be finite."""
    if x.element.bits in (2, 4) and not g.allows(Gap.PACKED_PRODUCTS):
        return None
    operands = [g.whole(x), g.whole(y)]
    if may_be_infinite and y.element.kind is Kind.FLOAT and y.element.bits >= 16 and g.chance(0.3):
        count = math.prod(y.shape)
        is_usual = ~g.builder.iota(count).reshape(y.shape).equals(g.rng.randrange(count or 1))
        operands[1] = operands[1].where(is_usual, g.rng.choice([math.nan, math.inf, -math.inf]))
    (result,) = g.builder.emit(kind, *operands, **settings)
    if x.element.bits < 32 and g.chance(0.5):
        types = [tensor(result.shape, F32 if x.element.kind is Kind.FLOAT else S32)]
        return g.builder.emit(kind, *operands, types=types, **settings)
    return result


@move(6)
def dot(g: Generator, x: Tensor) -> Made:
    order = g.rng.sample(range(len(x.shape)), len(x.shape))
    contracting = order[: g.rng.choice([0, 1, 1, 1, 1, 2])]
    batch = order[len(contracting) :][: g.chance(0.3)]
    sizes = [x.shape[d] for d in contracting + batch]
    sizes += [n for n in [g.size()] if math.prod(sizes) * n <= g.largest and n <= 300]
    places = g.rng.sample(range(len(sizes)), len(sizes))
    y = g.matching([sizes[places.index(d)] for d in range(len(sizes))], x.element)
    return product(
        g,
        hlo.DotOp,
        x,
        y,
        lhs_contracting_dims=contracting,
        lhs_batch_dims=batch,
        rhs_contracting_dims=places[: len(contracting)],
        rhs_batch_dims=places[len(contracting) :][: len(batch)],
    )


@move(4)
def convolution(g: Generator, x: Tensor) -> Made:
    rank = len(x.shape)
    if 0 in x.shape:
        return None
    if rank < 3:
        x, rank = x.reshape(*[1] * (3 - rank), *x.shape), 3
    lhs, rhs, result = (g.rng.sample(range(rank), rank) for _ in range(3))
    batch, features = (x.shape[d] for d in lhs[:2])
    name, count = g.rng.choice([("feature_group_count", features), ("batch_group_count", batch)])
    groups = g.rng.choice([n for n in (1, 1, 2, 3, count) if count % n == 0 and n < 70])
    window, settings = random_window(g, rank - 2)
    inputs = features // groups if name.startswith("feature") else features
    sizes = [groups * g.rng.choice([1, 2, 17]), inputs, *window]
    kernel = g.matching([sizes[rhs.index(d)] for d in range(rank)], x.element)
    flipped = [d for d in range(rank - 2) if g.chance(0.2)]
    settings |= {name: groups, "lhs_dims": lhs, "rhs_dims": rhs, "result_dims": result}
    is_padded = any(n > 0 for n in settings["low"] + settings["high"])
    meets_zeros = is_padded or max(settings["base_dilations"] + settings["window_dilations"]) > 1
    may_be_infinite = g.allows(Gap.WEIGHTS_OVER_PADDING) or not meets_zeros
    return product(g, hlo.ConvolutionOp, x, kernel, may_be_infinite, reversed=flipped, **settings)


@move(2)
def sort(g: Generator, x: Tensor) -> Made:
    if not x.shape or x.element.kind is Kind.COMPLEX or g.is_fused:
        return None
    x = g.settled(x)
    if g.chance(0.3) and x.shape[-1]:
        x = g.whole(x, 50)
        return g.builder.emit(hlo.TopKOp, x, k=g.rng.randint(1, x.shape[-1]), largest=g.chance(0.8))
    y = g.matching(x.shape, S32)
    orders: list[Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]] = [
        lambda a, b, i, j: a < b,
        lambda a, b, i, j: a > b,
        lambda a, b, i, j: a.apply(hlo.CompareOp, b, direction="LT", total_order=True),
        lambda a, b, i, j: (a < b) | a.equals(b) & (i > j),
        lambda a, b, i, j: (i & 3) < (j & 3),
    ]
    regions = [g.region(g.rng.choice(orders), [x.element, x.element, S32, S32])]
    return g.builder.emit(
        hlo.SortOp, x, y, regions=regions, dimension=g.rng.randrange(len(x.shape))
    )
