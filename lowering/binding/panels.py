"""Has products read their fixed operands from panels, and sum in the order that they had."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any, NamedTuple

from xdsl.ir import SSAValue

from xhlo.analysis.fusion import Fusion
from xhlo.dialects import hlo
from xhlo.dialects.hlo.schedules.cpu import Tiled
from xhlo.dialects.ir.graph import insert_before
from xhlo.dialects.ir.structural import region_key
from xhlo.dialects.types.elements import Kind
from xhlo.lowering.binding.fixed import FixedValues
from xhlo.lowering.cpu.matmul.matrices import Matrices
from xhlo.lowering.cpu.matmul.plan import Plan
from xhlo.lowering.cpu.matmul.product import Product
from xhlo.lowering.schedule.cpu.estimate import Estimate
from xhlo.lowering.schedule.cpu.matmul import choose_like
from xhlo.lowering.schedule.pack_weights import Layout, Weight, best_layout, weights_of
from xhlo.machine.target import Target


def read_from_panels(fusions: list[hlo.FusionOp], fixed: FixedValues) -> None:
    """Puts `unpack(pack(w))` in the place of each weight `w` that is better kept only packed.

    All its readers must be products that take one layout, or it would be in memory twice.
    """
    uses: dict[SSAValue, list[Weight]] = defaultdict(list)
    for op in fusions:
        if op.schedule and isinstance(op.schedule.data, Tiled):
            weights = weights_of(Fusion(op, fixed.target))
            found = [weight for weight in weights if weight.value in fixed.twins]
            if len(found) == 1 and not any(isinstance(o, hlo.UnpackOp) for o in op.block.ops):
                uses[fixed.twins[found[0].value]] += found

    trials = _Trials(fixed.target)
    for twin, weights in uses.items():
        packs = [op for op in fixed.readers[twin] if isinstance(op, hlo.PackOp)]
        is_only_use = len(fixed.readers[twin]) == len(weights) + len(packs)
        if not (is_only_use and fixed.fits(weights[0].value)):
            continue
        if not (layout := Layout(**packs[0].settings) if packs else trials.layout(weights[0])):
            continue
        outcomes = [each for weight in weights if (each := trials.outcome(weight, layout))]
        if len(outcomes) == len(weights) and (packs or sum(each.gain for each in outcomes) > 0):
            for weight, (schedule, _) in zip(weights, outcomes, strict=True):
                _pack_and_unpack(weight.value, layout)
                weight.fusion.op.schedule = schedule.attribute(schedule)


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
        _pack_and_unpack(names[weight.value], layout)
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
    operands = fusion.anchor(hlo.ProductOp).operands
    wanted = schedule.precompute_lhs, schedule.precompute_rhs
    stored = [value for value, is_wanted in zip(operands, wanted, strict=True) if is_wanted]
    return Plan(Matrices.of(Product(fusion, stored)).viewed(schedule), schedule)


def _pack_and_unpack(value: SSAValue, layout: Layout) -> None:
    (use,) = value.uses
    reader, settings = use.operation, layout._asdict()
    (packed,) = insert_before(reader, hlo.PackOp.of(value, **settings))
    unpack = hlo.UnpackOp.of(packed, types=[value.type], **settings)
    (reader.operands[use.index],) = insert_before(reader, unpack)
