"""Packs the operand of a product ahead of it, where one packed copy serves many products."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable
from functools import cache
from typing import NamedTuple, TypeAlias

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, BlockArgument, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter

from xhlo.analysis.contraction import suits_tiles
from xhlo.analysis.fusion import Fusion
from xhlo.dialects import hlo
from xhlo.dialects.hlo.program import drop_unreached, fusions_of
from xhlo.dialects.ir.graph import home_of, insert_before, replace, yielded
from xhlo.dialects.ir.search import ops_in
from xhlo.dialects.ir.structural import region_key
from xhlo.dialects.types.arrays import Dims, bytes_of, count_of, rank_of
from xhlo.lowering.cpu.matmul.matrices import Matrices
from xhlo.lowering.cpu.matmul.product import Product
from xhlo.lowering.schedule.cpu.matmul import by_cycles, drafts, views
from xhlo.lowering.schedule.layout import Layout
from xhlo.lowering.schedule.pack_stages import pack_stages
from xhlo.machine.target import Target
from xhlo.passes.simplify.folding import MovementOfConstants

UNKNOWN_TRIPS = 16
"""What a loop is taken to run for, where nobody knows."""

PACKING_CYCLES, TURNING_CYCLES = 1, 4
"""For an element that goes out to memory, and for one that is transposed on the way."""

LEAST_GAIN = 0.03
"""Of a product's time. Less would not be worth the memory of a second copy."""


class PackWeightsPass(ModulePass):
    """Packs a product's weights into panels, where the packing can be hoisted, shared or folded.

    hlo.while {                                %p = hlo.fusion %w { hlo.pack }
      hlo.fusion %x, %w { hlo.dot }     =>     hlo.while {
    }                                            hlo.fusion %x, %p { hlo.unpack, hlo.dot }
    """

    name = "hlo-pack-weights"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        fusions = [f for f in fusions_of(op) if f.kind in ("row", "dot") and not f.schedule]
        if not fusions or (target := Target.of(op)).is_gpu:
            return
        pack_stages(fusions, target)
        packs: dict[tuple[SSAValue, Layout], SSAValue] = {}
        positions = cache(_positions)
        choices = _choices(_sites_of(op, fusions), target)
        for weight, layout in [(_inlined(weight), layout) for weight, layout in choices]:
            for value, source in zip(weight.values, weight.sources, strict=True):
                if (source, layout) not in packs:
                    packs[source, layout] = _pack(source, layout, positions(home_of(source)))
                _read_packed(weight.fusion.op, value, packs[source, layout], layout)
        for source in {source for source, _ in packs}:
            if isinstance(source.owner, hlo.ConstantOp) and not source.first_use:
                home_of(source).erase_op(source.owner)
        if any(weight.call for weight, _ in choices):
            drop_unreached(op)


class Weight(NamedTuple):
    """One side of a fusion's products: values that only they read, maybe transposed or widened."""

    fusion: Fusion
    side: int
    values: tuple[SSAValue, ...]
    dimensions: Dims
    """The values' dimension for each of the operand's."""
    call: hlo.CallOp | None = None
    """If the fusion is all of a function that several places share, the place that is meant."""

    @property
    def sources(self) -> tuple[SSAValue, ...]:
        sources = tuple(map(self.fusion.resolve, self.values))
        if self.call is None:
            return sources
        given = dict(zip(self.fusion.op.operands, self.call.operands, strict=True))
        return tuple(given[source] for source in sources)

    @property
    def are_arguments(self) -> bool:
        return all(isinstance(value, BlockArgument) for value in self.values)

    @property
    def runs(self) -> float:
        """How often the fusion runs on the same values."""
        return min(_runs(self.call or self.fusion.op, source) for source in self.sources)

    @property
    def form(self) -> Hashable:
        """Equal for the products that would want the same packed copy."""
        op = self.fusion.anchor(hlo.ProductOp)
        return self.sources, self.side, self.dimensions, op.operand_types, *op.settings.values()


def weights_of(fusion: Fusion) -> list[Weight]:
    weights: list[Weight] = []
    for side in (0, 1) if suits_tiles(fusion.anchor(hlo.ProductOp)) else ():
        operands = Counter(op.operands[side] for op in fusion.anchors)
        found = [_behind_views(value, uses) for value, uses in operands.items()]
        if None not in found and len({each[1] for each in filter(None, found)}) == 1:
            values, dimensions = zip(*filter(None, found), strict=True)
            weights.append(Weight(fusion, side, values, dimensions[0]))
    return weights


def _behind_views(value: SSAValue, uses: int) -> tuple[SSAValue, Dims] | None:
    """What an operand transposes or widens, unless more than so many `uses` see that."""
    dimensions = tuple(range(rank_of(value)))
    while value.uses.get_length() == uses:
        if isinstance(view := value.owner, hlo.TransposeOp):
            dimensions = tuple(view.dimensions[d] for d in dimensions)
        elif not (isinstance(view, hlo.ConvertOp) and bytes_of(view.operand) < bytes_of(value)):
            return value, dimensions
        value, uses = view.operand, 1
    return None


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


Site: TypeAlias = tuple[hlo.FusionOp, hlo.CallOp | None]


def _sites_of(module: ModuleOp, fusions: list[hlo.FusionOp]) -> list[Site]:
    """The dot fusions. One that is all of a function comes once for each call of that."""
    calls: dict[object, list[hlo.CallOp]] = defaultdict(list)
    functions = hlo.functions_of(module)
    for call in ops_in(module, hlo.CallOp) if len(functions) > 1 else ():
        body = functions[call.callee].body
        first, *rest = body.block.ops
        if len(rest) == 1 and [*first.operands, *first.results] == [
            *body.block.args,
            *yielded(body),
        ]:
            calls[first].append(call)
    return [(op, call) for op in fusions if op.kind == "dot" for call in calls.get(op, [None])]


def _inlined(weight: Weight) -> Weight:
    """The weight of a copy of its fusion, which takes the place of its call."""
    if not (call := weight.call):
        return weight
    names = dict(zip(weight.fusion.op.operands, call.operands, strict=True))
    replace(call, insert_before(call, copy := weight.fusion.op.clone(names)))
    values = tuple(names[value] for value in weight.values)
    return weight._replace(fusion=Fusion(copy, weight.fusion.target), values=values, call=None)


def _choices(sites: list[Site], target: Target) -> list[tuple[Weight, Layout]]:
    """The weights to pack, at most one at each site."""

    @cache
    def arguments(op: hlo.FusionOp) -> list[Weight]:
        return [each for each in weights_of(Fusion(op, target)) if each.are_arguments]

    readers = Counter(value for op, call in sites for value in (call or op).operands)
    products = [
        [each._replace(call=call) for each in arguments(op)]
        for op, call in sites
        if any(readers[x] * _runs(call or op, x) > 1 for x in (call or op).operands)
    ]
    sharers = Counter(weight.form for weights in products for weight in weights)
    known: dict[Hashable, tuple[int, Layout] | None] = {}
    """By a fusion's form and how often its packed weights would serve. Models repeat layers."""
    choices: list[tuple[Weight, Layout]] = []
    for weights in products:
        counts = [sharers[each.form] * each.runs for each in weights]
        if max(counts, default=0) > 1:
            if (key := (region_key(weights[0].fusion.op.body, {}), *counts)) not in known:
                known[key] = _choose(weights, counts)
            if choice := known[key]:
                choices.append((weights[choice[0]], choice[1]))
    return choices


def _choose(weights: list[Weight], counts: list[float]) -> tuple[int, Layout] | None:
    """The number of the weight with which a product gains most, if it gains with either."""
    matrices = Matrices.of(Product(weights[0].fusion))
    unpacked = by_cycles(plan for view in views(matrices) for plan in drafts(view))[0]
    least, best = unpacked.cycles() * (1 - LEAST_GAIN), None
    for k in reversed(range(len(weights))):
        if counts[k] > 1 and (found := best_layout(weights[k])):
            value = weights[k].values[0]
            is_turned = rank_of(value) - 1 in found[0].rows
            packing = (TURNING_CYCLES if is_turned else PACKING_CYCLES) * count_of(value)
            cycles = found[1] + packing / counts[k]
            if cycles < least:
                least, best = cycles, (k, found[0])
    return best


def _runs(fusion: Operation, value: SSAValue) -> float:
    """How often a fusion runs on one value of an operand. A constant's packing is free.

    A loop of unknown length may not run at all. That risks one packing, unless the value is new
    in each step of an outer loop.
    """
    source, loop = value.owner, fusion
    unknown = UNKNOWN_TRIPS if isinstance(home_of(value).parent_op(), FuncOp) else 1
    runs = math.inf if isinstance(source, hlo.ConstantOp) else 1
    while isinstance(loop := loop.parent_op(), hlo.WhileOp) and not loop.is_ancestor(source):
        runs *= max(loop.trip_count, 1) if loop.trip_count >= 0 else unknown
    return runs


def _positions(block: Block) -> dict[Operation, int]:
    return {op: position for position, op in enumerate(block.ops)}


def _pack(source: SSAValue, layout: Layout, positions: dict[Operation, int]) -> SSAValue:
    """Packs a value in the block that defines it, before the first op that needs the value."""
    readers = (home_of(source).find_ancestor_op_in_block(use.operation) for use in source.uses)
    first = min((op for op in readers if op and op in positions), key=positions.__getitem__)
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


def _read_packed(
    fusion: hlo.FusionOp, argument: SSAValue, packed: SSAValue, layout: Layout
) -> None:
    assert isinstance(argument, BlockArgument) and fusion.block.first_op is not None
    fusion.operands[argument.index] = packed
    panels = fusion.block.insert_arg(packed.type, argument.index)
    unpack = hlo.UnpackOp.of(panels, types=[argument.type], **layout._asdict())
    argument.replace_all_uses_with(insert_before(fusion.block.first_op, unpack)[0])
    fusion.block.erase_arg(argument)
