"""Sees a product as a batch of matrix products, and tells what each matrix costs to touch.

An axis of the result on which only the left factor depends is a row, one on which only the right
does is a column, and any other belongs to the batch. The axes of the sweep are the depth.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from xhlo.analysis.demand import Trace, cost_of, generic_index
from xhlo.analysis.footprint import regroup, stride_of
from xhlo.dialects import hlo
from xhlo.dialects.index import Expr, Var, linearize
from xhlo.dialects.types.arrays import bytes_of, element_of, shape_of
from xhlo.dialects.types.elements import PRED, Kind
from xhlo.lowering.cpu.matmul.axes import Axes, Axis
from xhlo.lowering.cpu.matmul.product import Product
from xhlo.lowering.vector.memory import WIDEST_STRIDE


class Matrix:
    """What reading a factor involves at a general point, or writing the fusion's results."""

    def __init__(self, product: Product, read: hlo.Read) -> None:
        is_result = read.operand is product.op.result
        trace = Trace.of(product.outputs(read.at) if is_result else [read[:2]], product.ops)
        computed: dict[SSAValue, Operation] = {
            value: op for op in product.ops for value in op.results
        }
        self.own = linearize(read.at, shape_of(read.operand))
        self.loads: list[tuple[SSAValue, Expr]] = []
        self.work = 2.0 * (element_of(read.operand) not in (product.element, PRED))
        """Instructions for an element, besides its loads."""
        for value, elements in trace.needs.items():
            if value in computed:
                self.work += cost_of(computed[value]) * sum(elements.values())
            elif value is not product.op.result:
                self.loads += [(value, linearize(at, shape_of(value))) for at in elements]
        self.work += 2 * (product.element.kind is Kind.COMPLEX)
        by_size = sorted(self.loads, key=lambda load: -bytes_of(load[0]))
        self.offsets = [self.own] * is_result + [offset for _, offset in by_size]
        """The one that matters most is the first."""
        self.guards = [guard.expr for guard in (*read.guards, *trace.guards)]
        self.bytes = sum(map(bytes_of, dict(self.loads)))
        self._strides: dict[Var, float] = {}
        self._is_flat: dict[Group, bool] = {}
        self._costs: dict[tuple[Var, int], float] = {}

    def stride(self, var: Var) -> float:
        if var not in self._strides:
            stride = stride_of(self.offsets[0], var) if self.offsets else 0
            self._strides[var] = math.inf if stride is None else abs(stride)
        return self._strides[var]

    def is_flat(self, group: Group) -> bool:
        """Whether one loop over all of a group's axes would do for this matrix."""
        if group not in self._is_flat:
            loops = regroup(group.axes.shape, group.variables, self.offsets + self.guards)
            self._is_flat[group] = len(loops) == 1
        return self._is_flat[group]

    def cost(self, var: Var, lanes: int) -> float:
        """Instructions for a vector of elements along `var`."""
        if (var, lanes) in self._costs:
            return self._costs[var, lanes]
        masks = sum(stride_of(expr, var) != 0 for expr in self.guards)
        cost = self.work + 2 * len(self.guards) + 3 * masks
        for offset in self.offsets:
            stride = stride_of(offset, var)
            gap = math.inf if stride is None else abs(stride)
            cost += 2.5 * lanes if gap > WIDEST_STRIDE else max(3 * gap - 2, 1)
        return self._costs.setdefault((var, lanes), max(cost, 1))

    @property
    def scalar_cost(self) -> float:
        return max(self.work + 3 * len(self.guards) + len(self.offsets), 1)


class Group:
    """Axes, and the counters that stand for their loops in the analysis."""

    def __init__(self, axes: Axes, name: str) -> None:
        counters = generic_index(axes.shape, name)
        self.axes, self.size, self.moves = axes, axes.size, axes.moves(counters)
        self.variables = [(*i.variables(), Var(None, 0, 0))[0] for i in counters]
        self.innermost = self.variables[-1]


class Matrices(NamedTuple):
    """`result[batch, row, column] = sum(left[batch, row, depth] * right[batch, depth, column])`"""

    product: Product
    batch: Group
    rows: Group
    columns: Group
    depth: Group
    left: Matrix
    right: Matrix
    result: Matrix
    left_side: int = 0
    """Which operand of the op the left factor is."""
    is_shared: bool = False
    """Whether the columns are batch axes, so that the left factor depends on them too."""

    @staticmethod
    def of(product: Product) -> Matrices:
        kept, swept = Group(Axes.of(product.kept), "kept"), Group(Axes.of(product.swept), "k")
        left, right, result = _matrices(product, kept, swept)
        taps = [guard.expr for guard in product.in_window(kept.moves + swept.moves)]
        reads = [product.factor(side, kept.moves + swept.moves) for side in (0, 1)]
        roles: dict[tuple[bool, ...], list[tuple[Axis, Var]]] = {}
        for axis, var in zip(product.kept, kept.variables, strict=False):
            role = tuple(_occurs(var, [*read.at, *_tested(read), *taps]) for read in reads)
            roles.setdefault(role, []).append((axis, var))
        rows, columns = roles.pop((True, False), []), roles.pop((False, True), [])
        heights = [math.prod(axis.size for axis, _ in free) for free in (rows, columns)]
        depth = list(zip(product.swept, swept.variables, strict=False))

        def arrange(axes: Sequence[tuple[Axis, Var]], model: Matrix) -> Axes:
            """Orders axes as `model` lies in memory, in as few loops as suit all three matrices."""
            # Along an axis that it repeats, nothing is contiguous, so that goes outside.
            ordered = sorted(axes, key=lambda pair: -(model.stride(pair[1]) or math.inf))
            members, counters = tuple(axis for axis, _ in ordered), [var for _, var in ordered]
            expressions = left.offsets + right.offsets + result.offsets
            if members and members[-1].size >= product.lanes:
                # For a shorter loop, to mask more lanes is better than to leave them empty.
                expressions += left.guards + right.guards + result.guards
            shape = regroup([axis.size for axis in members], counters, expressions)
            return Axes(members, shape or (1,))

        # A tap that a phase lacks is skipped as a whole block.
        optional = Axes.of([axis for axis, var in depth if _occurs(var, taps)])
        sure = [(axis, var) for axis, var in depth if not _occurs(var, taps)]
        deep = arrange(sure, left if heights[0] >= heights[1] else right)
        if single := len(optional.members):
            deep = Axes(optional.members + deep.members, optional.shape + deep.shape, single)
        batch, row, column, deep = groups = [
            Group(arrange(list(chain(*roles.values())), result), "batch"),
            Group(arrange(rows, left), "row"),
            Group(arrange(columns, right), "column"),
            Group(deep, "depth"),
        ]
        return Matrices(product, batch, row, column, deep, *_matrices(product, *groups))

    def views(self) -> Iterator[Matrices]:
        """The ways to tell the axes along which vectors can run: the columns."""
        transposed = self._replace(
            rows=self.columns, columns=self.rows, left=self.right, right=self.left, left_side=1
        )
        for view in (self, transposed):
            yield view
            if self.batch.size > view.columns.size < 8 and not self.product.phased:
                yield view._replace(batch=view.columns, columns=view.batch, is_shared=True)


def _matrices(product: Product, *groups: Group) -> tuple[Matrix, Matrix, Matrix]:
    moves = tuple(chain(*(group.moves for group in groups)))
    left, right = (Matrix(product, product.factor(side, moves)) for side in (0, 1))
    return left, right, Matrix(product, product.result(moves))


def _tested(read: hlo.Read) -> list[Expr]:
    return [guard.expr for guard in read.guards]


def _occurs(var: Var, expressions: Sequence[Expr]) -> bool:
    return any(var in expr.variables() for expr in expressions)
