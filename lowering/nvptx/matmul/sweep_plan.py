"""What each stage of a row fusion with dots does in a sweep, and which stages share one."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import chain
from typing import TypeAlias

from xdsl.ir import Operation, SSAValue

from xhlo.analysis.demand import generic_index
from xhlo.analysis.fusion import Fusion, RowStage
from xhlo.analysis.wide import DEEPEST
from xhlo.dialects import hlo
from xhlo.dialects.hlo.monoids import monoids_of
from xhlo.dialects.index import linearize
from xhlo.dialects.loop import SWIZZLED_BYTES
from xhlo.dialects.types.arrays import count_of, element_of, shape_of
from xhlo.dialects.types.counts import ceil_div, round_up
from xhlo.dialects.types.elements import F32, Element
from xhlo.lowering.nvptx.matmul.fma import CHUNK, INTERLEAVED
from xhlo.lowering.nvptx.matmul.product import FlatOperand, FlatProduct
from xhlo.lowering.nvptx.matmul.warp_sums import BAND, FRAGMENTS, Arrangement
from xhlo.runtime.cuda.abi import WARP_SIZE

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
        self.wide = FRAGMENTS if any(p.is_narrow for p in self.products.values()) else INTERLEAVED
        """How threads share the wide values. It is the tensor cores' way if they take any dot."""

    @property
    def is_whole(self) -> bool:
        """Whether every stage has a role, and every dot sums in f32."""
        roles = self.makers, self.sums, self.column_sums, self.folds, self.loops, self.followers
        products = self.products.values()
        return (
            self.width > 1
            and set(self.stages) == {stage for role in roles for stage in role}
            and all(p.total is F32 for p in products)
            and all(p.left.side == 0 and p.batch.size == s.batch for s, p in self.products.items())
            and len({p.batch.size for p in products}) == 1
            and all(self.narrow_side(stage) <= DEEPEST for stage in self.products)
        )

    def element(self, dot: RowStage) -> Element:
        """The type in which a dot takes its operands."""
        product = self.products[dot]
        return element_of(product.left.value) if product.is_narrow else F32

    def narrow_side(self, dot: RowStage) -> int:
        """Padded to whole swizzled lines."""
        product, piece = self.products[dot], SWIZZLED_BYTES // self.element(dot).size
        return round_up(product.length if dot in self.makers else product.right.extent, piece)

    def arrangement(self, dot: RowStage) -> Arrangement:
        """Of a dot's results. A thread has the same rows of all, and the same wide elements."""
        is_bound = dot in self.makers or self.products[dot].is_narrow
        return self.wide if is_bound else self.wide._replace(run=CHUNK)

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
        return operand, (value, linearize(at, shape_of(value)), shape, self.element(dot))

    def shared_bytes(self, tile: tuple[int, int], stages: int, is_turned: bool) -> int:
        """At most: a block keeps an operand of each maker, beside what passes by or is staged."""
        (lines, columns), sums = tile, self.column_sums if is_turned else self.sums

        def line_bytes(dot: RowStage) -> int:
            return self.narrow_side(dot) * self.element(dot).size

        def staged_bytes(dot: RowStage) -> int:
            element = element_of(self.products[dot].op.result)
            return (self.narrow_side(dot) + self.arrangement(dot).gap(element)) * element.size

        stages = min(stages, ceil_div(self.swept(is_turned), columns))
        passing = {self.passing(dot, is_turned)[1]: line_bytes(dot) for dot in self.makers + sums}
        staged = lines * max(map(staged_bytes, sums), default=0)
        kept = lines * sum(map(line_bytes, self.makers))
        return kept + max(stages * columns * sum(passing.values()), staged)

    def registers(self, columns: int, is_turned: bool) -> int:
        """The most that a thread's share of a sweep's tiles, operands and sums takes."""
        steps, most = ceil_div(self.swept(is_turned), columns), 0
        sinks = self.column_sums if is_turned else self.folds + self.sums
        for sweep in self.sweeps(sinks, steps):
            stages = self.repeated_for(chain(*sweep))
            sums = [stage for stage in chain(*sweep) if stage.dot]
            words = len(self.makers_of(stages)) + sum(self.element(dot).size for dot in sums) / 4
            held = (columns * words + sum(map(self.narrow_side, sums))) * BAND / WARP_SIZE
            if is_turned:
                # What a row has one of, such as its maximum, differs along the sweep.
                taken = {self.fusion.resolve(x) for stage in stages for x in stage.op.operands}
                count = sum(count_of(x) == self.fusion.op.rows for x in taken)
                held += count * columns / self.wide.sharing
            most = max(most, int(held))
        return most

    def swept(self, is_turned: bool) -> int:
        """The length of a sweep: along a row, or down the rows of one matrix."""
        return self.fusion.group if is_turned else self.width

    def masks(self, maker: RowStage) -> list[tuple[SSAValue, bool]]:
        """Predicates with values, of which one must hold for an element of a maker to matter.

        They are those of the selects that its uses pass through, and none if any use does not.
        """
        pending: list[SSAValue] = [self.products[maker].op.result]
        masks: list[tuple[SSAValue, bool]] = []
        for value in pending:
            for op, k in ((use.operation, use.index) for use in value.uses):
                stage = op.parent_op()
                if isinstance(op, hlo.SelectOp) and k > 0 and self._is_mask(op.pred, value):
                    masks.append((op.pred, k == 1))
                elif isinstance(op, hlo.ElementwiseOp | hlo.ReshapeOp):
                    pending += [result for result in op.results if result not in pending]
                elif isinstance(op, hlo.FusionOp):
                    pending.append(op.block.args[k])
                elif isinstance(op, hlo.ReturnOp) and stage and stage in self.fusion.op.stages:
                    pending.append(stage.results[k])
                else:
                    return []
        return masks

    def _is_mask(self, predicate: SSAValue, of: SSAValue) -> bool:
        """Whether it has an element for each of a wide value's, and depends on no dot or fold."""
        pending = [self.fusion.resolve(predicate)]
        for value in pending:
            if self.fusion.computes(value) and isinstance(op := value.owner, Operation):
                if not isinstance(op, hlo.ElementwiseOp | hlo.MovementOp) and op.operands:
                    return False
                pending += [x for x in map(self.fusion.resolve, op.operands) if x not in pending]
        return shape_of(predicate) == shape_of(of)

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
            # The kernel for sums of columns finds all folds done.
            levels[stage] = 0 if stage in self.column_sums else max(earlier, default=0)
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
