"""The blocked layout in which a matrix product wants its right operand."""

import math
from collections.abc import Sequence

from xhlo.dialects.hlo.base import assemble
from xhlo.dialects.hlo.movement import ViewOp
from xhlo.dialects.index import Index, delinearize, linearize
from xhlo.dialects.ir.op import operation, require, setting
from xhlo.dialects.types.arrays import Dims, describe, shape_of
from xhlo.dialects.types.counts import ceil_div


class PackingOp(ViewOp):
    """Sees an array as a batch of matrices, by listing the dimensions that number each role.

    Packed, it has the shape `[batch, panel, row, width]`: each panel of `width` columns has all its
    rows in one piece of memory.
    """

    batch = setting(Dims, ())
    rows = setting(Dims, ())
    columns = setting(Dims, ())
    width = setting(int)

    @property
    def roles(self) -> tuple[Dims, Dims, Dims]:
        return self.batch, self.rows, self.columns

    def packed_shape(self, shape: Dims) -> Dims:
        listed = sorted(d for dims in self.roles for d in dims)
        require(
            listed == list(range(len(shape))),
            f"batch, rows and columns must list each of {len(shape)} dimensions once",
        )
        require(self.width > 0, "the width must be positive")
        batch, rows, columns = (math.prod(shape[d] for d in dims) for dims in self.roles)
        return batch, ceil_div(columns, self.width), rows, self.width


@operation
class PackOp(PackingOp):
    """Cuts matrices into panels of `width` columns. The last is filled up from the first."""

    name = "hlo.pack"

    def infer_shape(self, shape: Dims) -> Sequence[int]:
        return self.packed_shape(shape)

    def source(self, at: Index) -> Index:
        sizes = [[shape_of(self.operand)[d] for d in dims] for dims in self.roles]
        batch, panel, row, lane = at
        numbers = batch, row, (panel * self.width + lane) % max(math.prod(sizes[2]), 1)
        return assemble(*zip(self.roles, map(delinearize, numbers, sizes), strict=True))


@operation
class UnpackOp(PackingOp):
    """Undoes the `pack` that has the same settings."""

    name = "hlo.unpack"

    def infer_shape(self, shape: Dims) -> Sequence[int]:
        packed = self.packed_shape(shape_of(self.result))
        require(
            shape == packed, f"{describe(self.result)} packs to {list(packed)}, not {list(shape)}"
        )
        return shape_of(self.result)

    def source(self, at: Index) -> Index:
        shape = shape_of(self.result)
        batch, row, column = (
            linearize([at[d] for d in dims], [shape[d] for d in dims]) for dims in self.roles
        )
        return batch, column // self.width, row, column % self.width
