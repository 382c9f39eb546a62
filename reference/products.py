"""Dot and convolution. Both sum in 64 bits and round once."""

import math

import numpy as np

from xhlo.dialects import hlo
from xhlo.dialects.types.arrays import Dims, element_of, shape_of
from xhlo.dialects.types.elements import C128, F64, PRED, S64, Kind
from xhlo.reference.conversion import convert
from xhlo.reference.meaning import Array, meaning
from xhlo.reference.movement import padded
from xhlo.reference.reductions import taps


def _factor(op: hlo.ProductOp, x: Array) -> Array:
    element = element_of(op.result)
    widest = {Kind.BOOL: PRED, Kind.FLOAT: F64, Kind.COMPLEX: C128}.get(element.kind, S64)
    return convert(convert(x, element), widest)


def _matrices(x: Array, batch: Dims, contracting: Dims) -> Array:
    """`x` with three dimensions: the batch, the free ones and the contracting ones."""
    free = tuple(d for d in range(x.ndim) if d not in batch + contracting)
    shape = [math.prod(x.shape[d] for d in group) for group in (batch, free, contracting)]
    return x.transpose(batch + free + contracting).reshape(shape)


@meaning(hlo.DotOp)
def dot(op: hlo.DotOp, lhs: Array, rhs: Array) -> Array:
    lhs = _matrices(_factor(op, lhs), op.lhs_batch_dims, op.lhs_contracting_dims)
    rhs = _matrices(_factor(op, rhs), op.rhs_batch_dims, op.rhs_contracting_dims)
    return convert(lhs @ rhs.mT, element_of(op.result)).reshape(shape_of(op.result))


@meaning(hlo.ConvolutionOp)
def convolution(op: hlo.ConvolutionOp, lhs: Array, rhs: Array) -> Array:
    element, shape = element_of(op.result), shape_of(op.result)
    if 0 in shape:
        return np.zeros(shape, element.dtype)
    batch, outputs, *counts = (shape[d] for d in op.result_dims)
    groups = op.feature_group_count * op.batch_group_count

    # The image becomes [group, batch, *space, feature]; the kernel [*window, group, in, out].
    image = _factor(op, lhs).transpose(op.lhs_dims)
    if op.batch_group_count > 1:
        image = np.stack(np.split(image, groups, axis=0))
    else:
        image = np.stack(np.split(image, groups, axis=1))
    low, high, spacing = (0, 0, *op.low, 0), (0, 0, *op.high, 0), (1, 1, *op.base_dilations, 1)
    image = padded(np.moveaxis(image, 2, -1), np.zeros((), image.dtype), low, high, spacing)
    kernel = np.stack(np.split(_factor(op, rhs).transpose(op.rhs_dims), groups))
    kernel = np.flip(np.moveaxis(kernel, (0, 2, 1), (-3, -2, -1)), op.reversed).copy()

    rows = batch * math.prod(counts)
    total = np.zeros((groups, rows, outputs // groups), image.dtype)
    for offset in np.ndindex(kernel.shape[:-3]):
        under = image[:, :, *taps(offset, tuple(counts), op.strides, op.window_dilations)]
        total += under.reshape(groups, rows, image.shape[-1]) @ kernel[offset]
    result = np.moveaxis(total.swapaxes(0, 1).reshape(batch, *counts, outputs), -1, 1)
    return convert(result.transpose(np.argsort(op.result_dims)), element)
