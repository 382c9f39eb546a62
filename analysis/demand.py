"""Follows indexing rules without emitting code: which elements are needed, and how often.

Fusion's cost model and the skeletons' choice of loops both rest on it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any, NamedTuple

from xdsl.ir import Operation, OpResult, SSAValue

from xhlo.dialects.hlo import elementwise, functions
from xhlo.dialects.hlo.base import IndexedOp, Read, no_lookup
from xhlo.dialects.hlo.indexed import GatherOp, ScatterOp
from xhlo.dialects.hlo.movement import (
    ConcatenateOp,
    DynamicUpdateSliceOp,
    MovementOp,
    PadOp,
    ReshapeOp,
    ViewOp,
)
from xhlo.dialects.hlo.sources import ConstantOp, known_index
from xhlo.dialects.hlo.structure import WhileOp
from xhlo.dialects.index import ZERO, Expr, Guard, Index, variable
from xhlo.dialects.ir.graph import captured
from xhlo.dialects.types.arrays import Dims, element_of, rank_of, shape_of, squeezed
from xhlo.dialects.types.elements import Kind

UNROLLED_STEPS = 9
"""A reduction of up to this many steps becomes straight code."""

DEEPEST_NESTING = 10
"""In a kernel that we form. A branch costs a test or a mask, and a division may double an index."""

MOST_FOLLOWED = 32

BRANCH_SIZE = 3
"""Ops: the test, the branch and the choice of its result."""

_COSTS: Sequence[tuple[Any, float]] = (
    (ViewOp | ConstantOp, 0),
    (MovementOp, 2),
    (elementwise.DivideOp | functions.SqrtOp, 6),
    (elementwise.PowerOp | elementwise.RemainderOp | functions.Atan2Op, 50),
    (elementwise.FloorOp | elementwise.CeilOp | elementwise.IsFiniteOp, 1),
    (elementwise.FunctionOp | elementwise.RealFunctionOp | elementwise.RealBinaryOp, 20),
)


@cache
def _cost_of_class(op_class: type[Operation]) -> float:
    return next((cost for kinds, cost in _COSTS if issubclass(op_class, kinds)), 1)


def cost_of(op: Operation) -> float:
    """Roughly, the vector instructions that one element of an op takes, without its operands."""
    cost = _cost_of_class(type(op))
    if op.regions:
        cost = sum(cost_of(inner) for r in op.regions for inner in r.block.ops if inner.results)
        cost *= max(op.trip_count, 1) if isinstance(op, WhileOp) else 1
    elif op.operands and element_of(op.operands[0]).kind is Kind.COMPLEX:
        cost *= 4
    return cost * math.prod(op.reduction_shape) if isinstance(op, IndexedOp) else cost


def size_of(op: Operation) -> int:
    """Roughly, the ops of the code for one element of an op, without its operands.

    A math function is one, since a kernel that needs it often calls one copy.
    """
    if isinstance(op, (ViewOp, ConstantOp)):
        return 0
    if isinstance(op, ConcatenateOp):
        return BRANCH_SIZE * (len(op.inputs) - 1)
    if isinstance(op, (PadOp, DynamicUpdateSliceOp)):
        return BRANCH_SIZE
    if op.regions:
        inner = (each for region in op.regions for each in region.block.ops if each.results)
        return sum(map(size_of, inner), 1) * unrolled_steps(op)
    return 1 if isinstance(op, elementwise.ElementwiseOp) else unrolled_steps(op)


def unrolled_steps(op: object) -> int:
    """How often the code of an op's reads is emitted: once a step, if its reduction is short."""
    steps = math.prod(op.reduction_shape) if isinstance(op, IndexedOp) else 1
    return steps if steps <= UNROLLED_STEPS else 1


def nesting_of(op: Operation) -> int:
    """Inside how many branches, loops or divisions an op may ask for its operands' elements."""
    if isinstance(op, elementwise.ElementwiseOp):
        return 0
    if isinstance(op, ReshapeOp):
        return 2 * (squeezed(shape_of(op.operand)) != squeezed(shape_of(op.result)))
    if isinstance(op, ConcatenateOp):
        return (len(op.inputs) - 1).bit_length()
    reduced = op.reduction_shape if isinstance(op, IndexedOp) else ()
    return len(squeezed(reduced)) + isinstance(op, PadOp | DynamicUpdateSliceOp | ScatterOp)


class Symbol(NamedTuple):
    """The key of a variable in this analysis."""

    name: Hashable
    trips: float
    """How often the variable changes in one run of the kernel."""
    source: Index | None = None
    """For a term that is looked up in data, where it is looked up."""


def symbols_in(index: Iterable[Expr]) -> list[Any]:
    return [var.key for expr in index for var in expr.variables()]


def trips_of(index: Index) -> float:
    """How often an element is computed, once it is hoisted as far as its index allows."""
    return max([symbol.trips for symbol in symbols_in(index)], default=1)


def copies_of(index: Index) -> int:
    """How often an element is emitted, once the short reductions in its index are unrolled."""
    copies = 1
    for var in {var for expr in index for var in expr.variables()}:
        symbol: Any = var.key
        if unrolled_steps(symbol.name[0]) > 1:
            copies *= var.high + 1
    return copies


def generic_index(shape: Sequence[int], name: Hashable = None, outer: float = 1) -> Index:
    """The counters of a loop nest over `shape`. Dimensions of size 1 make no difference to them."""
    return _unnamed_index(tuple(shape), outer) if name is None else _counters(shape, name, outer)


@lru_cache(maxsize=1024)
def _unnamed_index(shape: Dims, outer: float) -> Index:
    """Only these are remembered, since a name may be an op, which keeps its module alive."""
    return _counters(shape, None, outer)


def _counters(shape: Sequence[int], name: Hashable, outer: float) -> Index:
    index: list[Expr] = []
    level = 0
    for size in shape:
        outer, level = outer * size, level + (size > 1)
        index.append(variable(Symbol((name, level), outer), 0, size - 1) if size > 1 else ZERO)
    return tuple(index)


def demands(op: Operation, at: Index) -> Sequence[Read]:
    """All that element `at` of an op reads at any step of its reduction, indices included."""
    if isinstance(op, (elementwise.ElementwiseOp, ViewOp)) and not op.regions:
        return op.reads(at, (), no_lookup)
    if not isinstance(op, IndexedOp):
        reads = [Read(operand, generic_index(shape_of(operand))) for operand in op.operands]
    else:
        reads: list[Read] = []

        def lookup(indices: SSAValue, place: Index, low: int, high: int, /) -> Expr:
            reads.append(Read(indices, place))
            symbol = Symbol((indices, place), trips_of(place), place)
            return known_index(indices, place, low, high) or variable(symbol, low, high)

        step = generic_index(op.reduction_shape, op, trips_of(at)) if op.reduction_shape else ()
        reads += op.reads(at, step, lookup)
        if isinstance(op, GatherOp | ScatterOp) and not op.slices.indexed_dims:
            reads.append(Read(op.indices, (ZERO,) * rank_of(op.indices)))
    for value in captured(*op.regions):
        reads.append(Read(value, generic_index(shape_of(value), value, trips_of(at))))
    return reads


def share_of(guards: Iterable[Guard]) -> float:
    """The share of the time that guards hold, if their expressions spread evenly."""
    share = 1.0
    for expr, low, high in guards:
        share *= max(min(high, expr.high) - max(low, expr.low) + 1, 0) / (expr.high - expr.low + 1)
    return share


@dataclass
class Trace:
    """What computing some elements of a fusion involves."""

    needs: dict[SSAValue, dict[Index, float]] = field(default_factory=dict[SSAValue, Any])
    """For each value, the elements needed, and the share of the time that guards let it happen."""
    guards: list[Guard] = field(default_factory=list[Guard])
    work_at: dict[Index, float] = field(default_factory=lambda: defaultdict(float))
    """The instructions for all elements that have one index."""
    is_complete: bool = True
    """False if some value is needed at so many indices that not all were followed."""

    @staticmethod
    def of(requests: Iterable[tuple[SSAValue, Index]], ops: Sequence[Operation]) -> Trace:
        """Follows `requests` through `ops`, which are in program order."""
        trace = Trace()
        for value, at in requests:
            trace.needs.setdefault(value, {})[at] = 1
        for op in reversed(ops):
            wanted: dict[Index, float] = {}
            for result in op.results:
                wanted.update(trace.needs.get(result, ()))
            cost = cost_of(op) if wanted else 0
            trace.is_complete &= len(wanted) <= MOST_FOLLOWED
            for at, share in list(wanted.items())[:MOST_FOLLOWED]:
                trace.work_at[at] += trips_of(at) * share * cost
                for value, index, guards in demands(op, at):
                    needed = trace.needs.setdefault(value, {})
                    needed[index] = share * share_of(guards) if guards else share
                    trace.guards += guards
        return trace

    @property
    def work(self) -> float:
        return sum(self.work_at.values())

    def loads(self) -> Iterator[tuple[SSAValue, Index, float]]:
        """Each element that comes from memory, and how many times it does."""
        for value, elements in self.needs.items():
            if not isinstance(value, OpResult):
                yield from ((value, at, trips_of(at) * share) for at, share in elements.items())
