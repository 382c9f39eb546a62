"""Moves that move elements, by fixed indices or by those from data."""

import math
from collections.abc import Sequence
from typing import Any

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor, concatenate
from xhlo.dialects.types.arrays import tensor
from xhlo.dialects.types.elements import S32
from xhlo.tools.generator.folds import combiner
from xhlo.tools.generator.gaps import Gap
from xhlo.tools.generator.state import EDGES, INDEX_TYPES, SMALL, Generator, Made, move


@move(4)
def transpose(g: Generator, x: Tensor) -> Made:
    return x.transpose(*g.rng.sample(range(len(x.shape)), len(x.shape)))


@move(4)
def reshape(g: Generator, x: Tensor) -> Tensor:
    left, shape = math.prod(x.shape), list[int]()
    for _ in range(g.rng.randint(0, 3)):
        shape.append(g.rng.choice([n for n in SMALL + EDGES if left % n == 0]))
        left //= shape[-1]
    shape.insert(g.rng.randint(0, len(shape)), left)
    return x.reshape(*shape)


@move(4)
def broadcast(g: Generator, x: Tensor) -> Made:
    d = g.rng.randint(0, len(x.shape))
    shape = (*x.shape[:d], g.size(), *x.shape[d:])
    return x.broadcast(shape, [k for k in range(len(shape)) if k != d])


@move(2)
def reverse(g: Generator, x: Tensor) -> Made:
    return x.reverse(*g.dimensions(x))


@move(4)
def strided_slice(g: Generator, x: Tensor) -> Made:
    def span(n: int) -> slice:
        if g.chance(0.4):
            return slice(None)
        start = g.rng.randint(0, n // 3)
        return slice(start, g.rng.randint(n - n // 3, n), g.rng.choice([1, 1, 1, 2, 3, 5]))

    return x[tuple(map(span, x.shape))]


@move(4)
def pad(g: Generator, x: Tensor) -> Made:
    low, high = ([g.rng.randint(-min(n // 2, 2), 3) * g.chance(0.7) for n in x.shape] for _ in "lh")
    interior = [g.rng.choice([0, 0, 0, 0, 1, 2]) for _ in x.shape]
    value = g.matching((), x.element)
    return g.builder.emit(hlo.PadOp, x, value, low=low, high=high, interior=interior)[0]


@move(4)
def join(g: Generator, x: Tensor) -> Made:
    if not x.shape:
        return x.reshape(1)
    d = g.rng.randrange(len(x.shape))
    sizes = [g.rng.choice([1, 2, x.shape[d]]) for _ in range(g.rng.choice([1, 1, 2, 5]))]
    pieces = [
        x,
        *(g.matching((*x.shape[:d], n, *x.shape[d + 1 :]), x.element) for n in sizes),
    ]
    g.rng.shuffle(pieces)
    return concatenate(pieces, d)


def part_of(g: Generator, shape: Sequence[int]) -> list[int]:
    return [g.rng.choice([n, min(n, 1), g.rng.randint(min(n, 1), n)]) for n in shape]


def starts(g: Generator, x: Tensor, sizes: Sequence[int]) -> list[Tensor]:
    element = g.rng.choice(INDEX_TYPES)
    return [g.index((), *each, element) for each in zip(x.shape, sizes, strict=True)]


@move(2)
def dynamic_slice(g: Generator, x: Tensor) -> Made:
    sizes = part_of(g, x.shape)
    return x.dynamic_slice(starts(g, x, sizes), sizes)


@move(6)
def dynamic_update_slice(g: Generator, x: Tensor) -> Tensor:
    sizes = part_of(g, x.shape)
    return x.dynamic_update_slice(g.matching(sizes, x.element), starts(g, x, sizes))


def slices(g: Generator, x: Tensor) -> tuple[Tensor, tuple[Any, ...], list[int], list[int]]:
    """The indices and the shared settings of a gather or a scatter, and the stack's shape."""
    order = g.rng.sample(range(len(x.shape)), len(x.shape))
    batching = order[: len(order) > 1 and g.chance(0.3)]
    indexed = order[len(batching) :][: g.rng.randint(1, 2)]
    collapsed = sorted(d for d in indexed if g.chance(0.5))
    sizes = [1 if d in batching + collapsed else n for d, n in enumerate(part_of(g, x.shape))]
    batch = [x.shape[d] for d in batching] + [g.size() for _ in range(g.rng.randint(0, 1))]
    if math.prod(batch) * math.prod(sizes) > g.largest:
        batch = batch[: len(batching)]
    element = g.rng.choice(INDEX_TYPES)
    vector_dim = g.rng.choice([len(batch), g.rng.randint(0, len(batch))])
    shape = (*batch[:vector_dim], 1, *batch[vector_dim:])
    indices = concatenate(
        [g.index(shape, x.shape[d], sizes[d], element) for d in indexed], vector_dim
    )
    window = [n for d, n in enumerate(sizes) if d not in batching + collapsed]
    window_dims = sorted(g.rng.sample(range(len(batch) + len(window)), len(window)))
    stack = list(batch)
    for d, n in zip(window_dims, window, strict=True):
        stack.insert(d, n)
    return (
        indices,
        (
            window_dims,
            collapsed,
            batching,
            [int(vector_dim == 0)] * len(batching),
            indexed,
            vector_dim,
        ),
        sizes,
        stack,
    )


@move(4)
def gather(g: Generator, x: Tensor) -> Made:
    if not x.shape or 0 in x.shape:
        return None
    indices, numbers, sizes, _ = slices(g, x)
    settings = dict(zip(hlo.GatherOp.declared_settings(), (*numbers, sizes), strict=True))
    return g.builder.emit(hlo.GatherOp, x, indices, **settings)[0]


@move(6)
def scatter(g: Generator, x: Tensor) -> Made:
    if not x.shape or 0 in x.shape:
        return None
    indices, numbers, _, stack = slices(g, x)
    settings = dict(zip(hlo.ScatterOp.declared_settings(), numbers, strict=False))
    combine = combiner(g, x.element, Gap.SCATTER_ORDER)
    # Only a plain sum of narrow floats is kept in f32, so it stands alone.
    has_second = g.chance(0.2) and (combine is not Tensor.__add__ or x.element.bits != 16)
    inputs = [g.whole(x), *[g.matching(x.shape, S32)] * has_second]
    if has_second and not g.allows(Gap.TWIN_INPUTS):
        inputs[1] += 1
    updates = [g.whole(g.matching(stack, each.element)) for each in inputs]

    def combine_all(*values: Tensor) -> list[Tensor]:
        olds, news = values[: len(inputs)], values[len(inputs) :]
        return [f(*pair) for f, *pair in zip([combine, Tensor.__xor__], olds, news, strict=False)]

    regions = [g.region(combine_all, [each.element for each in inputs] * 2)]
    return g.builder.emit(hlo.ScatterOp, *inputs, indices, *updates, regions=regions, **settings)


@move(1)
def bitcast(g: Generator, x: Tensor) -> Made:
    shape = reshape(g, x).shape
    layouts = (g.rng.sample(range(len(each)), len(each)) for each in (x.shape, shape))
    settings = dict(zip(("operand_layout", "result_layout"), layouts, strict=True))
    return g.builder.emit(hlo.BitcastOp, x, types=[tensor(shape, x.element)], **settings)


@move(1)
def pass_on(g: Generator, x: Tensor) -> Made:
    """Through an op that changes nothing."""
    if g.chance(0.3):
        return g.builder.emit(g.rng.choice([hlo.CopyOp, hlo.OptBarrierOp]), x)
    (pair,) = g.builder.emit(hlo.TupleOp, g.pick(), *g.builder.emit(hlo.TupleOp, x))
    (inner,) = g.builder.emit(hlo.GetTupleElementOp, pair, index=1)
    return g.builder.emit(hlo.GetTupleElementOp, inner, index=0)
