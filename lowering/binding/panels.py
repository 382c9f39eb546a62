"""Has products read their fixed operands from panels, and sum in the order that they had."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from xdsl.ir import SSAValue

from xhlo.analysis.fusion import Fusion
from xhlo.dialects import hlo
from xhlo.dialects.hlo.schedules.cpu import Tiled
from xhlo.dialects.ir.graph import home_of
from xhlo.dialects.ir.structural import region_key
from xhlo.dialects.types.elements import Kind
from xhlo.lowering.binding.fixed import FixedValues
from xhlo.lowering.cpu.matmul.matrices import Matrices
from xhlo.lowering.cpu.matmul.plan import Plan
from xhlo.lowering.cpu.matmul.product import Product
from xhlo.lowering.schedule.cpu.estimate import Estimate
from xhlo.lowering.schedule.cpu.matmul import choose_like
from xhlo.lowering.schedule.layout import Layout
from xhlo.lowering.schedule.pack_weights import Weight, best_layout, weights_of
from xhlo.machine.target import Target


def read_from_panels(fusions: list[hlo.FusionOp], fixed: FixedValues) -> bool:
    """Puts `unpack(pack(w))` in the place of each weight `w` that is better kept only packed.

    All its readers must be products that take one layout, or it would be in memory twice.
    Says whether there was such a weight.
    """
    uses: dict[tuple[SSAValue, ...], list[Weight]] = defaultdict(list)
    for op in fusions:
        if op.schedule and isinstance(op.schedule.data, Tiled):
            weights = weights_of(Fusion(op, fixed.target))
            found = [weight for weight in weights if fixed.twins.keys() >= set(weight.values)]
            if len(found) == 1 and not any(isinstance(o, hlo.UnpackOp) for o in op.block.ops):
                uses[tuple(fixed.twins[value] for value in found[0].values)] += found

    trials, has_changed = _Trials(fixed.target), False
    for twins, weights in uses.items():
        readers = {op for twin in twins for op in fixed.readers[twin]}
        packs = [op for op in readers if isinstance(op, hlo.PackOp)]
        own = {use.operation for weight in weights for x in weight.values for use in x.uses}
        if not (readers <= own.union(packs) and all(map(fixed.fits, weights[0].values))):
            continue
        layouts = {Layout(**pack.settings) for pack in packs}
        if not (layout := min(layouts) if packs else trials.layout(weights[0])):
            continue
        outcomes = [each for weight in weights if (each := trials.outcome(weight, layout))]
        if len(outcomes) == len(weights) and (packs or sum(each.gain for each in outcomes) > 0):
            for weight, (schedule, _) in zip(weights, outcomes, strict=True):
                _pack_and_unpack(weight.values, layout)
                weight.fusion.op.schedule = schedule.attribute(schedule)
            has_changed = True
    return has_changed


class _Outcome(NamedTuple):
    schedule: Tiled
    gain: float
    """In cycles."""


class _Trials:
    """Tries layouts on copies of fusions. Models repeat layers, so it remembers the answers."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.known: dict[Hashable, Any] = {}

    def _key(self, weight: Weight, layout: Layout | None) -> Hashable:
        op = weight.fusion.op
        return op.schedule, region_key(op.body, {}), weight.side, layout

    def layout(self, weight: Weight) -> Layout | None:
        if (key := self._key(weight, None)) not in self.known:
            found = best_layout(weight)
            self.known[key] = found and found[0]
        return self.known[key]

    def outcome(self, weight: Weight, layout: Layout) -> _Outcome | None:
        """The best schedule on panels that changes no sum, if there is one."""
        if (key := self._key(weight, layout)) not in self.known:
            self.known[key] = self._try(weight, layout)
        return self.known[key]

    def _try(self, weight: Weight, layout: Layout) -> _Outcome | None:
        attribute = weight.fusion.op.schedule
        assert attribute and isinstance(attribute.data, Tiled)
        before, names = _plan(weight.fusion, attribute.data), dict[SSAValue, SSAValue]()
        copy = weight.fusion.op.clone(names)
        _pack_and_unpack([names[value] for value in weight.values], layout)
        fusion = Fusion(copy, self.target)
        plan = _plan(fusion, schedule := choose_like(fusion, attribute.data))
        right, gain = plan.matrices.right, Estimate(before).cycles() - Estimate(plan).cycles()
        is_same = (
            before.grouping == plan.grouping or plan.matrices.product.total.kind in Kind.INTEGER
        )
        suits = right.is_packed and plan.tile.columns == right.panel and is_same
        copy.erase()
        return _Outcome(schedule, gain) if suits else None


def _plan(fusion: Fusion, schedule: Tiled) -> Plan:
    return Plan(Matrices.of(Product.under(fusion, schedule)).viewed(schedule), schedule)


def _pack_and_unpack(values: Sequence[SSAValue], layout: Layout) -> None:
    for value in values:
        uses = list(value.uses)
        first = next(op for op in home_of(value).ops if value in op.operands)
        _, unpacked = layout.round_trip(value, first)
        for use in uses:
            use.operation.operands[use.index] = unpacked
