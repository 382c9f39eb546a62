"""Ops that make or move elements, and compute nothing."""

import math
from collections.abc import Sequence

import numpy as np

from xhlo.dialects import hlo
from xhlo.dialects.types.arrays import Dims, element_of, shape_of
from xhlo.reference.conversion import convert, reinterpret
from xhlo.reference.meaning import Array, meaning


@meaning(hlo.ConstantOp)
def constant(op: hlo.ConstantOp) -> Array:
    return op.array


@meaning(hlo.ElidedConstantOp)
def elided_constant(op: hlo.ElidedConstantOp) -> Array:
    raise op.refusal()


def spread(x: Array, dimensions: Dims, shape: Dims) -> Array:
    """Broadcasts `x`, whose dimensions become `dimensions` of `shape`."""
    new = [d for d in range(len(shape)) if d not in dimensions]
    return np.broadcast_to(np.expand_dims(x.transpose(np.argsort(dimensions)), new), shape)


@meaning(hlo.IotaOp)
def iota(op: hlo.IotaOp) -> Array:
    shape = shape_of(op.result)
    line = convert(np.arange(shape[op.iota_dimension]), element_of(op.result))
    return spread(line, (op.iota_dimension,), shape)


@meaning(hlo.CopyOp)
def copy(op: hlo.CopyOp, x: Array) -> Array:
    return x


@meaning(hlo.BroadcastOp)
def broadcast(op: hlo.BroadcastOp, x: Array) -> Array:
    return spread(x, op.dimensions, shape_of(op.result))


@meaning(hlo.ReshapeOp)
def reshape(op: hlo.ReshapeOp, x: Array) -> Array:
    return x.reshape(shape_of(op.result))


@meaning(hlo.TransposeOp)
def transpose(op: hlo.TransposeOp, x: Array) -> Array:
    return x.transpose(op.dimensions)


@meaning(hlo.ReverseOp)
def reverse(op: hlo.ReverseOp, x: Array) -> Array:
    return np.flip(x, op.dimensions)


@meaning(hlo.SliceOp)
def slice_op(op: hlo.SliceOp, x: Array) -> Array:
    return x[tuple(map(slice, op.starts, op.limits, op.strides))]


@meaning(hlo.ConcatenateOp)
def concatenate(op: hlo.ConcatenateOp, *pieces: Array) -> Array:
    return np.concatenate(pieces, op.dimension)


def padded(x: Array, fill: Array, low: Dims, high: Dims, spacing: Sequence[int]) -> Array:
    """`x` with its elements `spacing` apart, and with edges, which remove elements if negative."""
    shape: list[int] = []
    targets: list[slice] = []
    sources: list[slice] = []
    for n, before, after, step in zip(x.shape, low, high, spacing, strict=True):
        size = max(before + max((n - 1) * step + 1, 0) + after, 0)
        first = max(-(before // step), 0)
        count = len(range(before + first * step, min(size, before + n * step), step))
        shape.append(size)
        sources.append(slice(first, first + count))
        targets.append(slice(before + first * step, before + (first + count) * step, step))
    result = np.full(shape, fill)
    result[tuple(targets)] = x[tuple(sources)]
    return result


@meaning(hlo.PadOp)
def pad(op: hlo.PadOp, x: Array, fill: Array) -> Array:
    return padded(x, fill, op.low, op.high, [gap + 1 for gap in op.interior])


def _clamped_box(x: Array, starts: Sequence[Array], sizes: Dims) -> tuple[slice, ...]:
    spans = zip(starts, sizes, x.shape, strict=True)
    corner = [min(max(int(start), 0), limit - size) for start, size, limit in spans]
    return tuple(slice(start, start + size) for start, size in zip(corner, sizes, strict=True))


@meaning(hlo.DynamicSliceOp)
def dynamic_slice(op: hlo.DynamicSliceOp, x: Array, *starts: Array) -> Array:
    return x[_clamped_box(x, starts, op.sizes)]


@meaning(hlo.DynamicUpdateSliceOp)
def dynamic_update_slice(op: hlo.HloOp, x: Array, update: Array, *starts: Array) -> Array:
    result = x.copy()
    result[_clamped_box(x, starts, update.shape)] = update
    return result


@meaning(hlo.BitcastConvertOp)
def bitcast_convert(op: hlo.BitcastConvertOp, x: Array) -> Array:
    element = element_of(op.result)
    is_elementwise = element.bits == element_of(op.operand).bits
    return reinterpret(x, element).reshape(x.shape if is_elementwise else shape_of(op.result))


def to_memory(x: Array, layout: Dims) -> Array:
    """The array that, in row-major order, has the memory of `x` under `layout`."""
    return x.transpose(layout[::-1])


def from_memory(memory: Array, shape: Dims, layout: Dims) -> Array:
    major_first = layout[::-1]
    return memory.reshape([shape[d] for d in major_first]).transpose(np.argsort(major_first))


@meaning(hlo.BitcastOp)
def bitcast(op: hlo.BitcastOp, x: Array) -> Array:
    memory = reinterpret(to_memory(x, op.operand_layout), element_of(op.result))
    return from_memory(memory, shape_of(op.result), op.result_layout)


@meaning(hlo.PackOp)
def pack(op: hlo.PackOp, x: Array) -> Array:
    batch, panels, rows, width = shape_of(op.result)
    columns = math.prod(x.shape[d] for d in op.columns)
    matrices = x.transpose(op.batch + op.rows + op.columns).reshape(batch, rows, columns)
    padded = matrices.take(np.arange(panels * width), -1, mode="wrap")
    return padded.reshape(batch, rows, panels, width).swapaxes(1, 2)


@meaning(hlo.UnpackOp)
def unpack(op: hlo.UnpackOp, x: Array) -> Array:
    (batch, panels, rows, width), order = x.shape, op.batch + op.rows + op.columns
    shape = shape_of(op.result)
    matrices = x.swapaxes(1, 2).reshape(batch, rows, panels * width)
    matrices = matrices[..., : math.prod(shape[d] for d in op.columns)]
    return matrices.reshape([shape[d] for d in order]).transpose(np.argsort(order))
