"""Makes `while` loops lighter: less state, less work in the body, a known number of steps."""

from collections.abc import Sequence
from operator import attrgetter

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, BlockArgument, Operation, SSAValue
from xdsl.passes import ModulePass

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import has_effects
from xhlo.dialects.ir.dead_code import is_removable, remove_dead_ops
from xhlo.dialects.ir.graph import (
    body_of,
    copy_before,
    inputs_of,
    insert_before,
    move_before,
    replace,
    yielded,
)
from xhlo.dialects.ir.notes import hand_over
from xhlo.dialects.ir.search import ops_in
from xhlo.dialects.types.arrays import count_of, element_of
from xhlo.dialects.types.elements import Kind
from xhlo.passes.permutations import replace_swaps
from xhlo.passes.simplify.folding import constant_of

UNROLLED_TRIPS, UNROLLED_OPS = 8, 800

DEEPEST_SELECT = 4

_HOISTED = hlo.IndexedOp | hlo.MatrixOp | hlo.FftOp | hlo.SegmentSumOp | hlo.CallOp
"""A loop this short, in steps and in ops over all steps, is unrolled so that its steps can fuse."""

_first_use = attrgetter("first_use")


class SimplifyLoopsPass(ModulePass):
    """Moves invariant work out of loops, finds their trip counts, and unrolls short ones.

    State that never changes is used from outside, and state that nobody reads is dropped.
    """

    name = "hlo-simplify-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        simplify_loops(op)


def simplify_loops(root: Operation) -> None:
    for loop in reversed(ops_in(root, hlo.WhileOp)):
        _forward_invariant_state(loop)
        trips = _count_trips(loop)
        if trips is not None and _should_unroll(loop, trips):
            state: Sequence[SSAValue] = loop.initial
            for _ in range(trips):
                state = copy_before(loop, loop.body, state)
            replace(loop, state)
            continue
        if trips is not None and replace_swaps(loop, trips):
            continue
        if trips is not None:
            loop.set(trip_count=trips)
        _hoist_invariant_ops(loop)
        _drop_unused_state(loop)


def _forward_invariant_state(loop: hlo.WhileOp) -> None:
    for k, (first, following) in enumerate(zip(loop.initial, yielded(loop.body), strict=True)):
        if _is_one_of(following, {first, loop.body.block.args[k]}):
            for value in (loop.condition.block.args[k], loop.body.block.args[k], loop.results[k]):
                value.replace_all_uses_with(first)


def _is_one_of(value: SSAValue, choices: set[SSAValue], depth: int = DEEPEST_SELECT) -> bool:
    """Under `vmap`, a loop selects between the old and the new state, even if they are the same."""
    if value in choices or not (depth and isinstance(op := value.owner, hlo.SelectOp)):
        return value in choices
    return all(_is_one_of(each, choices, depth - 1) for each in op.operands[1:])


def _integer(value: SSAValue) -> int | None:
    array = constant_of(value)
    is_integer = array is not None and element_of(value).kind in Kind.INTEGER
    return int(array) if array is not None and is_integer and not array.ndim else None


def _count_trips(loop: hlo.WhileOp) -> int | None:
    """The trips of `i = first; i < limit; i += step`, or of the like with another comparison."""
    test = yielded(loop.condition)[0].owner
    if not isinstance(test, hlo.CompareOp) or test.lhs not in loop.condition.block.args:
        return None
    k = loop.condition.block.args.index(test.lhs)
    advance, counter = yielded(loop.body)[k].owner, loop.body.block.args[k]
    if not isinstance(advance, hlo.AddOp | hlo.SubtractOp) or advance.lhs is not counter:
        return None
    first, limit, step = _integer(loop.initial[k]), _integer(test.rhs), _integer(advance.rhs)
    if first is None or limit is None or not step or test.direction in ("EQ", "NE"):
        return None
    step *= 1 if isinstance(advance, hlo.AddOp) else -1
    if (step > 0) != (test.direction[0] == "L") or any(map(has_effects, loop.condition.ops)):
        return None
    stop = limit + (test.direction[1] == "E") * (1 if step > 0 else -1)
    trips = max(-((first - stop) // step), 0)
    low, high = element_of(counter).limits
    return trips if low <= first + trips * step <= high and trips < 1 << 62 else None


def _should_unroll(loop: hlo.WhileOp, trips: int) -> bool:
    ops = [op for op in loop.body.block.ops if not isinstance(op, hlo.ConstantOp)]
    fuses = all(isinstance(op, hlo.ElementwiseOp | hlo.ViewOp | hlo.ReturnOp) for op in ops)
    return trips <= 1 or (fuses and trips <= UNROLLED_TRIPS and trips * len(ops) <= UNROLLED_OPS)


def _hoist_invariant_ops(loop: hlo.WhileOp) -> None:
    """What would grow in memory stays, as fusion computes that for less than it costs to read.

    An inner loop has its inputs in memory anyway, and so takes those along.
    """
    for block in (loop.condition.block, loop.body.block):
        varying, staying = set[SSAValue](block.args), set[SSAValue]()
        for op in block.ops:
            if not (varying.isdisjoint(op.operands) and _can_hoist(op, varying)):
                varying.update(op.results)
            elif isinstance(op, hlo.WhileOp):
                for each in _with_producers(op):
                    move_before(loop, each)
                    staying.difference_update(each.results)
            elif _grows(op) or not staying.isdisjoint(inputs_of(op)):
                staying.update(op.results)
            else:
                move_before(loop, op)


def _can_hoist(op: Operation, varying: set[SSAValue]) -> bool:
    """A loop that is not counted might never end where the outer one takes no step."""
    is_counted = isinstance(op, hlo.WhileOp) and op.trip_count >= 0
    is_plain = is_counted or isinstance(op, _HOISTED)
    return is_plain and not has_effects(op) and varying.isdisjoint(inputs_of(op))


def _grows(op: Operation) -> bool:
    if isinstance(op, hlo.ConstantOp | hlo.PackOp | hlo.MatrixOp | hlo.FftOp):
        return False
    return sum(map(count_of, op.results)) > sum(map(count_of, inputs_of(op)))


def _with_producers(last: Operation) -> list[Operation]:
    """An op and those of its block that it needs, in order."""
    found, needed, op = [last], set(inputs_of(last)), last
    while op := op.prev_op:
        if not needed.isdisjoint(op.results):
            found.append(op)
            needed.update(inputs_of(op))
    return found[::-1]


def drop_unused_values(block: Block) -> None:
    """Removes dead ops, and the state of loops and results of branches that nobody reads."""
    for op in reversed(body_of(block)):
        if not any(map(_first_use, op.results)) and is_removable(op):
            block.erase_op(op)
        elif op.regions and isinstance(op, hlo.WhileOp | hlo.ConditionalOp):
            regions = op.regions
            if isinstance(op, hlo.WhileOp):
                _drop_unused_state(op)
            else:
                _drop_unused_results(op)
            for region in regions:
                drop_unused_values(region.block)


def _drop_unused_results(op: hlo.ConditionalOp) -> None:
    kept = [k for k, result in enumerate(op.results) if result.first_use]
    if len(kept) < len(op.results):
        for branch in op.branches:
            end = branch.block.last_op
            assert end is not None
            end.operands = [end.operands[k] for k in kept]
        _keep_results(op, op.operands, kept)


def _needed_state(loop: hlo.WhileOp) -> set[int]:
    """The positions in the state on which a used result, the condition or a side effect depends."""
    body, following = loop.body.block, yielded(loop.body)
    uses = zip(loop.results, loop.condition.block.args, strict=True)
    needed = {k for k, values in enumerate(uses) if any(map(_first_use, values))}
    doubtful = {arg for arg in body.args if arg.first_use and arg.index not in needed}
    pending, visited = [following[k] for k in needed], set[Operation]()
    effects = filter(has_effects, body.ops)
    while doubtful:
        if not pending:
            if (effect := next(effects, None)) is None:
                break
            pending += inputs_of(effect)
        elif isinstance(value := pending.pop(), BlockArgument) and value in doubtful:
            doubtful.remove(value)
            needed.add(value.index)
            pending.append(following[value.index])
        elif isinstance(op := value.owner, Operation) and op.parent is body and op not in visited:
            visited.add(op)
            pending += inputs_of(op)
    return needed


def _drop_unused_state(loop: hlo.WhileOp) -> None:
    condition, body = loop.condition.block, loop.body.block
    following, kept = yielded(loop.body), _needed_state(loop)
    if len(kept) == len(following):
        return

    order = sorted(kept)
    assert body.last_op is not None
    body.last_op.operands = [following[k] for k in order]
    remove_dead_ops(body)
    for k in reversed(range(len(following))):
        if k not in kept:
            for block in (condition, body):
                block.erase_arg(block.args[k])
    _keep_results(loop, [loop.initial[k] for k in order], order)


def _keep_results(op: hlo.HloOp, operands: Sequence[SSAValue], kept: Sequence[int]) -> None:
    """Replaces an op whose regions now yield only the values for the results `kept`."""
    regions = [op.detach_region(region) for region in op.regions]
    lighter = op.of(*operands, regions=regions, **op.settings)
    results = dict(zip(kept, insert_before(op, lighter), strict=True))
    hand_over(op, list(map(results.get, range(len(op.results)))))
    for k, result in results.items():
        op.results[k].replace_all_uses_with(result)
    op.detach()
    op.erase()
