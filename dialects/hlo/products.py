"""Sums of products. Operands may differ in type; each is converted to the result's."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute
from xdsl.irdl import operand_def

from xhlo.dialects.hlo.base import (
    ArrayOp,
    Lookup,
    Read,
    assemble,
    no_lookup,
    other_dimensions,
    require_dimensions,
    require_lengths,
)
from xhlo.dialects.hlo.movement import unpad
from xhlo.dialects.hlo.reductions import WindowedOp
from xhlo.dialects.index import Expr, Index
from xhlo.dialects.ir.op import operation, require, setting
from xhlo.dialects.types.arrays import Dims, describe, element_of, rank_of, shape_of, tensor


class ProductOp(ArrayOp):
    """A result element is the sum, over the contracted axes, of the product of its two reads.

    `precision`, for each operand, and `algorithm` are kept for XLA. Our products use all the bits
    of their operands, and the importers have rounded those as the algorithm asks.
    """

    lhs = operand_def(TensorType)
    rhs = operand_def(TensorType)
    precision = setting(tuple[str, ...], ())
    algorithm = setting(str, "")

    def requests(self, is_swapped: bool = False) -> dict[str, Any]:
        """The settings that a product in place of this one keeps."""
        return {
            "precision": self.precision[:: -1 if is_swapped else 1],
            "algorithm": self.algorithm,
        }

    def infer(self) -> Sequence[Attribute]:
        require(
            len(self.precision) in (0, 2) and {*self.precision} <= {"default", "high", "highest"},
            "precision must be default, high or highest for each operand",
        )
        require(f"_{self.algorithm}".isidentifier(), "algorithm must be a name")
        element = element_of(self.results[0] if self.results else self.lhs)
        return [tensor(self.infer_shape(shape_of(self.lhs), shape_of(self.rhs)), element)]

    def infer_shape(self, lhs: Dims, rhs: Dims) -> Sequence[int]:
        raise NotImplementedError


@operation
class DotOp(ProductOp):
    """The result has the batch dimensions, then the free ones of `lhs`, then those of `rhs`."""

    name = "hlo.dot"
    lhs_batch_dims = setting(Dims, ())
    lhs_contracting_dims = setting(Dims, ())
    rhs_batch_dims = setting(Dims, ())
    rhs_contracting_dims = setting(Dims, ())

    @property
    def lhs_free_dims(self) -> Dims:
        return other_dimensions(rank_of(self.lhs), self.lhs_batch_dims, self.lhs_contracting_dims)

    @property
    def rhs_free_dims(self) -> Dims:
        return other_dimensions(rank_of(self.rhs), self.rhs_batch_dims, self.rhs_contracting_dims)

    @property
    def dimension_roles(self) -> list[Dims]:
        """Numbers for the dimensions of `lhs`, `rhs` and the result, as in an einsum."""
        rank = rank_of(self.result)
        at, step = tuple(map(Expr, range(rank))), range(rank, rank + len(self.reduction_shape))
        reads = self.reads(at, tuple(map(Expr, step)), no_lookup)
        return [tuple(i.constant for i in index) for index in (reads[0].at, reads[1].at, at)]

    @property
    def sums_rows(self) -> bool:
        """Whether `lhs` is [batch, k, free], as in the gradient of a weight."""
        order = self.lhs_batch_dims + self.lhs_contracting_dims + self.lhs_free_dims
        return order == tuple(sorted(order)) and bool(
            self.lhs_contracting_dims and self.lhs_free_dims
        )

    @property
    def rows(self) -> int:
        """The rows of `lhs`, if it is [batch, row, k] or the dot sums its rows. Otherwise 0."""
        dims = self.lhs_contracting_dims if self.sums_rows else self.lhs_free_dims
        leading = self.lhs_batch_dims + dims
        is_in_order = leading == tuple(range(len(leading)))
        return math.prod(shape_of(self.lhs)[: len(leading)]) * is_in_order

    def infer_shape(self, lhs: Dims, rhs: Dims) -> Sequence[int]:
        for side, batch, contracting, rank, (unique, *in_range) in (
            ("lhs", self.lhs_batch_dims, self.lhs_contracting_dims, len(lhs), (3, 5, 6)),
            ("rhs", self.rhs_batch_dims, self.rhs_contracting_dims, len(rhs), (4, 7, 8)),
        ):
            number = in_range[all(0 <= d < rank for d in batch)]
            names = f"dot_general_c{number}", f"dot_general_c{unique}"
            require_dimensions(f"{side} dims", batch + contracting, rank, *names)
        for role, left, right, (count, sizes) in (
            ("batch", self.lhs_batch_dims, self.rhs_batch_dims, (1, 9)),
            ("contracting", self.lhs_contracting_dims, self.rhs_contracting_dims, (2, 10)),
        ):
            if [lhs[d] for d in left] != [rhs[d] for d in right]:
                pair = f"{describe(self.lhs)} and {describe(self.rhs)}"
                number = sizes if len(left) == len(right) else count
                require(False, f"{role} dimensions of {pair} differ", f"dot_general_c{number}")
        outer = [lhs[d] for d in self.lhs_batch_dims + self.lhs_free_dims]
        return outer + [rhs[d] for d in self.rhs_free_dims]

    @property
    def reduction_shape(self) -> Dims:
        return tuple(shape_of(self.lhs)[d] for d in self.lhs_contracting_dims)

    def reads(self, at: Index, step: Index, lookup: Lookup) -> Sequence[Read]:
        outer = self.lhs_batch_dims + self.lhs_free_dims
        left = assemble((outer, at[: len(outer)]), (self.lhs_contracting_dims, step))
        right = assemble(
            (self.rhs_batch_dims, at[: len(self.rhs_batch_dims)]),
            (self.rhs_free_dims, at[len(outer) :]),
            (self.rhs_contracting_dims, step),
        )
        return [Read(self.lhs, left), Read(self.rhs, right)]


@operation
class ConvolutionOp(ProductOp, WindowedOp):
    """Slides the kernel `rhs` over `lhs`, whose padding and holes are zeros like any other.

    `lhs_dims` and `result_dims` list the batch, the feature and then the spatial dimensions;
    `rhs_dims` the output feature, the input feature and the spatial ones. The window is flipped
    along the spatial dimensions that `reversed` lists.
    """

    name = "hlo.convolution"
    CONSTRAINTS: ClassVar = {
        **{"strides": 2, "padding": 4, "base_dilations": 5, "window_dilations": 7},
        **{"lhs_dims": 12, "rhs_dims": 17, "result_dims": 19},
    }
    lhs_dims = setting(Dims)
    rhs_dims = setting(Dims)
    result_dims = setting(Dims)
    reversed = setting(Dims, ())
    feature_group_count = setting(int, 1)
    batch_group_count = setting(int, 1)

    def infer_shape(self, lhs: Dims, rhs: Dims) -> Sequence[int]:
        rank = len(lhs)
        require(
            rank == len(rhs) >= 2,
            "both operands must have the same rank, of at least 2",
            "convolution_c1",
        )
        for name in ("lhs_dims", "rhs_dims", "result_dims"):
            require_lengths(rank, self.constraint(name), **{name: getattr(self, name)})
            require_dimensions(name, getattr(self, name), rank, self.constraint(name, 1))
        require_dimensions("reversed", self.reversed, rank - 2)
        batch, features, *space = (lhs[d] for d in self.lhs_dims)
        outputs, inputs, *window = (rhs[d] for d in self.rhs_dims)
        groups, batch_groups = self.feature_group_count, self.batch_group_count
        require(
            min(groups, batch_groups) == 1,
            "group counts must be positive, and one must be 1",
            f"convolution_c{21 if groups < 1 else 22 if batch_groups < 1 else 23}",
        )
        require(
            features == inputs * groups,
            f"the input has {features} features, but the kernel takes {groups} x {inputs}",
            "convolution_c11" if features % groups else "convolution_c14",
        )
        require(
            batch % batch_groups == 0 and outputs % (groups * batch_groups) == 0,
            "the group count must divide the batch and the output features",
            f"convolution_c{10 if batch % batch_groups else 15 if batch_groups > 1 else 16}",
        )
        sizes = [batch // batch_groups, outputs, *self.count_windows(space, window)]
        return [sizes[self.result_dims.index(d)] for d in range(rank)]

    @property
    def reduction_shape(self) -> Dims:
        """The window, then the input features of one group."""
        return tuple(shape_of(self.rhs)[d] for d in (*self.rhs_dims[2:], self.rhs_dims[1]))

    def reads(self, at: Index, step: Index, lookup: Lookup) -> Sequence[Read]:
        batch, output, *place = (at[d] for d in self.result_dims)
        *offset, feature = step
        *window, features = self.reduction_shape
        batches, outputs = (shape_of(self.result)[d] for d in self.result_dims[:2])
        groups, batch_groups = self.feature_group_count, self.batch_group_count
        if batch_groups > 1:
            batch += output // (outputs // batch_groups) * batches
        grouped = feature + output // (outputs // groups) * features if groups > 1 else feature
        padded = assemble((self.lhs_dims, (batch, grouped, *self.slide(place, offset))))
        order = [self.lhs_dims.index(d) for d in range(len(at))]
        low = tuple((0, 0, *self.low)[k] for k in order)
        spacing = [(1, 1, *self.base_dilations)[k] for k in order]
        taps = [window[d] - 1 - k if d in self.reversed else k for d, k in enumerate(offset)]
        return [
            unpad(padded, self.lhs, low, spacing),
            Read(self.rhs, assemble((self.rhs_dims, (output, feature, *taps)))),
        ]
