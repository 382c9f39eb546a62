"""How a product runs: its register tile, what it packs, and its blocks."""

from __future__ import annotations

import math
from enum import Enum
from typing import NamedTuple

from xhlo.dialects.types.arrays import Dims
from xhlo.dialects.types.counts import ceil_div, round_up
from xhlo.lowering.cpu.matmul.axes import Blocking
from xhlo.lowering.cpu.matmul.matrices import Matrices

LINE_BYTES = 64
FIRST_CACHE_BYTES = 32 << 10
SECOND_CACHE_BYTES = 512 << 10

HOISTED_BYTES = 1 << 20
"""The largest weight of which the arena may hold a packed copy."""


class Packing(Enum):
    """The direction in which a factor is read when it is copied to a buffer."""

    NONE = "none"
    ALONG_DEPTH = "along the depth"
    ACROSS_DEPTH = "across the depth"


class Tile(NamedTuple):
    """The sums that are kept in registers: `rows` by `vectors` vectors."""

    rows: int
    vectors: int
    lanes: int
    is_inner: bool
    """Whether lanes run along the depth, so that a vector is one column, and not along a row."""

    @property
    def columns(self) -> int:
        return self.vectors if self.is_inner else self.vectors * self.lanes


class Plan(NamedTuple):
    matrices: Matrices
    lanes: int
    """Of a register."""
    tile: Tile
    left: Packing
    right: Packing
    is_invariant: bool
    """Whether the right factor stays the same in a loop around the product."""
    rows: Blocking
    columns: Blocking
    depth: Blocking
    parts: int = 1
    """The depth is shared among this many tasks, whose sums a second kernel adds."""

    @property
    def grid(self) -> Dims:
        return self.matrices.batch.size, self.parts, self.columns.blocks, self.rows.blocks

    @property
    def tasks(self) -> int:
        return math.prod(self.grid)

    @property
    def share(self) -> int:
        """The blocks of the depth in one task."""
        return ceil_div(self.depth.blocks, self.parts)

    @property
    def accumulates(self) -> bool:
        """Whether tiles add to the sums, as there may be several blocks of the depth, or none."""
        return self.share > 1 or bool(self.matrices.product.phased)

    @property
    def is_hoisted(self) -> bool:
        """Whether the right factor is packed once and for all, before the loop."""
        if not self.is_invariant or self.right is Packing.NONE:
            return False
        blocks = self.matrices.batch.size * self.columns.blocks * self.depth.blocks
        count = blocks * self.depth.size * round_up(self.columns.size, self.tile.columns)
        return count * self.matrices.product.element.size <= HOISTED_BYTES

    @property
    def has_flat_depth(self) -> bool:
        """Whether a tile runs through a block of the depth in one loop."""
        m = self.matrices
        factors = (m.left, self.left), (m.right, self.right)
        return all(p is not Packing.NONE or matrix.is_flat(m.depth) for matrix, p in factors)
