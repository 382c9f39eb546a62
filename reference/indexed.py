"""Gather, scatter, and sums of segments."""

import itertools
from collections.abc import Sequence

import numpy as np
from xdsl.ir import Operation

from xhlo.dialects import hlo
from xhlo.dialects.types.arrays import Dims, element_of
from xhlo.dialects.types.elements import BY_DTYPE, Kind
from xhlo.reference.conversion import convert, native, wide
from xhlo.reference.meaning import Array, Computation, meaning

_FAR = 1 << 62
"""An index beyond every array, to which an offset can still be added."""

_SUMS: dict[type[Operation], np.ufunc] = {hlo.AddOp: np.add, hlo.SubtractOp: np.subtract}


def _corners(
    indices: Array, vector_dim: int, rank: int, indexed: Dims, batching: dict[int, int]
) -> Array:
    """Where each slice starts: for each of the operand's dimensions, an array over the batch.

    `batching` maps dimensions of the operand to those of the indices.
    """
    vectors = indices[None] if vector_dim == indices.ndim else np.moveaxis(indices, vector_dim, 0)
    if vectors.itemsize == 8:
        vectors = np.minimum(vectors, _FAR)
    corners = np.zeros((rank, *vectors.shape[1:]), np.int64)
    corners[list(indexed)] = native(vectors)
    batch = np.indices(vectors.shape[1:], sparse=True)
    for d, source in batching.items():
        corners[d] = batch[source - (source > vector_dim)]
    return corners


def _coordinates(corners: Array, sizes: Sequence[int]) -> list[Array]:
    """For each of the operand's dimensions, an array over the batch and then the slice."""
    offsets = np.indices(sizes, sparse=True)
    return [corners[d, ..., *[None] * len(sizes)] + offsets[d] for d in range(len(sizes))]


@meaning(hlo.GatherOp)
def gather(op: hlo.GatherOp, x: Array, indices: Array) -> Array:
    batching = dict(zip(op.operand_batching_dims, op.start_indices_batching_dims, strict=True))
    corners = _corners(indices, op.index_vector_dim, x.ndim, op.start_index_map, batching)
    dropped = {*op.collapsed_slice_dims, *batching}
    sizes = [1 if d in dropped else size for d, size in enumerate(op.slice_sizes)]
    for d, size in enumerate(sizes):
        corners[d] = np.clip(corners[d], 0, x.shape[d] - size)
    batch, window = corners.shape[1:], [n for d, n in enumerate(sizes) if d not in dropped]
    slices = x[tuple(_coordinates(corners, sizes))] if x.size else np.zeros((), x.dtype)
    slices = np.broadcast_to(slices, (*batch, *sizes)).reshape((*batch, *window))
    return np.moveaxis(slices, range(len(batch), slices.ndim), op.offset_dims)


@meaning(hlo.ScatterOp)
def scatter(op: hlo.ScatterOp, combiner: Computation, *operands: Array) -> list[Array]:
    count = len(op.results)
    inputs, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    shape, window_dims = inputs[0].shape, op.update_window_dims
    batching = dict(zip(op.input_batching_dims, op.scatter_indices_batching_dims, strict=True))
    indexed = op.scatter_dims_to_operand_dims
    corners = _corners(indices, op.index_vector_dim, len(shape), indexed, batching)
    window = (updates[0].shape[d] for d in window_dims)
    dropped = {*op.inserted_window_dims, *batching}
    sizes = [1 if d in dropped else next(window) for d in range(len(shape))]

    places = np.zeros((*corners.shape[1:], *sizes), np.int64)
    for coordinate, size in zip(_coordinates(corners, sizes), shape, strict=True):
        places = places * size + coordinate
    fits = np.ones(corners.shape[1:], bool)
    for corner, taken, size in zip(corners, sizes, shape, strict=True):
        fits &= (corner >= 0) & (corner + taken <= size)
    updates = [np.moveaxis(u, window_dims, range(-len(window_dims), 0)) for u in updates]
    updates = [update.reshape(places.shape)[fits].ravel() for update in updates]
    return combine_in_order(combiner, inputs, places[fits].ravel(), updates)


def combine_in_order(
    combiner: Computation, inputs: Sequence[Array], places: Array, updates: Sequence[Array]
) -> list[Array]:
    """Combines each update, in turn, into the element at its row-major place.

    A sum of narrow floats is made in f32, and rounded once.
    """
    results: list[Array] = [x.flatten() for x in inputs]
    sums = {k: _SUMS[op] for k, op in enumerate(combiner.operators) if op in _SUMS}
    for turn in _turns(places) if len(sums) < len(inputs) else ():
        at = places[turn]
        combined = combiner.apply([*(x[at] for x in results), *(u[turn] for u in updates)])
        for result, values in zip(results, combined, strict=True):
            result[at] = values
    for k, ufunc in sums.items():
        totals = native(inputs[k].flatten())
        ufunc.at(totals, places, native(updates[k]))
        results[k] = convert(totals, BY_DTYPE[inputs[k].dtype])
    return [result.reshape(inputs[0].shape) for result in results]


def _turns(places: Array) -> list[Array]:
    """Which updates are the first to reach their place, which the second, and so on."""
    by_place = np.argsort(places, kind="stable")
    earlier = np.arange(len(places)) - np.searchsorted(places[by_place], places[by_place])
    by_turn = by_place[np.argsort(earlier)]
    bounds = [0, *np.cumsum(np.bincount(earlier))]
    return [by_turn[start:end] for start, end in itertools.pairwise(bounds)]


@meaning(hlo.SegmentSumOp)
def segment_sum(op: hlo.SegmentSumOp, terms: Array, starts: Array) -> Array:
    edges = np.clip(starts.astype(np.int64), 0, len(terms))
    exact = wide(terms) if element_of(op.terms).kind in Kind.INEXACT else native(terms)
    sums = np.zeros((len(starts) - 1, *terms.shape[1:]), exact.dtype)
    for k, (start, stop) in enumerate(itertools.pairwise(edges)):
        sums[k] = exact[start:stop].sum(0, exact.dtype)
    return convert(sums, element_of(op.result))
