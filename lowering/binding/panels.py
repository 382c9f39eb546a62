"""Has products read their fixed operands from panels, and sum in the order that they had."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from xdsl.ir import SSAValue

from xhlo.analysis.fusion import Fusion
from xhlo.dialects import hlo
from xhlo.dialects.hlo.schedules.cpu import Along, Packing, Tiled
from xhlo.dialects.ir.graph import insert_before
from xhlo.dialects.ir.structural import region_key
from xhlo.dialects.types.elements import Kind
from xhlo.lowering.binding.fixed import FixedValues
from xhlo.lowering.cpu.matmul.matrices import Matrices
from xhlo.lowering.cpu.matmul.plan import Plan
from xhlo.lowering.cpu.matmul.product import Product
from xhlo.lowering.schedule.cpu.estimate import Estimate
from xhlo.lowering.schedule.cpu.matmul import choose_tiled
from xhlo.lowering.schedule.pack_weights import Layout, Weight, best_layout, weights_of
from xhlo.machine.target import Target
from xhlo.runtime.abi import KERNEL_STACK_BYTES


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
        outcomes = [
            _Outcome(schedule, Estimate(before).cycles() - Estimate(plan).cycles())
            for schedule in _schedules(fusion, attribute.data)
            if (plan := _plan(fusion, schedule)).tile.columns == plan.matrices.right.panel
            and plan.matrices.right.is_packed
            and _sum_alike(before, plan)
        ]
        copy.erase()
        return max(outcomes, key=lambda outcome: outcome.gain, default=None)


def _schedules(fusion: Fusion, before: Tiled) -> Iterator[Tiled]:
    """The chooser's with the old blocks of k, and the old one without its packing."""
    if chosen := choose_tiled(fusion):
        (rows, columns, _), steps = chosen.block, before.block[2]
        # Longer blocks of k leave room for fewer columns in the cache, and rows on the stack.
        room = min(fusion.target.l2_bytes, KERNEL_STACK_BYTES) // 2
        lines = max(room // (steps * Product(fusion).total.size), 1)
        rows = rows if chosen.pack_left is Packing.NONE else min(rows, lines)
        block = rows, min(columns, lines), steps
        for outer in Along.COLUMNS, Along.ROWS:
            yield replace(chosen, block=block, split=before.split, outer=outer)
    yield replace(before, pack_right=Packing.NONE)


def _plan(fusion: Fusion, schedule: Tiled) -> Plan:
    operands = fusion.anchor(hlo.ProductOp).operands
    wanted = schedule.precompute_lhs, schedule.precompute_rhs
    stored = [value for value, is_wanted in zip(operands, wanted, strict=True) if is_wanted]
    return Plan(Matrices.of(Product(fusion, stored)).viewed(schedule), schedule)


def _sum_alike(a: Plan, b: Plan) -> bool:
    """Whether two plans add the terms of each sum in one order, and in the same groups."""

    def grouping(plan: Plan) -> object:
        blocks = plan.reduction
        ragged = math.prod(blocks.axes.shape[blocks.cut :])
        period = ragged if ragged % blocks.size else blocks.size
        return blocks.axes.members, blocks.size, period, plan.parts, plan.share

    if a.matrices.product.total.kind not in Kind.INEXACT:
        return True
    return not (a.tile.is_inner or b.tile.is_inner) and grouping(a) == grouping(b)


def _pack_and_unpack(value: SSAValue, layout: Layout) -> None:
    (use,) = value.uses
    reader, settings = use.operation, layout._asdict()
    (packed,) = insert_before(reader, hlo.PackOp.of(value, **settings))
    unpack = hlo.UnpackOp.of(packed, types=[value.type], **settings)
    (reader.operands[use.index],) = insert_before(reader, unpack)
