"""The rules of the ops that combine or order elements, which must leave the padding out."""

import itertools
import math
from collections.abc import Sequence

from xdsl.ir import Region

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor, inlined
from xhlo.dialects.hlo.monoids import monoids_of
from xhlo.dialects.ir.graph import yielded
from xhlo.dialects.types.arrays import Dims, element_of, shape_of, tensor
from xhlo.dialects.types.elements import BY_NAME, F32, PRED, S32, S64, Kind, signed
from xhlo.passes.bounded.padded import (
    Padded,
    Size,
    again,
    flags,
    inlined_if,
    least,
    paired,
    rule,
    spaced,
    together,
    tolerates_padding,
)

_WITHOUT_ZERO = BY_NAME["f8e8m0fnu"]


def identities(combiner: Region, builder: Builder) -> list[Tensor]:
    """For each result of a combiner the value that changes nothing, if all have one."""
    elements = list(map(element_of, yielded(combiner)))
    monoids = [] if _WITHOUT_ZERO in elements else monoids_of(combiner)
    return list(map(builder.identity, monoids, elements))


def _fold(op: hlo.FoldOp, operands: Sequence[Padded], along: Dims) -> list[Tensor]:
    """The padding becomes the identity. If there is none, a flag tells which values count."""
    count, builder = len(op.results), operands[0].data.builder
    inputs, inits = operands[:count], [x.data for x in operands[count:]]
    if inputs[0].sizes.keys().isdisjoint(along):
        return again(op, *(x.data for x in inputs), *inits)
    if neutral := identities(op.combiner, builder):
        return again(op, *map(Padded.filled, inputs, neutral, itertools.repeat(along)), *inits)

    def combine(has_old: Tensor, *values: Tensor) -> list[Tensor]:
        old, has_new, new = values[:count], values[count], values[count + 1 :]
        either = [x.where(has_old, y) for x, y in zip(old, new, strict=True)]
        return [
            has_old | has_new,
            *inlined_if(has_old & has_new, op.combiner, [*old, *new], either),
        ]

    regions = [builder.region(combine, [tensor((), PRED), *hlo.scalars_of(op.results)] * 2)]
    data, true = [flags(inputs[0], along), *(x.data for x in inputs)], builder.constant(True, PRED)
    return again(op, *data, true, *inits, types=(), regions=regions)[1:]


@rule(hlo.ReduceOp)
def reduce(op: hlo.ReduceOp, *operands: Padded) -> list[Padded]:
    inputs = together(*operands[: len(op.results)])
    outputs = _fold(op, [*inputs, *operands[len(inputs) :]], op.dimensions)
    return [Padded.of(y, inputs[0].at(op.kept)) for y in outputs]


@rule(hlo.ReduceWindowOp)
def reduce_window(op: hlo.ReduceWindowOp, *operands: Padded) -> list[Padded]:
    inputs = together(*operands[: len(op.results)])
    outputs = _fold(op, [*inputs, *operands[len(inputs) :]], op.sliding)
    counts = _windows(op, inputs[0].at(range(inputs[0].rank)), op.window)
    return [Padded.of(y, counts) for y in outputs]


def _windows(op: hlo.WindowedOp, sizes: Sequence[Size], window: Sequence[int]) -> list[Size]:
    """`count_windows` at run time."""

    def count(k: int, size: Tensor) -> Tensor:
        span = hlo.padded_size(window[k], 0, 0, op.window_dilations[k])
        if op.strides[k] == op.base_dilations[k] == 1 <= span == op.low[k] + op.high[k] + 1:
            return size
        length = spaced(size, op.low[k], op.high[k], op.base_dilations[k])
        return ((length - span) / op.strides[k] + 1).where(length >= max(span, 1), 0).convert(S32)

    return [None if size is None else count(k, size) for k, size in enumerate(sizes)]


@rule(hlo.SelectAndScatterOp)
def select_and_scatter(
    op: hlo.SelectAndScatterOp, x: Padded, source: Padded, init: Padded
) -> Padded:
    """`select` sees only values, and none is sure to lose. So this loops over a window's taps."""
    builder, dims, total = x.data.builder, range(x.rank), math.prod(x.bounds)
    start = init.data.broadcast(x.bounds)
    if 0 in (total, *source.bounds):
        return Padded(start, x.sizes)
    counts = map(least, source.at(dims), _windows(op, x.at(dims), op.window))
    nowhere = builder.constant(-1, S64, source.bounds)
    places = Padded(builder.iota(total, S64).reshape(x.bounds), x.sizes).filled(-1)
    arrays = places.pad(op.low, op.high, -1), x.data.pad(op.low, op.high)
    spans = list(map(hlo.padded_size, source.bounds, [0] * x.rank, [0] * x.rank, op.strides))

    def stays(chosen: Tensor, best: Tensor, place: Tensor, value: Tensor) -> list[Tensor]:
        return inlined_if((chosen >= 0) & (place >= 0), op.select, [best, value], [place < 0])

    def step(tap: Tensor, *state: Tensor) -> list[Tensor]:
        steps = [math.prod(op.window[d + 1 :]) for d in dims]
        corner = [(tap / steps[d]).apply(hlo.RemainderOp, op.window[d]) for d in dims]
        every = [slice(None, None, stride) for stride in op.strides]
        new = [each.dynamic_slice(corner, spans)[*every] for each in arrays]
        region = builder.region(stays, hlo.scalars_of([each.value for each in (*state, *new)]))
        (is_kept,) = builder.emit(hlo.MapOp, *state, *new, regions=[region])
        return [a.where(is_kept, b) for a, b in zip(state, new, strict=True)]

    best = builder.constant(0, x.data.element, source.bounds)
    chosen, _ = builder.for_loop(math.prod(op.window), step, nowhere, best)
    (y,) = builder.emit(
        hlo.ScatterOp,
        *(start.reshape(total), Padded.of(chosen, counts).filled(-1), source.data),
        regions=[op.combiner.clone()],
        inserted_window_dims=[0],
        scatter_dims_to_operand_dims=[0],
        index_vector_dim=x.rank,
    )
    return Padded(y.reshape(x.bounds), x.sizes)


def _product(op: hlo.ProductOp, lhs: Padded, left: Dims, rhs: Padded, right: Dims) -> Tensor:
    """Both sides get zeros where they are summed over, since garbage times zero may be NaN."""
    element, sides = element_of(op.result), ((lhs, left), (rhs, right))
    if _WITHOUT_ZERO not in (element, lhs.data.element, rhs.data.element):
        return again(op, *(x.filled(0, dims) for x, dims in sides))[0]
    wide = F32 if element is _WITHOUT_ZERO else element
    factors = [
        Padded(x.data.convert(element).convert(wide), x.sizes).filled(0, k) for x, k in sides
    ]
    return again(op, *factors, types=[tensor(shape_of(op.result), wide)])[0].convert(element)


@rule(hlo.DotOp)
def dot(op: hlo.DotOp, lhs: Padded, rhs: Padded) -> Padded:
    left, right = op.lhs_contracting_dims, op.rhs_contracting_dims
    lhs, rhs = paired(lhs, op.lhs_batch_dims + left, rhs, op.rhs_batch_dims + right)
    sizes = lhs.at(op.lhs_batch_dims + op.lhs_free_dims) + rhs.at(op.rhs_free_dims)
    return Padded.of(_product(op, lhs, left, rhs, right), sizes)


@rule(hlo.ConvolutionOp)
def convolution(op: hlo.ConvolutionOp, lhs: Padded, rhs: Padded) -> Padded:
    (batch, feature, *space), (output, input, *window) = op.lhs_dims, op.rhs_dims
    by_batch, by_feature = op.batch_group_count > 1, op.feature_group_count > 1
    lhs = lhs.full([batch] * by_batch + [feature] * by_feature)
    rhs = rhs.full(window + [output] * (by_batch or by_feature) + [input] * by_feature)
    lhs, rhs = paired(lhs, (feature,), rhs, (input,))
    y = _product(op, lhs, (feature, *space), rhs, (input,))
    counts = _windows(op, lhs.at(space), [rhs.bounds[d] for d in window])
    sizes = [*lhs.at([batch]), *rhs.at([output]), *counts]
    return Padded(y).resized(zip(op.result_dims, sizes, strict=True))


@rule(hlo.SortOp)
def sort(op: hlo.SortOp, *operands: Padded) -> list[Padded]:
    """The first key is whether an element is padding."""
    inputs = together(*operands)
    data, sizes = [x.data for x in inputs], inputs[0].sizes
    if op.dimension not in sizes:
        return [Padded(y, sizes) for y in again(op, *data)]

    def precedes(a: Tensor, b: Tensor, *pairs: Tensor) -> Tensor:
        if not tolerates_padding(op.comparator):
            return inlined_if(a & b, op.comparator, pairs, [a > b])[0]
        # As a key with a tie-break, which the fast sorts can read.
        return (a > b) | (a.equals(b) & inlined(op.comparator, *pairs)[0])

    scalars = [tensor((), PRED)] * 2 + list(op.comparator.block.arg_types)
    regions = [data[0].builder.region(precedes, scalars)]
    _, *outputs = again(op, flags(inputs[0], [op.dimension]), *data, types=(), regions=regions)
    return [Padded(y, sizes) for y in outputs]


@rule(hlo.TopKOp)
def top_k(op: hlo.TopKOp, x: Padded) -> list[Padded]:
    """The padding becomes the last value in total order. It loses ties, as it lies at the end."""
    d, element, builder = x.rank - 1, x.data.element, x.data.builder
    if d not in x.sizes:
        return [Padded(y, x.sizes) for y in again(op, x.data)]
    sizes = {**x.sizes, d: x.sizes[d].minimum(op.k)}
    if element.kind is not Kind.FLOAT:
        last = builder.constant(element.limits[not op.largest], element)
    else:
        if element.bits < 16 and element.name not in ("f8e3m4", "f8e4m3", "f8e5m2"):
            x = Padded(x.data.convert(F32), x.sizes)  # Its NaN, if any, is not at both ends.
        bits = signed(x.data.element.bits)
        last = builder.constant(-1 if op.largest else bits.limits[1], bits)
        last = last.bitcast_convert(x.data.element)
    values, places = again(op, x.filled(last, [d]), types=())
    return [Padded(values.convert(element), sizes), Padded(places, sizes)]
