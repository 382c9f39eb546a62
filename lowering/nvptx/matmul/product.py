"""A contraction as matrices: `result[b, i, j] = sum(left[b, i, k] * right[b, j, k])`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

from xdsl.ir import SSAValue

from xhlo.analysis.contraction import Axes, Contraction, product_type
from xhlo.analysis.footprint import Footprint
from xhlo.analysis.fusion import Fusion
from xhlo.dialects import hlo, loop
from xhlo.dialects.index import Expr, Index, Var, variable
from xhlo.dialects.types.arrays import Dims, bytes_of, element_of
from xhlo.dialects.types.elements import F32, Element
from xhlo.runtime.cuda.abi import BUFFER_ALIGNMENT


class FlatProduct(Contraction):
    """The right operand is the one that has the result's last dimension."""

    def __init__(self, fusion: Fusion) -> None:
        super().__init__(fusion)
        roles = (Axes.of([axis for axis, _ in role]) for role in self.roles())
        self.batch, *own = (axes.flattened for axes in roles)
        in_memory = sorted(self.summed.axes.members, key=lambda axis: self.dimensions(0, [axis]))
        self.reduction = Axes.of(in_memory).flattened
        """It runs as the `lhs` lies in memory."""
        self.length, self.total = self.reduction.size, product_type(self.op)
        values = [_unwidened(operand, self.total) for operand in self.op.operands]
        lhs, rhs = map(element_of, values)
        self.is_narrow = loop.SUMS_OF.get((lhs, rhs)) is self.total and lhs is not F32
        """Whether the operands have 16 or 8 bits, and the tensor cores multiply them exactly."""
        values = values if self.is_narrow else self.op.operands
        operands = [FlatOperand(self, side, values[side], own[side]) for side in (0, 1)]
        self.left, self.right = sorted(operands, key=lambda operand: operand.last_dimension)

    @property
    def suits_tensor_cores(self) -> bool:
        """They cut f32 to TF32, which must either change nothing or be allowed."""
        values = self.left.value, self.right.value
        is_single = self.total is F32 and all(element_of(value) is F32 for value in values)
        may_cut = self.fusion.target.fast_math or all(map(_is_tf32, values))
        return self.is_narrow or (is_single and may_cut)

    def result_lanes(self, most: int) -> int:
        """How many neighbours in a row of the product are neighbours in the result too."""
        return math.gcd(most, self.right.extent, *(a.size for a in self.right.axes.members[-1:]))

    def result_index(self, batch: Expr, i: Expr, j: Expr) -> Index:
        own = self.left.axes.moves([i]) + self.right.axes.moves([j])
        return self.result(self.batch.moves([batch]) + own).at


def _unwidened(value: SSAValue, total: Element) -> SSAValue:
    op = value.owner
    return op.operand if isinstance(op, hlo.ConvertOp) and element_of(value) is total else value


def _is_tf32(value: SSAValue) -> bool:
    while isinstance(op := value.owner, hlo.ViewOp):
        value = op.operand
    return isinstance(op, hlo.ReducePrecisionOp) and op.mantissa_bits <= 10


class FlatOperand:
    """A batch of matrices, of `extent` by the length of the reduction."""

    def __init__(self, product: FlatProduct, side: int, value: SSAValue, axes: Axes) -> None:
        self.product, self.side, self.value, self.axes = product, side, value, axes
        self.extent = axes.size
        self.shape: Dims = product.batch.size, self.extent, product.length
        self.last_dimension = max((d for axis in axes.members for d in axis.step), default=-1)

    def read(self, batch: Expr, i: Expr, k: Expr) -> hlo.Read:
        product = self.product
        moves = product.batch.moves([batch]) + self.axes.moves([i]) + product.reduction.moves([k])
        return product.operand(self.side, moves)._replace(operand=self.value)

    def footprint(self) -> Footprint:
        ops = self.product.fusion.ops
        return Footprint(self.shape, lambda at: [self.read(*at)[:2]], ops, self.shape)

    @cached_property
    def access(self) -> tuple[bool, int]:
        """Whether memory runs along k, and how many neighbours one load can take."""
        footprint = self.footprint()
        load = max(footprint.loads, key=lambda load: bytes_of(load.value), default=None)
        offset = load.offset if load else footprint.store

        def first_step(counter: Var) -> float:
            start, following = (
                offset.substitute(lambda var, step=step: Expr(var.low + step * (var == counter)))
                for step in (0, 1)
            )
            return abs((following - start).constant) or math.inf

        d = min((2, 1), key=lambda d: first_step(footprint.counters[d]))
        lanes = math.gcd(BUFFER_ALIGNMENT // element_of(self.value).size, self.shape[d])
        guards = [guard.expr for guard in self.read(*footprint.at).guards]
        while lanes > 1 and not _is_run(offset, guards, footprint.counters[d], lanes):
            lanes //= 2
        return d == 2, lanes


def _is_run(offset: Expr, guards: Sequence[Expr], counter: Var, lanes: int) -> bool:
    """Whether each `lanes` steps of a counter read neighbours, which all exist or all do not."""
    lane = variable("lane", 0, lanes - 1)
    split = variable("vector", 0, counter.high // lanes) * lanes + lane

    def stride(expr: Expr) -> int | None:
        in_lanes = expr.substitute(lambda var: split if var == counter else Expr(0, {var: 1}))
        return in_lanes.stride(*lane.variables())

    return stride(offset) == 1 and all(stride(guard) == 0 for guard in guards)
