"""A `tiled` schedule laid over one product: the blocks and the tasks that it comes to."""

import math
from collections.abc import Hashable

from xhlo.analysis.fusion import RowStage
from xhlo.analysis.split import Split
from xhlo.dialects.hlo.schedules.cpu import Along, Packing, Tiled
from xhlo.dialects.index import Expr
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.counts import ceil_div
from xhlo.lowering.cpu.matmul.blocks import Blocking
from xhlo.lowering.cpu.matmul.matrices import Matrices


class Tile:
    """The sums that are kept in registers: `rows` by `vectors` vectors."""

    def __init__(self, schedule: Tiled) -> None:
        (self.rows, self.vectors), self.lanes = schedule.registers, schedule.lanes
        self.is_inner = schedule.vectors is Along.K
        """Whether each vector is the inner product for one column, and not a part of a row."""
        self.columns = self.vectors if self.is_inner else self.vectors * self.lanes


class Plan:
    def __init__(self, matrices: Matrices, schedule: Tiled) -> None:
        m = self.matrices = matrices
        self.schedule, self.lanes, self.tile = schedule, m.product.lanes, Tile(schedule)
        self.left, self.right = schedule.pack_left, schedule.pack_right
        self.stage = m.product.fusion if isinstance(m.product.fusion, RowStage) else None
        self._sums_block = bool(self.stage and self.stage.sums_columns)
        """Whether a row fusion's block is a block of k, and not one of rows."""
        most_rows, most_columns, most_steps = schedule.block
        self.reduction = self.cut_reduction(most_steps)
        self.columns = self.cut_columns(most_columns)
        self.rows = self.cut_rows(most_rows)
        split = self.reduction.blocks if self._sums_block else schedule.split
        self.parts, self.share = Split.of(self.reduction.blocks, split)
        """The tasks that share each reduction, and the blocks of it that one takes."""
        self.grid = m.batch.size, self.parts, self.columns.blocks, self.rows.blocks
        self.tasks = math.prod(self.grid)

    @property
    def tiles(self) -> tuple[int, int]:
        """Down and across a task's block."""
        tile = self.tile
        return ceil_div(self.rows.size, tile.rows), ceil_div(self.columns.size, tile.columns)

    def tile_number(self, top: Expr, first: Expr) -> Expr:
        """Of the tile that starts at this row and this column of a task's block."""
        return top // self.tile.rows * self.tiles[1] + first // self.tile.columns

    def cut_reduction(self, most: int) -> Blocking:
        m = self.matrices
        steps = min(most, m.product.exact_steps or most)
        if self.stage and self._sums_block:
            require(steps == most, f"a sum of these integers is exact for only {steps} rows")
            return Blocking.in_groups(m.reduction.axes, self.stage.whole.group, steps)
        return Blocking.even(m.reduction.axes, steps, self.lanes)

    def cut_columns(self, most: int) -> Blocking:
        m, width = self.matrices, self.tile.columns
        is_run = not self.tile.is_inner and (self.right is Packing.NONE or m.is_shared)
        return Blocking.even(m.columns.axes, max(most, width), width, is_run)

    def cut_rows(self, most: int) -> Blocking:
        """Where vectors may run along the rows, a block keeps their loops."""
        m, height = self.matrices, self.tile.rows
        if self.stage and not self._sums_block:
            return Blocking.in_groups(m.rows.axes, self.stage.whole.group, most)
        is_boxed = self.left is Packing.ACROSS_K or m.result.stride(m.rows.innermost) == 1
        return Blocking.even(
            m.rows.axes if is_boxed else m.rows.axes.flattened, max(most, height), height
        )

    @property
    def accumulates(self) -> bool:
        """Whether tiles add to the sums, as there may be several blocks of k, or none."""
        return self.share > 1 or bool(self.matrices.product.phased)

    @property
    def keeps_right(self) -> bool:
        """Whether one block of the right operand serves neighbouring tasks."""
        is_inner_loop = self.schedule.outer is Along.COLUMNS or self.columns.blocks == 1
        return self.share == 1 and is_inner_loop

    @property
    def keeps_left(self) -> bool:
        return self.share == 1 and (self.schedule.outer is Along.ROWS or self.rows.blocks == 1)

    @property
    def grouping(self) -> Hashable:
        """Equal for plans that add the terms of each sum in one order, and in the same groups."""
        blocks = self.reduction
        ragged = math.prod(blocks.axes.shape[blocks.cut :])
        period = ragged if ragged % blocks.size else blocks.size
        order = [(axis.size, *axis.step.items()) for axis in blocks.axes.members]
        lanes = self.tile.is_inner and (self.tile.lanes, blocks.box, self.has_flat_reduction)
        return *order, blocks.size, period, self.parts, self.share, lanes

    @property
    def streams_right(self) -> bool:
        """Whether tiles read the right operand as it lies in memory."""
        return self.right is Packing.NONE and not self.matrices.right.is_packed

    @property
    def keeps_lanes(self) -> bool:
        """Whether the inner products of a tile go through several runs of whole vectors."""
        box = self.reduction.box
        return len(box) > 1 and box[-1] % self.tile.lanes == 0 and not self.has_flat_reduction

    @property
    def has_flat_reduction(self) -> bool:
        """Whether a tile runs through a block of the reduction in one loop."""
        m = self.matrices
        sides = (m.left, self.left), (m.right, self.right)
        return all(p is not Packing.NONE or matrix.is_flat(m.reduction) for matrix, p in sides)
