"""Adds in full to a sum that may start with a -0, but only for as long as it holds one.

The zeros that a step adds turn each -0 outside its windows into +0, so that is a step or two.
"""

from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.ir.dead_code import is_removable
from xhlo.dialects.ir.graph import move_before, replace, yielded
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.elements import PRED, Kind, unsigned
from xhlo.passes.accumulate import sparse
from xhlo.passes.accumulate.finder import more_results


def only_grows(op: Operation, side: int) -> bool:
    """Whether `op` is one of the sums that are all that its loop does to that operand.

    Once its result holds no -0, its operand then holds none in any later step.
    """
    loop, element = op.parent_op(), element_of(op.results[0])
    if not isinstance(loop, hlo.WhileOp) or element.kind is not Kind.FLOAT or element.bits < 16:
        return False
    firsts, lasts = _summed_into(op.operands[side]), yielded(loop.body)
    states = (x for x in firsts if isinstance(x, BlockArgument) and x.block is loop.body.block)
    return any(op.results[0] in _summed_into(lasts[state.index]) for state in states)


def _summed_into(value: SSAValue) -> set[SSAValue]:
    """The value and its terms. It holds no -0 if any one of them holds none."""
    found, pending = {value}, [value]
    for each in pending:
        if isinstance(op := each.owner, hlo.AddOp | hlo.SubtractOp):
            terms = {*op.operands[: 2 if isinstance(op, hlo.AddOp) else 1]} - found
            found |= terms
            pending += terms
    return found


def add_until_clean(op: Operation, side: int, addend: sparse.Sparse) -> None:
    """Has the loop carry whether the sum holds a -0, and choose between the two ways by that."""
    loop, builder = op.parent_op(), Builder.before(op)
    assert isinstance(loop, hlo.WhileOp) and loop.body.block.last_op
    end = loop.body.block.last_op
    first = Builder.before(loop).constant(True, PRED).value
    _, is_dirty = (r.block.insert_arg(first.type, len(loop.initial)) for r in loop.regions)

    def in_full() -> list[Tensor]:
        (total,) = builder.insert(op.clone())
        bits = total.bitcast_convert(unsigned(total.element.bits))
        is_found = bits.equals(1 << total.element.bits - 1)
        return [total, is_found.reduce(Tensor.__or__, False, range(len(total.shape)))]

    def in_place() -> list[Tensor]:
        return [sparse.add(Tensor(builder, op.operands[side]), addend), builder.constant(0, PRED)]

    branches = [builder.region(each, ()) for each in (in_full, in_place)]
    total, flag = builder.emit(hlo.ConditionalOp, Tensor(builder, is_dirty), regions=branches)
    loop.operands, end.operands = [*loop.initial, first], [*end.operands, flag.value]
    more_results(loop, [first])
    replace(op, [total.value])
    _take_in_producers(branches[0].block)


def _take_in_producers(branch: Block) -> None:
    """Moves into a branch the ops before it that only it needs."""
    op = (choice := branch.parent_op()) and choice.prev_op
    while op and branch.first_op:
        users = {use.operation.parent for result in op.results for use in result.uses}
        op, current = op.prev_op, op
        if users == {branch} and is_removable(current):
            move_before(branch.first_op, current)
