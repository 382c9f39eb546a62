"""Makes one function of the equal layers that a program spells out one after another."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from xhlo.analysis.wide import wide_side
from xhlo.dialects import hlo
from xhlo.dialects.hlo.program import is_host_op
from xhlo.dialects.ir.dead_code import remove_dead_ops
from xhlo.dialects.ir.graph import insert_before, move_before
from xhlo.dialects.ir.search import ops_in
from xhlo.dialects.types.arrays import count_of
from xhlo.machine.target import Target
from xhlo.passes.repeats.costs import FEWEST_CALLS, FEWEST_OPS, boundary_cost, work_of
from xhlo.passes.repeats.functions import unused_names
from xhlo.passes.repeats.runs import Run, runs_in
from xhlo.passes.repeats.spine import FREE, Piece, Spine

LEAST_RATIO = 50
"""Of a piece's work to the cost of its boundary. Fusion cuts a long chain about as often."""


class OutlineRepeatsPass(ModulePass):
    """Cuts ops that repeat back to back into equal pieces, which become calls of one function.

        %h1 = layer(%x, %w1)              %h1 = hlo.call %x, %w1 callee = "repeat_0"
        %h2 = layer(%h1, %w2)      =>     %h2 = hlo.call %h1, %w2 callee = "repeat_0"

    The cuts fall where the least data crosses. A piece has as many periods as it takes for its work
    to dwarf the cost of storing that data, and where none does, the ops stay.
    """

    name = "hlo-outline-repeats"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        names = unused_names(op, "repeat")
        for function in hlo.functions_of(op).values():
            # Inner blocks come first, since an outer piece takes copies of them.
            for block in filter(_may_repeat, reversed(_blocks_of(function))):
                op.body.block.add_ops(_outline_in(block, names, Target.of(op)))


def _blocks_of(function: func.FuncOp) -> list[Block]:
    ops = filter(is_host_op, ops_in(function, hlo.WhileOp, hlo.ConditionalOp))
    return [function.body.block, *(region.block for op in ops for region in op.regions)]


def _may_repeat(block: Block) -> bool:
    """A quick look at the classes of the ops, which most blocks fail."""
    kinds = [type(op) for op in block.ops]
    if len(kinds) < FEWEST_CALLS * FEWEST_OPS:
        return False
    tokens = {kind: k for k, kind in enumerate(dict.fromkeys(kinds)) if not issubclass(kind, FREE)}
    runs = runs_in([tokens[kind] for kind in kinds if kind in tokens], FEWEST_CALLS)
    return any(run.stop - run.start >= FEWEST_CALLS * FEWEST_OPS // 2 for run in runs)


def _outline_in(block: Block, names: Iterator[str], target: Target) -> list[func.FuncOp]:
    spine = Spine(block)
    twins: dict[Hashable, list[Piece]] = defaultdict(list)
    for run in runs_in([tree.token for tree in spine.trees], FEWEST_CALLS):
        for piece in _pieces_of(run, spine, target):
            twins[piece.form].append(piece)
    groups = [pieces for pieces in twins.values() if len(pieces) > 1]
    if not groups:
        return []
    positions = {op: position for position, op in enumerate(spine.order)}
    functions = [_function_of(pieces[-1], spine, next(names), positions) for pieces in groups]
    calls = [(piece, f) for pieces, f in zip(groups, functions, strict=True) for piece in pieces]
    # From last to first, so that no piece's inputs have been replaced yet.
    for piece, function in sorted(calls, key=lambda call: -call[0].span.start):
        first = spine.ops[piece.span.start]
        for source in (value.owner for value in piece.inputs):
            if isinstance(source, hlo.ConstantOp) and positions.get(source, 0) > positions[first]:
                move_before(first, source)
        types = [value.type for value in piece.outputs]
        call = hlo.CallOp.make(piece.inputs, types, callee=function.sym_name.data, pure=True)
        for old, new in zip(piece.outputs, insert_before(first, call), strict=True):
            old.replace_all_uses_with(new)
    remove_dead_ops(block)
    return functions


def _pieces_of(run: Run, spine: Spine, target: Target) -> list[Piece]:
    start, length = _best_cut(run, spine, target), run.period
    while FEWEST_CALLS * length <= run.stop - run.start:
        sample = spine.piece(range(start + length, start + 2 * length))
        ops = spine.ops_of(sample)
        allowed = sum(map(work_of, ops[:length])) / LEAST_RATIO
        shortfall = max(FEWEST_OPS / len(ops), _cost_of(sample, spine, target) / max(allowed, 1))
        if shortfall <= 1:
            cuts = range(start, run.stop - length + 1, length)
            pieces = [spine.piece(range(cut, cut + length)) for cut in cuts]
            if _hoards(sample, pieces[0], spine):
                return []
            return [piece for piece in pieces if _cost_of(piece, spine, target) <= allowed]
        length = run.period * math.ceil(length * max(shortfall, 1.25) / run.period)
    return []


def _best_cut(run: Run, spine: Spine, target: Target) -> int:
    """Where in its first period to cut a run. The second shows what comes from earlier ones."""
    crossing = spine.crossing(range(run.start, run.start + 2 * run.period))

    def badness(offset: int) -> tuple[int, bool]:
        """Of equal cuts, that before a product is best, as it wants its operand in memory."""
        op = spine.ops[run.start + offset]
        is_stage = isinstance(op, hlo.DotOp) and wide_side(op, target) > 0
        return crossing[run.period + offset], is_stage or not isinstance(op, hlo.ProductOp)

    return run.start + min(range(run.period), key=badness)


def _cost_of(piece: Piece, spine: Spine, target: Target) -> float:
    def is_own(value: SSAValue) -> bool:
        """Whether it is in memory anyway, and no op outside the piece reads it or updates it."""
        first, last = spine.first_read[value], spine.last_read[value]
        return spine.is_given(value) and first in piece.span and last in piece.span

    inputs = [value for value in piece.inputs if not is_own(value)]
    return boundary_cost(inputs + [x for x in piece.outputs if x not in spine.returned], target)


def _hoards(piece: Piece, previous: Piece, spine: Spine) -> bool:
    """Whether more data joins a piece to distant ops than to its neighbour.

    That data stays in memory for long, as what a backward pass needs does. Fusion might have chosen
    to compute it again instead.
    """
    near = set(previous.outputs).intersection(piece.inputs)
    others = set(piece.inputs).difference(near, previous.inputs)
    far = [x for x in others if not spine.is_given(x)]
    beyond = piece.span.stop + len(piece.span)
    far += [x for x in piece.outputs if x not in spine.returned and spine.last_read[x] >= beyond]
    return sum(map(count_of, far)) > sum(map(count_of, near))


def _function_of(
    piece: Piece, spine: Spine, name: str, positions: Mapping[Operation, int]
) -> func.FuncOp:
    """Its ops keep their order, so that its fusions equal those of a layer that is left over."""
    body = Block(arg_types=[value.type for value in piece.inputs])
    names: dict[SSAValue, SSAValue] = dict(zip(piece.inputs, body.args, strict=True))
    ops = sorted(spine.ops_of(piece), key=positions.__getitem__)
    body.add_ops(op.clone(names) for op in ops)
    return hlo.function_of(name, body, [names[value] for value in piece.outputs])
