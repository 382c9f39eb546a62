"""What each stage of a row fusion with dots does in a sweep, and which stages share one."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from xhlo.analysis.fusion import Fusion, RowStage
from xhlo.analysis.wide import DEEPEST
from xhlo.dialects.hlo.monoids import monoids_of
from xhlo.dialects.hlo.schedules.gpu import Sweeps
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.counts import ceil_div, round_up
from xhlo.lowering.nvptx.matmul.product import FlatProduct
from xhlo.lowering.nvptx.matmul.tensor_cores import STAGING_GAP

PIECE = 64
"""The 16-bit elements of a swizzled line. Narrow sides are padded to a multiple of it."""

Sweep: TypeAlias = list[list[RowStage]]
"""Stages in groups, each of which needs the folds of those before it."""


class SweepPlan:
    """The stages by their roles. A row has `width` wide values, such as attention's scores."""

    def __init__(self, fusion: Fusion) -> None:
        self.stages = stages = fusion.stages
        self.products = {stage: FlatProduct(stage) for stage in stages if stage.dot}
        dots = [stage for stage in self.products if not stage.sums_columns]
        self.width = width = max((stage.width for stage in dots), default=0)
        self.makers = [stage for stage in dots if stage.width == width]
        """The dots that give wide values."""
        self.sums = [s for s in dots if s.width < width == self.products[s].length]
        """The dots that contract them."""
        self.column_sums = [
            s for s, p in self.products.items() if s.sums_columns and p.left.extent == width
        ]
        """The dots that contract them over the rows."""
        self.folds = [
            stage
            for stage in stages
            if (stage.width, stage.length, stage.sums_columns) == (1, width, False)
            and all(monoids_of(op.combiner) for op in stage.reductions)
        ]
        self.loops = [s for s in stages if s.kind == "loop" and s.width in (1, width)]
        self.followers = {
            stage: inputs[0]
            for stage in stages
            if stage.kind == "loop" and len(inputs := self.inputs(stage)) == 1
            if inputs[0] in self.sums and stage.width == inputs[0].width
        }
        """The stages that go on from one of `sums`, as the transpose of attention's heads does."""

    @property
    def is_whole(self) -> bool:
        """Whether every stage has a role, and the tensor cores can take every dot."""
        roles = self.makers, self.sums, self.column_sums, self.folds, self.loops, self.followers
        products = self.products.values()
        return (
            self.width > 1
            and set(self.stages) == {stage for role in roles for stage in role}
            and all(p.is_narrow and element_of(p.left.value).size == 2 for p in products)
            and all(p.left.side == 0 and p.batch.size == p.fusion.batch for p in products)
            and len({p.batch.size for p in products}) == 1
            and all(self.narrow_side(stage) <= DEEPEST for stage in self.products)
        )

    def narrow_side(self, dot: RowStage) -> int:
        product = self.products[dot]
        return round_up(product.length if dot in self.makers else product.right.extent, PIECE)

    def shared_bytes(self, schedule: Sweeps) -> int:
        """At most: a block keeps an operand of each maker, beside what passes by or is staged."""
        (lines, columns), size = schedule.tile, self.narrow_side
        longest = max([self.width, *(self.products[dot].length for dot in self.column_sums)])
        stages = min(schedule.stages, ceil_div(longest, columns))
        passing = max(sum(map(size, self.makers + dots)) for dots in (self.sums, self.column_sums))
        staged = max((size(dot) + STAGING_GAP for dot in self.sums + self.column_sums), default=0)
        kept = sum(map(size, self.makers))
        return 2 * lines * kept + max(2 * stages * columns * passing, 4 * lines * staged)

    def inputs(self, stage: RowStage) -> list[RowStage]:
        owners = {value.owner for value in stage.op.operands}
        return [each for each in self.stages if each.op in owners]

    def repeated_for(self, stages: Iterable[RowStage]) -> set[RowStage]:
        """These stages, and the wide ones that have to be computed again for them."""
        needed = set(stages)
        for stage in reversed(self.stages):
            if stage in needed:
                needed.update(each for each in self.inputs(stage) if each.width > 1)
        return needed

    def makers_of(self, stages: Iterable[RowStage]) -> list[RowStage]:
        return list(filter(self.repeated_for(stages).__contains__, self.makers))

    def sweeps(self, stages: Sequence[RowStage], steps: int) -> list[Sweep]:
        """A stage that needs a fold waits for another sweep, unless a sweep has only one step."""
        levels: dict[RowStage, int] = {}
        for stage in self.stages:
            earlier = (levels[each] + (each in self.folds) for each in self.inputs(stage))
            levels[stage] = max(earlier, default=0)
        sweeps, level, held = list[Sweep](), None, 0
        for stage in sorted(stages, key=levels.__getitem__):
            sums = self.narrow_side(stage) if stage in self.sums + self.column_sums else 0
            if not sweeps or held + sums > DEEPEST or (levels[stage] != level and steps > 1):
                sweeps.append([[]])
                held = 0
            elif levels[stage] != level:
                sweeps[-1].append([])
            sweeps[-1][-1].append(stage)
            level, held = levels[stage], held + sums
        return sweeps
