"""Winograd's convolution: fewer multiplications, for another rounding. Only `fast_math` has it.

Along one dimension, m outputs of a window of 3 take 3m products. Seen as polynomials, the window
and the m + 2 inputs can be evaluated at m + 2 points, multiplied there, and interpolated, which
takes m + 2. With m = 4 in two dimensions that is 36 products in place of 144, and the sum over the
input features makes each of the 36 a matrix product.
"""

import math
from collections.abc import Sequence
from functools import partial, reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.hlo.program import is_host_op
from xhlo.dialects.types.arrays import Dims, count_of, element_of, shape_of
from xhlo.dialects.types.counts import ceil_div
from xhlo.dialects.types.elements import Kind
from xhlo.machine.target import Target
from xhlo.passes.expand.rule import expand, widened

WINDOW = 3

POINTS = 0, 1, -1, 0.5, -2
"""With infinity, enough for tiles of 4. Their powers are exact, and as near to 1 as can be."""

CACHED_COST, UNCACHED_COST, WEIGHT_COST = 3.5, 7, 4.5
"""To make, store and load an element of a transform, in multiply-adds of whole vectors on Zen 2."""

CACHED = 16
"""In sizes of the L2 cache, the transforms that the last level of cache is likely to hold."""

MARGIN = 0.9
"""Of the plain convolution's time. A smaller gain is within the error of the estimate."""


class WinogradPass(ModulePass):
    """Under `fast_math`, gives the CPU's convolutions with windows of 3 fewer multiplications.

        convolution(x : [1, 56, 56, 64], w : [3, 3, 64, 64])
            =>  interpolate(dot(evaluate(x) : [6, 6, 196, 64], evaluate(w) : [6, 6, 64, 64]))

    A convolution stays if its transforms would cost what they save, or if it asks for a precision.
    """

    name = "hlo-winograd"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if (target := Target.of(op)).fast_math and not target.is_gpu:
            expand(op, hlo.ConvolutionOp, partial(_rule, target))


def _rule(target: Target, op: hlo.ConvolutionOp, x: Tensor, w: Tensor) -> Tensor | None:
    if _suits(op) and (tile := _best_tile(op, target)):
        element = element_of(op.result)
        x, w = (widened(each.convert(element)) for each in (x, w))
        return _convolved(op, x, w, tile).convert(element)
    return None


def _suits(op: hlo.ConvolutionOp) -> bool:
    steps = *op.strides, *op.base_dilations, *op.window_dilations
    return (
        is_host_op(op)
        and op.reduction_shape[:-1] in ((WINDOW,), (WINDOW, WINDOW))
        and {*steps, op.feature_group_count, op.batch_group_count} == {1}
        and element_of(op.result).kind is Kind.FLOAT
        and count_of(op.result) * count_of(op.lhs) > 0
        and not (op.algorithm or {*op.precision} - {"default"})
    )


def _best_tile(op: hlo.ConvolutionOp, target: Target) -> Dims | None:
    """The outputs of a tile along each dimension, or None if the plain convolution is as quick.

    The transform of the weights counts in full, so that `bind` changes no result.
    """
    batch, outputs, *space = (shape_of(op.result)[d] for d in op.result_dims)
    inputs, size = op.reduction_shape[-1], max(element_of(op.result).size, 4)
    lanes = target.vector_bits // (8 * size)

    def cost(tile: Dims) -> float:
        tiles = batch * math.prod(map(ceil_div, space, tile))
        points = math.prod(m + WINDOW - 1 for m in tile)
        transformed = points * tiles * (inputs + outputs)
        price = CACHED_COST if size * transformed <= CACHED * target.l2_bytes else UNCACHED_COST
        weights = points * inputs * outputs
        return weights * tiles + lanes * (price * transformed + WEIGHT_COST * weights)

    best = min(product((2, 3, 4), repeat=len(space)), key=cost)
    plain = count_of(op.result) * math.prod(op.reduction_shape)
    return best if cost(best) < MARGIN * plain else None


class Transforms(NamedTuple):
    """Along one dimension, a tile's outputs are `outputs @ ((window @ w) * (inputs @ x))`."""

    inputs: NDArray[Any]
    window: NDArray[Any]
    outputs: NDArray[Any]

    @staticmethod
    def of(tile: int) -> "Transforms":
        """Toom and Cook's product of polynomials, transposed."""

        def values(terms: int) -> NDArray[Any]:
            """Evaluates a polynomial at the points. Its value at infinity is its last term."""
            finite = np.vander(np.array(POINTS[: tile + 1], float), terms, increasing=True)
            return np.vstack([finite, np.eye(terms)[-1]])

        return Transforms(
            np.linalg.inv(values(tile + WINDOW - 1)).T, values(WINDOW), values(tile).T
        )


def _convolved(op: hlo.ConvolutionOp, x: Tensor, w: Tensor, tile: Dims) -> Tensor:
    """The features come last throughout, so that vectors run along them."""
    batch, outputs, *space = (shape_of(op.result)[d] for d in op.result_dims)
    counts = tuple(map(ceil_div, space, tile))
    covered = [n * m for n, m in zip(counts, tile, strict=True)]
    high = np.add(op.high, covered) - space

    x = x.transpose(_features_last(op.lhs_dims)).pad([*op.low, 0], [*high.tolist(), 0])
    w = w.transpose(*op.rhs_dims[2:], op.rhs_dims[1], op.rhs_dims[0])
    w = w.reverse(op.reversed) if op.reversed else w
    products = _evaluate_inputs(x, tile, counts) @ _evaluate_weights(w, tile)
    y = _interpolate(products.reshape(*products.shape[:-2], batch, *counts, outputs), tile)
    y = y.reshape(batch, *covered, outputs)[(slice(None), *map(slice, space))]

    order = _features_last(op.result_dims)
    if order[-1] != max(order):
        # Fused with this transpose, the interpolation would store each lane by itself.
        (y,) = y.builder.emit(hlo.OptBarrierOp, y)
    return y.transpose(np.argsort(order).tolist())


def _features_last(dimensions: Dims) -> Dims:
    batch, feature, *space = dimensions
    return batch, *space, feature


def _evaluate_inputs(x: Tensor, tile: Dims, counts: Dims) -> Tensor:
    """From [batch, *space, feature] to [*point, tile, feature]. Neighbouring tiles overlap."""
    rank, tiles = len(tile), x.shape[0] * math.prod(counts)
    for d, (m, n) in enumerate(zip(tile, counts, strict=True)):
        before = (slice(None),) * (2 * d + 1)
        taps = [x[(*before, slice(k, k + n * m - m + 1, m))] for k in range(m + WINDOW - 1)]
        x = _combined(Transforms.of(m).inputs, taps, 2 * d + 2)
    x = x.transpose(*range(2, 2 * rank + 1, 2), 0, *range(1, 2 * rank + 2, 2))
    return x.reshape(*x.shape[:rank], tiles, x.shape[-1])


def _evaluate_weights(w: Tensor, tile: Dims) -> Tensor:
    """From [*window, input, output] to [*point, input, output]. `bind` keeps what a dot gives."""
    axes = {"lhs_contracting_dims": [1], "rhs_contracting_dims": [len(tile) - 1]}
    for m in reversed(tile):
        (w,) = w.builder.emit(hlo.DotOp, w.like(Transforms.of(m).window), w, **axes)
    return w


def _interpolate(y: Tensor, tile: Dims) -> Tensor:
    """From [*point, batch, *tile, feature]. Each tile's outputs get an axis after the tiles'."""
    for d, m in enumerate(tile):
        values = [y[k] for k in range(y.shape[0])]
        y = _combined(Transforms.of(m).outputs, values, len(tile) + d + 1)
    return y


def _combined(matrix: NDArray[Any], terms: Sequence[Tensor], axis: int) -> Tensor:
    """The sum of the terms for each row of weights in `matrix`. The sums lie along a new `axis`."""
    shape = (*terms[0].shape[:axis], len(matrix), *terms[0].shape[axis:])
    others = [d for d in range(len(shape)) if d != axis]
    products = (
        x.broadcast(shape, others) * x.like(weights).broadcast(shape, [axis])
        for x, weights in zip(terms, matrix.T, strict=True)
    )
    return reduce(Tensor.__add__, products)
