"""Finds the loop in which JAX makes a permutation of LU's pivots, and writes it as a formula.

    for i in range(k): swap(p, i, pivots[i])   =>   p[r] = where r is, once the swaps are undone

The loop takes four kernels a step. The formula is element-wise, and so fuses into the solve.
"""

from collections.abc import Hashable
from typing import NamedTuple

from xdsl.ir import BlockArgument, SSAValue

from xhlo.analysis.demand import generic_index
from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.index import ZERO, Expr, Guard, Index, variable
from xhlo.dialects.ir.graph import replace, yielded
from xhlo.dialects.types.arrays import element_of, shape_of
from xhlo.dialects.types.elements import S32, S64
from xhlo.passes.simplify.folding import number_of

MOST_SWAPS = 32
"""The formula does as much for each element as the loop does for all."""

MOST_OPS = 100
"""Of the body. JAX's has half as many."""


class Element(NamedTuple):
    value: SSAValue
    at: Index


class Update(NamedTuple):
    guards: tuple[Guard, ...]
    new: Hashable
    old: Hashable


def replace_swaps(loop: hlo.WhileOp, trips: int) -> bool:
    """Replaces the loop if it is that one, and tells whether it was."""
    used = [result for result in loop.results if result.first_use]
    if len(used) != 1 or element_of(used[0]) is not S32 or not shape_of(used[0]):
        return False
    if trips > MOST_SWAPS or len(loop.body.block.ops) > MOST_OPS or loop.has_effects:
        return False
    start = loop.initial[used[0].index]
    rows = start.owner
    if not isinstance(rows, hlo.IotaOp) or rows.iota_dimension != len(shape_of(start)) - 1:
        return False
    if (pivots := _pivots_of(loop, used[0].index, trips)) is None:
        return False
    builder = Builder.before(loop)
    row, partners = Tensor(builder, start), Tensor(builder, pivots) - 1
    for i in reversed(range(trips)):
        partner = partners[..., i : i + 1].broadcast(row.shape)
        row = partner.where(row.equals(i), row.like(i).where(row.equals(partner), row))
    replace(loop, [row.value if x.first_use else loop.initial[x.index] for x in loop.results])
    return True


def _pivots_of(loop: hlo.WhileOp, position: int, trips: int) -> SSAValue | None:
    """The result of getrf by which each step swaps two elements of that part of the state."""
    state = loop.body.block.args[position]
    shape, reader = shape_of(state), _Reader(shape_of(state)[-1])
    *batch, row = at = generic_index(shape)
    found = reader.element(yielded(loop.body)[position], at)
    counters = (x for x in reader.indices if isinstance(x, Element) and _counts(loop, x.value))
    others = (x for x in reader.indices if isinstance(x, Element) and _lu_under(x.value))
    if (counter := next(counters, None)) is None or (pivot := next(others, None)) is None:
        return None
    i, j = (variable(x, 0, shape[-1] - 1) for x in (counter, pivot))
    first = Update((Guard(row - i, 0, 0),), Element(state, (*batch, j)), Element(state, at))
    swapped = Update((Guard(row - j, 0, 0),), Element(state, (*batch, i)), first)
    lu = _lu_under(pivot.value)
    assert lu is not None
    fits = shape_of(lu.results[1]) == (*shape[:-1], trips) and lu.routine.sizes["m"] == shape[-1]
    is_own = pivot.at == (*batch, variable(counter, 0, trips - 1))
    return lu.results[1] if fits and is_own and found == swapped else None


class _Reader:
    """Says in symbols which element of what a value holds, through all that only moves data.

    It takes every index to lie in [0, `count`), as the counter and the pivots do.
    """

    def __init__(self, count: int) -> None:
        self.count, self.indices = count, dict[Hashable, None]()

    def element(self, value: SSAValue, at: Index) -> Hashable:
        at, op = (
            tuple(i if n > 1 else ZERO for i, n in zip(at, shape_of(value), strict=True)),
            value.owner,
        )
        if (number := _number(value)) is not None:
            return number
        if isinstance(op, hlo.SelectOp) and _is_negative(op.pred, op.operands[2]):
            return self.element(op.operands[2], at)
        if isinstance(op, hlo.ConvertOp) and {*map(element_of, (op.operand, value))} <= {S32, S64}:
            return self.element(op.operand, at)
        if isinstance(op, hlo.ViewOp | hlo.DynamicSliceOp | hlo.GatherOp):
            (read,) = op.reads(at, (), self.lookup)
            return self.element(read.operand, read.at)
        if isinstance(op, hlo.DynamicUpdateSliceOp | hlo.ScatterOp) and _overwrites_once(op):
            new, old = op.reads(at, (ZERO,) * len(op.reduction_shape), self.lookup)
            guards = tuple(guard for guard in new.guards if not guard.always)
            return Update(guards, self.element(*new[:2]), self.element(*old[:2]))
        return Element(value, at)

    def lookup(self, indices: SSAValue, at: Index, low: int, high: int, /) -> Expr:
        if isinstance(index := self.element(indices, at), int):
            return Expr(min(max(index, low), high))
        self.indices[index] = None
        return variable(index, max(low, 0), min(high, self.count - 1))


def _number(value: SSAValue) -> int | None:
    while isinstance(value.owner, hlo.ViewOp):
        value = value.owner.operand
    return number if isinstance(number := number_of(value), int) else None


def _is_negative(test: SSAValue, index: SSAValue) -> bool:
    """Whether it is the test by which JAX lets an index count from the end."""
    op = test.owner
    return isinstance(op, hlo.CompareOp) and (op.direction, op.lhs, _number(op.rhs)) == (
        "LT",
        index,
        0,
    )


def _overwrites_once(op: hlo.DynamicUpdateSliceOp | hlo.ScatterOp) -> bool:
    if not isinstance(op, hlo.ScatterOp):
        return True
    takes_update = [*yielded(op.combiner)] == [*op.combiner.block.args[1:]]
    return takes_update and set(op.reduction_shape) <= {1}


def _counts(loop: hlo.WhileOp, value: SSAValue) -> bool:
    """Whether a value is state that starts at 0 and gains 1 in each step."""
    if not isinstance(value, BlockArgument) or value.block is not loop.body.block:
        return False
    step, first = yielded(loop.body)[value.index].owner, _number(loop.initial[value.index])
    is_wide = element_of(value) in (S32, S64) and not shape_of(value)
    return (
        is_wide
        and isinstance(step, hlo.AddOp)
        and (step.lhs, first, _number(step.rhs)) == (value, 0, 1)
    )


def _lu_under(value: SSAValue) -> hlo.LapackOp | None:
    """The factorisation, if the value is its pivots less 1."""
    op = value.owner
    if isinstance(op, hlo.SubtractOp) and isinstance(lu := op.lhs.owner, hlo.LapackOp):
        are_pivots = lu.routine.name == "getrf" and op.lhs is lu.results[1]
        return lu if are_pivots and _number(op.rhs) == 1 else None
    return None
