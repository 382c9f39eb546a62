"""Orders the axes of a product as its matrices lie in memory, and tells what each costs to read."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from xhlo.analysis.contraction import Axes, Axis, Group
from xhlo.analysis.demand import Trace, cost_of
from xhlo.analysis.footprint import regroup, stride_of
from xhlo.analysis.fusion import RowStage
from xhlo.dialects import hlo
from xhlo.dialects.hlo.schedules.cpu import Along, Side, Tiled
from xhlo.dialects.index import Expr, Var, linearize, strides
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import bytes_of, element_of, shape_of
from xhlo.dialects.types.elements import PRED, Kind
from xhlo.lowering.cpu.matmul.product import Product
from xhlo.lowering.vector.memory import WIDEST_STRIDE


class Matrix:
    """What reading an operand involves at a general point, or writing the fusion's results."""

    def __init__(self, product: Product, read: hlo.Read) -> None:
        is_result = read.operand is product.op.result
        trace = Trace.of(product.outputs(read.at) if is_result else [read[:2]], product.ops)
        self.own = linearize(read.at, shape_of(read.operand))
        self.loads: list[tuple[SSAValue, Expr]] = []
        self.work = 2.0 * (element_of(read.operand) not in (product.element, PRED))
        """Instructions for an element, besides its loads."""
        for value, elements in trace.needs.items():
            if isinstance(op := value.owner, Operation) and op in product.ops:
                self.work += cost_of(op) * sum(elements.values())
            elif op not in product.fusion.anchors:
                self.loads += [(value, linearize(at, shape_of(value))) for at in elements]
        self.work += 2 * (product.element.kind is Kind.COMPLEX)
        self.work += (self.work + 4) * (len(product.fields) - 1) * (not is_result)
        by_size = sorted(self.loads, key=lambda load: -bytes_of(load[0]))
        self.offsets = [self.own] * is_result + [offset for _, offset in by_size]
        """The one that matters most is the first."""
        self.guards = [guard.expr for guard in (*read.guards, *trace.guards)]
        self.bytes = sum(map(bytes_of, dict(self.loads)))
        self.is_packed = False
        """Whether it lies in the panels of `hlo.pack`."""
        self._forget()

    def _forget(self) -> None:
        self._strides: dict[Var, float] = {}
        self._is_flat: dict[Group, bool] = {}
        self._costs: dict[tuple[Group, int], float] = {}

    @property
    def panel(self) -> int:
        """The width of the panels that it is unpacked from, or else 0."""
        owners = [value.owner for value, _ in self.loads]
        return owners[0].width if len(owners) == 1 and isinstance(owners[0], hlo.UnpackOp) else 0

    def in_panels(self, *groups: Group) -> Matrix:
        """This matrix once it is packed: contiguous, along these groups in their order."""
        packed = copy.copy(self)
        counters = [counter for group in groups for counter in group.counters]
        packed.offsets = [linearize(counters, [n for group in groups for n in group.extents])]
        packed.is_packed = True
        packed._forget()
        return packed

    def stride(self, var: Var) -> float:
        if var not in self._strides:
            stride = stride_of(self.offsets[0], var) if self.offsets else 0
            self._strides[var] = math.inf if stride is None else abs(stride)
        return self._strides[var]

    def is_flat(self, group: Group) -> bool:
        """Whether one loop over all of a group's axes would do for this matrix."""
        if group not in self._is_flat:
            loops = regroup(group.extents, group.variables, self.offsets + self.guards)
            self._is_flat[group] = len(loops) <= 1
        return self._is_flat[group]

    def cost(self, group: Group, lanes: int) -> float:
        """Instructions for a vector of elements along a group's innermost loop."""
        if (group, lanes) in self._costs:
            return self._costs[group, lanes]
        masks = sum(any(stride_of(x, var) != 0 for var in group.loops[-1]) for x in self.guards)
        cost = self.work + 2 * len(self.guards) + 3 * masks
        for offset in self.offsets:
            stride = stride_of(offset, group.innermost)
            gap = math.inf if stride is None else abs(stride)
            cost += 2.5 * lanes if gap > WIDEST_STRIDE else max(3 * gap - 2, 1)
        return self._costs.setdefault((group, lanes), max(cost, 1))

    @property
    def scalar_cost(self) -> float:
        return max(self.work + 3 * len(self.guards) + len(self.offsets), 1)


class Matrices(NamedTuple):
    """`result[batch, row, column] = sum(left[batch, row, k] * right[batch, k, column])`"""

    product: Product
    batch: Group
    rows: Group
    columns: Group
    reduction: Group
    left: Matrix
    right: Matrix
    result: Matrix
    left_side: int = 0
    """The position of the left matrix among the op's operands."""
    is_shared: bool = False
    """Whether the columns are batch axes, so that the left operand depends on them too."""

    @staticmethod
    def of(product: Product) -> Matrices:
        kept, summed = product.kept, product.summed
        left, right, result = _matrices(product, kept, summed)
        finer = _split_by_divisions(summed, left.offsets + right.offsets)
        if finer and not product.phased:
            summed = finer
            left, right, result = _matrices(product, kept, summed)
        taps = [guard.expr for guard in product.in_window(kept.moves + summed.moves)]
        shared, rows, columns = product.roles()
        heights = [math.prod(axis.size for axis, _ in free) for free in (rows, columns)]
        reduction = list(zip(summed.axes.members, summed.variables, strict=False))

        def arrange(
            axes: Sequence[tuple[Axis, Var]], model: Matrix, still: float = math.inf
        ) -> Group:
            """Orders axes as `model` lies in memory, in as few loops as suit all three matrices."""
            # Along an axis that it repeats, nothing is contiguous. Its stride counts as `still`.
            ordered = sorted(axes, key=lambda pair: -(model.stride(pair[1]) or still))
            ordered = axes if isinstance(product.fusion, RowStage) else ordered  # As rows count.
            members, counters = tuple(axis for axis, _ in ordered), [var for _, var in ordered]
            expressions = left.offsets + right.offsets + result.offsets
            if members and members[-1].size >= product.lanes:
                # For a shorter loop, to mask more lanes is better than to leave them empty.
                expressions += left.guards + right.guards + result.guards
            shape = regroup([axis.size for axis in members], counters, expressions)
            return Group(Axes(members, shape or (1,)), counters)

        # A tap that a phase lacks is skipped as a whole block.
        optional = [(axis, var) for axis, var in reduction if _occurs(var, taps)]
        sure = [pair for pair in reduction if pair not in optional]
        deep = arrange(sure, left if heights[0] >= heights[1] else right, still=1.5)
        if optional:
            members, counters = zip(*optional, strict=True)
            shape = *(axis.size for axis in members), *deep.axes.shape
            axes = Axes(members + deep.axes.members, shape, len(members))
            deep = Group(axes, [*counters, *deep.variables])
        groups = [arrange(shared, result), arrange(rows, left), arrange(columns, right), deep]
        if not all(group.loops for group in groups):
            names = "batch", "row", "column", "reduction"
            groups = list(map(Group.of, (group.axes for group in groups), names))
            left, right, result = _matrices(product, *groups)
        batch, row, column, deep = groups
        return Matrices(product, batch, row, column, deep, left, right, result)

    def transposed(self) -> Matrices:
        """The same product, with the operands' roles swapped."""
        return self._replace(
            rows=self.columns, columns=self.rows, left=self.right, right=self.left, left_side=1
        )

    def along_batch(self) -> Matrices:
        """The same product with its batch as the columns, for the lanes to run along."""
        require(not self.product.phased, "vectors cannot run along the batch of a dilated input")
        return self._replace(batch=self.columns, columns=self.batch, is_shared=True)

    def in_streams(self, count: int) -> Matrices:
        """The same product, with k taking one step in each of so many equal parts in turn."""
        axes = self.reduction.axes
        require(axes.members and not axes.single, "this k cannot be dealt into streams")
        (size, step), *others = axes.members
        require(size % count == 0, f"k cannot be dealt into {count} equal streams")
        far = Axis(count, {d: n * size // count for d, n in step.items()})
        members = [axis for axis in (Axis(size // count, step), *others, far) if axis.size > 1]
        reduction = Group.of(Axes.of(members), "reduction")
        *sides, result = _matrices(self.product, self.batch, self.rows, self.columns, reduction)
        left, right = sides[::-1] if self.left_side else sides
        return self._replace(reduction=reduction, left=left, right=right, result=result)

    def with_right_packed(self) -> Matrices:
        return self._replace(right=self.right.in_panels(self.batch, self.reduction, self.columns))

    def viewed(self, schedule: Tiled) -> Matrices:
        view = self.transposed() if schedule.right is Side.LHS else self
        view = view.in_streams(schedule.streams) if schedule.streams > 1 else view
        if schedule.vectors is Along.BATCH:
            return view.along_batch()
        return view.with_right_packed() if view.right.panel else view


def _matrices(product: Product, *groups: Group) -> tuple[Matrix, Matrix, Matrix]:
    moves = tuple(chain(*(group.moves for group in groups)))
    left, right = (Matrix(product, product.operand(side, moves)) for side in (0, 1))
    return left, right, Matrix(product, product.result(moves))


def _split_by_divisions(group: Group, offsets: Sequence[Expr]) -> Group | None:
    """Splits the axes that offsets divide, as where a byte holds the weights of two steps."""
    members: list[Axis] = []
    for axis, var in zip(group.axes.members, group.variables, strict=False):
        sizes = regroup([axis.size], [var], offsets)
        for size, stride in zip(sizes, strides(sizes), strict=True):
            members.append(Axis(size, {d: step * stride for d, step in axis.step.items()}))
    return Group.of(Axes.of(members), "k") if len(members) > len(group.axes.members) else None


def _occurs(var: Var, expressions: Sequence[Expr]) -> bool:
    return any(var in expr.variables() for expr in expressions)
