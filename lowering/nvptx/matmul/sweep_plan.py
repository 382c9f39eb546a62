"""What each stage of a row fusion with dots does in a sweep, and which stages share one."""

from collections.abc import Hashable, Iterable, Sequence
from typing import TypeAlias

from xhlo.analysis.demand import generic_index
from xhlo.analysis.fusion import Fusion, RowStage
from xhlo.analysis.wide import DEEPEST
from xhlo.dialects import hlo
from xhlo.dialects.hlo.monoids import monoids_of
from xhlo.dialects.hlo.schedules.gpu import Sweeps
from xhlo.dialects.index import linearize
from xhlo.dialects.types.arrays import element_of, shape_of
from xhlo.dialects.types.counts import ceil_div, round_up
from xhlo.lowering.nvptx.matmul.product import FlatOperand, FlatProduct
from xhlo.lowering.nvptx.matmul.tensor_cores import STAGING_GAP

PIECE = 64
"""The 16-bit elements of a swizzled line. Narrow sides are padded to a multiple of it."""

Sweep: TypeAlias = list[list[RowStage]]
"""Stages in groups, each of which needs the folds of those before it."""


class SweepPlan:
    """The stages by their roles. A row has `width` wide values, such as attention's scores."""

    def __init__(self, fusion: Fusion) -> None:
        self.fusion = fusion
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
            and all(p.left.side == 0 and p.batch.size == s.batch for s, p in self.products.items())
            and len({p.batch.size for p in products}) == 1
            and all(self.narrow_side(stage) <= DEEPEST for stage in self.products)
        )

    def narrow_side(self, dot: RowStage) -> int:
        product = self.products[dot]
        return round_up(product.length if dot in self.makers else product.right.extent, PIECE)

    def passing(self, dot: RowStage, is_turned: bool) -> tuple[FlatOperand, Hashable]:
        """The operand that passes by a block, and a key that dots of the same matrices share.

        So keys that make scores and also meet a gradient pass only once.
        """
        product, is_maker = self.products[dot], dot in self.makers
        operand = product.left if is_maker and is_turned else product.right
        size, *sides = operand.shape
        batch, *at = generic_index(shape := (size, *(sides if is_maker else sides[::-1])))
        value, at, _ = operand.read(batch, *(at if is_maker else at[::-1]))
        while self.fusion.computes(value := self.fusion.resolve(value)):
            if not isinstance(view := value.owner, hlo.ViewOp):
                break
            value, at = view.operand, view.source(at)
        return operand, (value, linearize(at, shape_of(value)), shape)

    def shared_bytes(self, schedule: Sweeps) -> int:
        """At most: a block keeps an operand of each maker, beside what passes by or is staged."""
        (lines, columns), size, most = schedule.tile, self.narrow_side, 0
        for is_turned in (False, True) if self.column_sums else (False,):
            sums = self.column_sums if is_turned else self.sums
            length = self.fusion.group if is_turned else self.width
            stages = min(schedule.stages, ceil_div(length, columns))
            passing = {self.passing(dot, is_turned)[1]: size(dot) for dot in self.makers + sums}
            staged = (4 * lines * (size(dot) + STAGING_GAP) for dot in sums)
            most = max(most, 2 * stages * columns * sum(passing.values()), *staged)
        return 2 * lines * sum(map(size, self.makers)) + most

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
