"""How a loop nest touches memory, from which a skeleton chooses its loops."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from xdsl.ir import Operation, SSAValue

from xhlo.analysis.demand import Trace, generic_index, symbols_in
from xhlo.dialects import hlo
from xhlo.dialects.index import Division, Expr, Guard, Index, Var, linearize, reshape_index
from xhlo.dialects.types.arrays import Dims, shape_of

Requests: TypeAlias = Callable[[Index], Iterable[tuple[SSAValue, Index]]]
"""The elements that one point of a nest asks for."""

_UNGUARDED = hlo.ElementwiseOp, hlo.ViewOp, hlo.ConstantOp, hlo.IotaOp, hlo.ReduceOp, hlo.DotOp


class Load(NamedTuple):
    value: SSAValue
    at: Index
    offset: Expr
    times: float


def elements_at(values: Sequence[SSAValue], shape: Dims) -> Requests:
    """The requests of a nest over `shape` that computes all of `values`, which have its size."""
    return lambda at: [(value, reshape_index(at, shape, shape_of(value))) for value in values]


def stride_of(expr: Expr, var: Var) -> int | None:
    """As `Expr.stride`, but a term that is looked up at a place that moves has none."""
    return (
        None
        if any(_moves(symbol.source, var) for symbol in symbols_in([expr]))
        else expr.stride(var)
    )


def _moves(place: Index | None, var: Var) -> bool:
    return any(stride_of(expr, var) != 0 for expr in place or ())


class Footprint:
    """A nest over `shape`, analysed as loops over `domain`: the same points, grouped otherwise."""

    def __init__(
        self,
        shape: Dims,
        requests: Requests,
        ops: Sequence[Operation],
        domain: Dims | None = None,
        stored: Dims | None = None,
    ) -> None:
        """`stored` is the shape of the array to which the first request goes, if not `shape`."""
        self.stored = stored
        self.shape, self.requests, self.ops = shape, requests, ops
        self.domain = tuple(n for n in shape if n != 1) if domain is None else domain
        self.at = generic_index(self.domain)
        self.counters = [Var(None, 0, 0) if not i.terms else i.variables()[0] for i in self.at]

    @cached_property
    def trace(self) -> Trace:
        return Trace.of(self.requests(self.point(self.at)), self.ops)

    @cached_property
    def store(self) -> Expr:
        """The position that a point writes."""
        point = self.point(self.at)
        if self.stored:
            return linearize(next(iter(self.requests(point)))[1], self.stored)
        return linearize(point, self.shape)

    @cached_property
    def loads(self) -> list[Load]:
        loads = self.trace.loads()
        return [Load(x, at, linearize(at, shape_of(x)), times) for x, at, times in loads]

    @property
    def guards(self) -> list[Guard]:
        return [] if all(isinstance(op, _UNGUARDED) for op in self.ops) else self.trace.guards

    def point(self, at: Sequence[Expr]) -> Index:
        """The index in the nest's shape of a point of the domain."""
        return reshape_index(at, self.domain, self.shape)

    def moved(self, expr: Expr, at: Sequence[Expr]) -> Expr:
        """An expression in the domain's counters, at another point."""
        return expr.substitute(dict(zip(self.counters, at, strict=True)).__getitem__)

    def index_of(self, load: Load, at: Sequence[Expr]) -> Index:
        return tuple(self.moved(i, at) for i in load.at)

    def transposed(self, across: int, along: int, distance: int) -> list[Load]:
        """The loads that move by 1 or 2 `across`, and jump at least `distance` `along`."""
        return [
            load
            for load in self.loads
            if load.offset.stride(self.counters[across]) in (1, 2)
            and abs(load.offset.stride(self.counters[along]) or 0) >= distance
            and all(var in self.counters for i in load.at for var in i.variables())
        ]

    @property
    def work(self) -> float:
        """Operations on elements, in all. A load or a store counts as two."""
        return self.trace.work + 2 * (
            sum(load.times for load in self.loads) + math.prod(self.domain)
        )

    @cached_property
    def expressions(self) -> list[Expr]:
        """All index arithmetic in the nest."""
        found = [self.store, *(load.offset for load in self.loads)]
        found += [guard.expr for guard in self.trace.guards]
        for value, elements in self.trace.needs.items():
            if isinstance(op := value.owner, hlo.IotaOp):
                found += [at[op.iota_dimension] for at in elements]
        return found

    def read_in_place(self) -> list[SSAValue]:
        """The inputs of which each point reads its own element and no other."""
        if not self.trace.is_complete:
            return []
        elsewhere = {load.value for load in self.loads if load.offset != self.store}
        return [load.value for load in self.loads if load.value not in elsewhere]

    def regrouped(self, keeps_first: bool = False) -> Footprint:
        """Splits dimensions that indices divide, and joins those that all indices take as one."""
        domain = regroup(self.domain, self.counters, self.expressions, keeps_first)
        if domain == self.domain:
            return self
        return Footprint(self.shape, self.requests, self.ops, domain, self.stored)


def regroup(
    sizes: Sequence[int],
    counters: Sequence[Var],
    expressions: Sequence[Expr],
    keeps_first: bool = False,
) -> Dims:
    """The fewest loops over the same points in which `expressions` need no division."""
    domain: list[int] = []
    for d, (size, var) in enumerate(zip(sizes, counters, strict=True)):
        divisors = _divisors(expressions, var, size) if d or not keeps_first else set[int]()
        if domain and not divisors and _is_continuous(expressions, counters[d - 1], var, size):
            domain[-1] *= size
            continue
        for divisor in sorted(divisors, reverse=True):
            if size % divisor == 0 and divisor < size:
                domain, size = [*domain, size // divisor], divisor
        domain.append(size)
    return tuple(domain)


def _divisors(expressions: Sequence[Expr], var: Var, size: int) -> set[int]:
    found: set[int] = set()
    pending: list[Any] = [atom for expr in expressions for atom in expr.terms]
    for atom in pending:
        if isinstance(atom, Division):
            pending += atom.dividend.terms
            if atom.dividend.terms.get(var) == 1 and size % atom.divisor == 0:
                found.add(atom.divisor)
    return found


def _is_continuous(expressions: Sequence[Expr], outer: Var, inner: Var, size: int) -> bool:
    for expr in expressions:
        step = expr.stride(inner)
        if step is None or expr.stride(outer) != step * size:
            return False
    return True
