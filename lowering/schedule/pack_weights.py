"""Packs the operand of a product ahead of it, where one packed copy serves many products."""

import math
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument
from xdsl.passes import ModulePass

from xhlo.analysis.contraction import suits_tiles
from xhlo.analysis.fusion import Fusion
from xhlo.dialects import hlo
from xhlo.dialects.hlo.program import fusions_of
from xhlo.dialects.ir.graph import insert_before
from xhlo.dialects.types.arrays import count_of, rank_of
from xhlo.lowering.cpu.matmul.matrices import Matrices
from xhlo.lowering.cpu.matmul.product import Product
from xhlo.lowering.schedule.cpu.matmul import by_cycles, drafts, views
from xhlo.machine.target import Target
from xhlo.passes.fusion import FusePass
from xhlo.passes.simplify import SimplifyPass
from xhlo.passes.simplify_loops import SimplifyLoopsPass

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

    It only puts a `pack` before the fusion. The ordinary passes then treat that like any other op.
    """

    name = "hlo-pack-weights"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = Target.of(op)
        ops = (f for f in fusions_of(op) if f.kind == "dot" and not (f.schedule or target.is_gpu))
        operands = {fusion: _operands(fusion) for fusion in (Fusion(f, target) for f in ops)}
        sharers = Counter(operand.form for found in operands.values() for operand in found)
        if sum(_pack_one(fusion, found, sharers) for fusion, found in operands.items()):
            for step in (SimplifyLoopsPass(), SimplifyPass(), FusePass()):
                step.apply(ctx, op)


class _Operand(NamedTuple):
    """An operand of a product that only transposes or converts an argument of the fusion."""

    side: int
    argument: BlockArgument
    dimensions: list[int]
    """The argument's dimension for each of the operand's."""
    form: Hashable
    """Equal for the products that would want the same packed copy."""


def _operands(fusion: Fusion) -> list[_Operand]:
    op, found = fusion.anchor(hlo.ProductOp), list[_Operand]()
    for side, value in enumerate(op.operands if suits_tiles(op) else ()):
        dimensions = list(range(rank_of(value)))
        while (
            isinstance(view := value.owner, hlo.TransposeOp | hlo.ConvertOp) and value.has_one_use()
        ):
            order = view.dimensions if isinstance(view, hlo.TransposeOp) else range(len(dimensions))
            value, dimensions = view.operand, [order[d] for d in dimensions]
        if isinstance(value, BlockArgument) and value.has_one_use():
            product = side, op.operand_types, *op.settings.values()
            found.append(
                _Operand(side, value, dimensions, (fusion.resolve(value), product, *dimensions))
            )
    return found


def _pack_one(fusion: Fusion, operands: list[_Operand], sharers: Counter[Hashable]) -> bool:
    """Packs the operand with which the product gains most, if it gains with either."""
    uses = [(each, sharers[each.form] * _runs(fusion.op, each.argument)) for each in operands]
    if all(count <= 1 for _, count in uses):
        return False
    matrices = Matrices.of(Product(fusion))
    unpacked = by_cycles(plan for view in views(matrices) for plan in drafts(view))[0]
    least, best = unpacked.cycles() * (1 - LEAST_GAIN), None
    for (side, argument, dimensions, _), count in uses[::-1]:
        view = matrices if side else matrices.transposed()
        if count > 1 and (roles := _roles(view, dimensions)):
            packed = by_cycles(drafts(view.with_right_packed()))[0]
            if (cycles := packed.cycles() + PACKING_CYCLES * count_of(argument) / count) < least:
                least, best = cycles, (argument, {"width": packed.plan.tile.columns, **roles})
    if best:
        _pack(fusion.op, *best)
    return best is not None


def _runs(fusion: hlo.FusionOp, argument: BlockArgument) -> float:
    """How often a fusion runs on one value of an operand. A constant's packing is free."""
    source, loop = fusion.operands[argument.index].owner, fusion
    runs = math.inf if isinstance(source, hlo.ConstantOp) else 1
    while isinstance(loop := loop.parent_op(), hlo.WhileOp) and not loop.is_ancestor(source):
        runs *= max(loop.trip_count, 1) if loop.trip_count >= 0 else UNKNOWN_TRIPS
    return runs


def _roles(view: Matrices, dimensions: list[int]) -> dict[str, Any] | None:
    """The dimensions of the right operand for each role, if each has one axis to itself."""
    product, side = view.product, 1 - view.left_side
    batch, rows, columns = (
        [dimensions[d] for d in product.dimensions(side, group.axes.members)]
        for group in (view.batch, view.reduction, view.columns)
    )
    listed = batch + rows + columns
    is_plain = product.parts == 1 and not view.right.guards and len(view.columns.axes.shape) == 1
    if not is_plain or len(set(listed)) < len(listed):
        return None
    return {
        "batch": [d for d in dimensions if d not in listed] + batch,
        "rows": rows,
        "columns": columns,
    }


def _pack(fusion: hlo.FusionOp, argument: BlockArgument, settings: dict[str, Any]) -> None:
    block, index = fusion.block, argument.index
    (packed,) = insert_before(fusion, hlo.PackOp.of(fusion.operands[index], **settings))
    fusion.operands[index] = packed
    unpack = hlo.UnpackOp.of(
        block.insert_arg(packed.type, index), types=[argument.type], **settings
    )
    assert block.first_op is not None
    argument.replace_all_uses_with(insert_before(block.first_op, unpack)[0])
    block.erase_arg(argument)
