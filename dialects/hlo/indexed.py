"""Gather, scatter and sums of segments: ops that take their indices from data."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    SameVariadicOperandSize,
    operand_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import Pure

from xhlo.dialects.hlo.base import (
    HloOp,
    IndexedOp,
    Lookup,
    Read,
    assemble,
    other_dimensions,
    require_dimensions,
    require_lengths,
    require_same_element,
    require_same_shape,
    require_signature,
    scalars_of,
)
from xhlo.dialects.hlo.movement import MovementOp
from xhlo.dialects.index import ZERO, Expr, Guard, Index, inside
from xhlo.dialects.ir.op import operation, require, setting
from xhlo.dialects.types.arrays import Dims, describe, element_of, rank_of, shape_of, tensor
from xhlo.dialects.types.elements import Kind


class Slices(NamedTuple):
    """How a tensor of indices picks slices of an operand: what gather and scatter share.

    The slices are stacked in one tensor, gather's result or scatter's updates. Its `window_dims`
    run within a slice, and its other dimensions over the `batch` of index vectors.
    """

    operand: SSAValue
    indices: SSAValue
    window_dims: Dims
    collapsed_dims: Dims
    operand_batching_dims: Dims
    indices_batching_dims: Dims
    indexed_dims: Dims
    vector_dim: int

    @property
    def batch_dims(self) -> Dims:
        """The dimensions of the indices, but for the one along each index vector."""
        return other_dimensions(rank_of(self.indices), (self.vector_dim,))

    @property
    def spanned_dims(self) -> Dims:
        """The dimensions of the operand that `window_dims` run along."""
        return other_dimensions(
            rank_of(self.operand), self.collapsed_dims, self.operand_batching_dims
        )

    @property
    def stacking_dims(self) -> Dims:
        """The dimensions of the stack that `batch_dims` run along."""
        return other_dimensions(len(self.batch_dims) + len(self.window_dims), self.window_dims)

    def stacked_shape(self, window: Sequence[int], is_gather: bool) -> list[int]:
        def named(of_gather: int, of_scatter: int) -> str:
            return f"gather_c{of_gather}" if is_gather else f"scatter_c{of_scatter}"

        operand, indices = shape_of(self.operand), shape_of(self.indices)
        is_integer = element_of(self.indices).kind in Kind.INTEGER
        require(is_integer, f"the indices are {describe(self.indices)}, not integers")
        require(
            0 <= self.vector_dim <= len(indices), "index_vector_dim is out of range", named(2, 22)
        )
        batching, partners = self.operand_batching_dims, self.indices_batching_dims
        indexed, dropped = self.indexed_dims + batching, self.collapsed_dims + batching
        for name, dims, rank, in_range, unique in (
            ("batching dims", batching, len(operand), (11, 13), (6, 9)),
            ("indexed and batching dims", indexed, len(operand), (19, 21), (18, 20)),
            ("dropped and batching dims", dropped, len(operand), (8, 11), (6, 9)),
            ("batching dims of the indices", partners, len(indices), (14, 15), (13, 14)),
        ):
            require_dimensions(name, dims, rank, named(*in_range), named(*unique))
        require(
            self.vector_dim not in partners, "index_vector_dim is a batching dim", named(15, 16)
        )
        require(
            [operand[d] for d in batching] == [indices[d] for d in partners],
            "the batching dimensions of the operand and of the indices do not match",
            named(17, 18) if len(batching) == len(partners) else named(16, 17),
        )
        dims, rank = self.window_dims, len(self.batch_dims) + len(window)
        require_lengths(len(self.spanned_dims), named(1, 2), **{"the list of window dims": dims})
        require_dimensions("window dims", dims, rank, named(5, 4), named(4, 7))
        require(sorted(dims) == list(dims), "window dims must be sorted", named(4, 7))
        mapping = {"the map from index vectors to dimensions": self.indexed_dims}
        require_lengths((*indices, 1)[self.vector_dim], named(3, 19), **mapping)
        shape = [indices[d] for d in self.batch_dims]
        for d, size in zip(self.window_dims, window, strict=True):
            shape.insert(d, size)
        return shape

    def corner(self, batch: Index, limits: Sequence[tuple[int, int]], lookup: Lookup) -> list[Expr]:
        """Where the slice for one index vector starts, clamped to `limits` in each dimension."""
        corner = [ZERO] * rank_of(self.operand)
        for k, d in enumerate(self.indexed_dims):
            vector = [Expr(k)] * (self.vector_dim < rank_of(self.indices))
            at = (*batch[: self.vector_dim], *vector, *batch[self.vector_dim :])
            corner[d] = lookup(self.indices, at, *limits[d])
        for d, source in zip(self.operand_batching_dims, self.indices_batching_dims, strict=True):
            corner[d] = batch[self.batch_dims.index(source)]
        return corner

    def batch_of(self, at: Index) -> Index:
        """Which index vector element `at` of the stack belongs to."""
        return tuple(at[d] for d in self.stacking_dims)

    def locate(self, corner: Sequence[Expr], at: Index) -> Index:
        """The operand's index for element `at` of the stack, whose slice starts at `corner`."""
        index = list(corner)
        for d, source in zip(self.spanned_dims, self.window_dims, strict=True):
            index[d] += at[source]
        return tuple(index)


@operation
class GatherOp(MovementOp):
    """Stacks slices of the operand. Each start is clamped so that its slice fits."""

    name = "hlo.gather"
    operand = operand_def(TensorType)
    indices = operand_def(TensorType)
    offset_dims = setting(Dims, ())
    collapsed_slice_dims = setting(Dims, ())
    operand_batching_dims = setting(Dims, ())
    start_indices_batching_dims = setting(Dims, ())
    start_index_map = setting(Dims, ())
    index_vector_dim = setting(int)
    slice_sizes = setting(Dims, ())

    @property
    def slices(self) -> Slices:
        return Slices(
            self.operand,
            self.indices,
            self.offset_dims,
            self.collapsed_slice_dims,
            self.operand_batching_dims,
            self.start_indices_batching_dims,
            self.start_index_map,
            self.index_vector_dim,
        )

    def infer_shape(self, shape: Dims) -> Sequence[int]:
        require_lengths(len(shape), "gather_c20", slice_sizes=self.slice_sizes)
        spanned = self.slices.spanned_dims
        for d, size in enumerate(self.slice_sizes):
            limit = shape[d] if d in spanned else min(shape[d], 1)
            if not 0 <= size <= limit:
                k = 21 if not 0 <= size <= shape[d] else 9 if d in self.collapsed_slice_dims else 12
                message = f"slice size {size} in dimension {d} must be 0 to {limit}"
                require(False, message, f"gather_c{k}")
        return self.slices.stacked_shape([self.slice_sizes[d] for d in spanned], is_gather=True)

    def reads(self, at: Index, step: Index, lookup: Lookup) -> Sequence[Read]:
        sizes = zip(shape_of(self.operand), self.slice_sizes, strict=True)
        limits = [(0, size - max(taken, 1)) for size, taken in sizes]
        slices = self.slices
        corner = slices.corner(slices.batch_of(at), limits, lookup)
        return [Read(self.operand, slices.locate(corner, at))]


@operation
class ScatterOp(IndexedOp):
    """Combines windows of `updates` into `inputs`, in order.

    A window that does not lie wholly inside is dropped whole, as in XLA: JAX's gradients need that.
    """

    name = "hlo.scatter"
    inputs = var_operand_def(TensorType)
    indices = operand_def(TensorType)
    updates = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)
    combiner = region_def("single_block")
    update_window_dims = setting(Dims, ())
    inserted_window_dims = setting(Dims, ())
    input_batching_dims = setting(Dims, ())
    scatter_indices_batching_dims = setting(Dims, ())
    scatter_dims_to_operand_dims = setting(Dims, ())
    index_vector_dim = setting(int)
    unique_indices = setting(bool, False)
    irdl_options = (SameVariadicOperandSize(),)

    @property
    def slices(self) -> Slices:
        return Slices(
            self.inputs[0],
            self.indices,
            self.update_window_dims,
            self.inserted_window_dims,
            self.input_batching_dims,
            self.scatter_indices_batching_dims,
            self.scatter_dims_to_operand_dims,
            self.index_vector_dim,
        )

    def infer(self) -> Sequence[Attribute]:
        require(self.inputs, "scatter needs an operand, indices and updates", "scatter_c5")
        shape = require_same_shape(*self.inputs, constraint="scatter_c1")
        updates = require_same_shape(*self.updates, constraint="scatter_c3")
        for operand, update in zip(self.inputs, self.updates, strict=True):
            require_same_element(operand, update, constraint="scatter_c6")
        require_dimensions(
            "update_window_dims", self.update_window_dims, len(updates), "scatter_c8", "scatter_c7"
        )
        window = [updates[d] for d in self.update_window_dims]
        require(
            self.slices.stacked_shape(window, is_gather=False) == list(updates)
            and all(map(int.__le__, window, [shape[d] for d in self.slices.spanned_dims])),
            f"updates {describe(self.updates[0])} do not fit indices {describe(self.indices)} "
            f"and operand {describe(self.inputs[0])}",
            "scatter_c4",
        )
        scalars = scalars_of(self.inputs)
        require_signature("the combiner", self.combiner, scalars * 2, scalars, "scatter_c23")
        return [operand.type for operand in self.inputs]

    @property
    def window(self) -> Dims:
        """The size of a window along each dimension of the inputs."""
        sizes = dict(zip(self.slices.spanned_dims, self.update_window_dims, strict=True))
        shape = shape_of(self.updates[0])
        return tuple(shape[sizes[d]] if d in sizes else 1 for d in range(rank_of(self.inputs[0])))

    def _corner(
        self, batch: Index, lookup: Lookup, checked: Sequence[int]
    ) -> tuple[list[Expr], tuple[Guard, ...]]:
        """Where one index vector's window starts, and the guards that it fits along `checked`."""
        starts = [n - k + 1 for n, k in zip(shape_of(self.inputs[0]), self.window, strict=True)]
        # A start that is one step too far is as far out as any other.
        corner = self.slices.corner(batch, [(-1, count) for count in starts], lookup)
        return corner, inside([corner[d] for d in checked], [starts[d] for d in checked])

    def target(self, at: Index, lookup: Lookup) -> Read:
        """The element of the first input that element `at` of the updates goes into."""
        batch = self.slices.batch_of(at)
        corner, fits = self._corner(batch, lookup, self.scatter_dims_to_operand_dims)
        return Read(self.inputs[0], self.slices.locate(corner, at), fits)

    @property
    def _reduced_dims(self) -> Dims:
        batching = (self.index_vector_dim, *self.scatter_indices_batching_dims)
        return other_dimensions(rank_of(self.indices), batching)

    @property
    def reduction_shape(self) -> Dims:
        return tuple(shape_of(self.indices)[d] for d in self._reduced_dims)

    @property
    def may_collide(self) -> bool:
        """Whether several updates may reach one element."""
        return not self.unique_indices and math.prod(self.reduction_shape) > 1

    def reads(self, at: Index, step: Index, lookup: Lookup) -> Sequence[Read]:
        """The updates that index vector `step` sends to `at`, then the inputs."""
        slices, known = self.slices, dict(zip(self._reduced_dims, step, strict=True))
        for d, source in zip(slices.indices_batching_dims, self.input_batching_dims, strict=True):
            known[d] = at[source]
        batch = tuple(known[d] for d in slices.batch_dims)
        # A window of one element that covers `at` is sure to fit.
        wide = [d for d in self.scatter_dims_to_operand_dims if self.window[d] != 1]
        corner, fits = self._corner(batch, lookup, wide)
        within = list(map(Expr.__sub__, at, corner))
        window = [within[d] for d in slices.spanned_dims]
        index = assemble((slices.stacking_dims, batch), (slices.window_dims, window))
        guards = fits + inside(within, self.window)
        updates = [Read(update, index, guards) for update in self.updates]
        return [*updates, *(Read(operand, at) for operand in self.inputs)]


@operation
class SegmentSumOp(HloOp):
    """`result[i] = sum(terms[starts[i] : starts[i + 1]])`, as in a product with a CSR matrix.

    The `starts` should ascend, and are clamped to the `terms`.
    """

    name = "hlo.segment_sum"
    terms = operand_def(TensorType)
    starts = operand_def(TensorType)
    result = result_def(TensorType)
    traits = traits_def(Pure())

    def infer(self) -> Sequence[Attribute]:
        terms, starts = shape_of(self.terms), shape_of(self.starts)
        require(terms and terms[0], "there must be terms along a first dimension")
        is_list = len(starts) == 1 and starts[0] and element_of(self.starts).kind is Kind.SIGNED
        require(is_list, "starts must be a vector of one or more signed integers")
        return [tensor((starts[0] - 1, *terms[1:]), element_of(self.terms))]
