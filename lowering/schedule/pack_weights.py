"""Packs the operand of a product ahead of it, where one packed copy serves many products."""

import math
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, BlockArgument, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter

from xhlo.analysis.contraction import suits_tiles
from xhlo.analysis.fusion import Fusion
from xhlo.dialects import hlo
from xhlo.dialects.hlo.program import fusions_of
from xhlo.dialects.ir.graph import home_of, insert_before
from xhlo.dialects.types.arrays import Dims, bytes_of, count_of, rank_of
from xhlo.lowering.cpu.matmul.matrices import Matrices
from xhlo.lowering.cpu.matmul.product import Product
from xhlo.lowering.schedule.cpu.matmul import by_cycles, drafts, views
from xhlo.lowering.schedule.pack_stages import pack_stage
from xhlo.machine.target import Target
from xhlo.passes.simplify.folding import MovementOfConstants

UNKNOWN_TRIPS = 16
"""What a loop is taken to run for, where nobody knows."""

PACKING_CYCLES = 1
"""For an element that goes out to memory."""

LEAST_GAIN = 0.03
"""Of a product's time. Less would not be worth the memory of a second copy."""


@dataclass(frozen=True)
class PackWeightsPass(ModulePass):
    """Where a product runs faster on panels, and the packing can be hoisted, shared or folded.

    hlo.while {                                %p = hlo.fusion %w { hlo.pack }
      hlo.fusion %x, %w { hlo.dot }     =>     hlo.while {
    }                                            hlo.fusion %x, %p { hlo.unpack, hlo.dot }
    """

    name = "hlo-pack-weights"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = Target.of(op)
        for fusion in (f for f in fusions_of(op) if not (f.schedule or target.is_gpu)):
            for stage in Fusion(fusion, target).stages:
                pack_stage(stage)
        ops = (f for f in fusions_of(op) if f.kind == "dot" and not (f.schedule or target.is_gpu))
        products = [
            [
                each
                for each in weights_of(Fusion(f, target))
                if isinstance(each.value, BlockArgument)
            ]
            for f in ops
        ]
        sharers = Counter(weight.form for weights in products for weight in weights)
        choices = [choice for weights in products if (choice := _choose(weights, sharers))]
        packs: dict[tuple[SSAValue, Layout], SSAValue] = {}
        for weight, layout in choices:
            if (key := (weight.source, layout)) not in packs:
                packs[key] = _pack(*key)
            _read_packed(weight, packs[key], layout)
        for source in {source for source, _ in packs}:
            if isinstance(source.owner, hlo.ConstantOp) and not source.first_use:
                home_of(source).erase_op(source.owner)


class Layout(NamedTuple):
    """The settings of an `hlo.pack`."""

    batch: Dims
    rows: Dims
    columns: Dims
    width: int


class Weight(NamedTuple):
    """A value in a fusion that only its product reads, as it is or transposed and widened."""

    fusion: Fusion
    side: int
    value: SSAValue
    dimensions: Dims
    """The value's dimension for each of the operand's."""

    @property
    def source(self) -> SSAValue:
        return self.fusion.resolve(self.value)

    @property
    def form(self) -> Hashable:
        """Equal for the products that would want the same packed copy."""
        op = self.fusion.anchor(hlo.ProductOp)
        return self.source, self.side, self.dimensions, op.operand_types, *op.settings.values()


def weights_of(fusion: Fusion) -> list[Weight]:
    op, found = fusion.anchor(hlo.ProductOp), list[Weight]()
    for side, value in enumerate(op.operands if suits_tiles(op) else ()):
        dimensions = tuple(range(rank_of(value)))
        while value.has_one_use():
            if isinstance(view := value.owner, hlo.TransposeOp):
                value, dimensions = view.operand, tuple(view.dimensions[d] for d in dimensions)
            elif isinstance(view, hlo.ConvertOp) and bytes_of(view.operand) < bytes_of(value):
                value = view.operand
            else:
                found.append(Weight(fusion, side, value, dimensions))
                break
    return found


def best_layout(weight: Weight) -> tuple[Layout, float] | None:
    """The panels on which a product runs fastest and its cycles then, if each role has its axes."""
    matrices = Matrices.of(Product(weight.fusion))
    view, dimensions = matrices if weight.side else matrices.transposed(), weight.dimensions
    batch, rows, columns = (
        tuple(dimensions[d] for d in view.product.dimensions(weight.side, group.axes.members))
        for group in (view.batch, view.reduction, view.columns)
    )
    listed = batch + rows + columns
    is_plain = view.product.parts == 1 and not view.right.guards
    if not is_plain or len(view.columns.axes.shape) > 1 or len(set(listed)) < len(listed):
        return None
    best = by_cycles(drafts(view.with_right_packed()))[0]
    unlisted = tuple(d for d in dimensions if d not in listed)
    return Layout(unlisted + batch, rows, columns, best.plan.tile.columns), best.cycles()


def _choose(weights: list[Weight], sharers: Counter[Hashable]) -> tuple[Weight, Layout] | None:
    """The operand with which a product gains most, if it gains with either."""
    uses = [(each, count) for each in weights if (count := sharers[each.form] * _runs(each)) > 1]
    if not uses:
        return None
    matrices = Matrices.of(Product(weights[0].fusion))
    unpacked = by_cycles(plan for view in views(matrices) for plan in drafts(view))[0]
    least, best = unpacked.cycles() * (1 - LEAST_GAIN), None
    for weight, count in uses[::-1]:
        if found := best_layout(weight):
            cycles = found[1] + PACKING_CYCLES * count_of(weight.value) / count
            if cycles < least:
                least, best = cycles, (weight, found[0])
    return best


def _runs(weight: Weight) -> float:
    """How often a fusion runs on one value of an operand. A constant's packing is free."""
    source, loop = weight.source.owner, weight.fusion.op
    runs = math.inf if isinstance(source, hlo.ConstantOp) else 1
    while isinstance(loop := loop.parent_op(), hlo.WhileOp) and not loop.is_ancestor(source):
        runs *= max(loop.trip_count, 1) if loop.trip_count >= 0 else UNKNOWN_TRIPS
    return runs


def _pack(source: SSAValue, layout: Layout) -> SSAValue:
    """Packs a value in the block that defines it, before the first op that needs the value."""
    first = _first_reader(source)
    if isinstance(source.owner, hlo.ConstantOp):
        insert_before(first, pack := hlo.PackOp.of(source, **layout._asdict()))
        MovementOfConstants().match_and_rewrite(pack, PatternRewriter(pack))
        assert first.prev_op is not None
        return first.prev_op.results[0]
    body = Block(arg_types=[source.type])
    body.add_op(pack := hlo.PackOp.of(body.args[0], **layout._asdict()))
    body.add_op(hlo.ReturnOp.make(pack.results))
    fusion = hlo.FusionOp.of(source, regions=[Region(body)], kind=hlo.FusionKind.LOOP)
    return insert_before(first, fusion)[0]


def _first_reader(value: SSAValue) -> Operation:
    block = home_of(value)
    readers = {block.find_ancestor_op_in_block(use.operation) for use in value.uses}
    return next(op for op in block.ops if op in readers)


def _read_packed(weight: Weight, packed: SSAValue, layout: Layout) -> None:
    fusion, argument = weight.fusion.op, weight.value
    assert isinstance(argument, BlockArgument) and fusion.block.first_op is not None
    fusion.operands[argument.index] = packed
    panels = fusion.block.insert_arg(packed.type, argument.index)
    unpack = hlo.UnpackOp.of(panels, types=[argument.type], **layout._asdict())
    argument.replace_all_uses_with(insert_before(fusion.block.first_op, unpack)[0])
    fusion.block.erase_arg(argument)
