"""A dot or a convolution as a sum of products over axes, read off its indexing rule.

    result[batch, row, column] = sum over k of lhs[batch, row, k] * rhs[batch, k, column]

An axis of the result on which only one operand depends is a row or a column, and any other belongs
to the batch. So layouts, strides, groups and a convolution's gradients need no cases of their own.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain, pairwise
from operator import mul
from typing import NamedTuple, TypeAlias

from xdsl.ir import Block, SSAValue

from xhlo.analysis.demand import generic_index
from xhlo.analysis.fusion import Fusion
from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import no_lookup
from xhlo.dialects.hlo.monoids import accumulator_of
from xhlo.dialects.index import ZERO, Expr, Guard, Index, Var, inside, reshape_index
from xhlo.dialects.types.arrays import Dims, count_of, element_of, shape_of, tensor
from xhlo.dialects.types.counts import ceil_div
from xhlo.dialects.types.elements import F32, F64, PRED, Element

Moves: TypeAlias = tuple[tuple[int, Expr], ...]
"""What to add to the coordinates of a point: those of the result, then those of the reduction."""

GPU_TILE = 128
"""The side of a GPU's tile of sums of up to 4 bytes. They take half of a thread's registers."""

LONGEST_FUSED = 128
"""Up to this k, what a fusion saves in memory traffic outweighs cuBLAS's faster products.

On an H200, a fused layer of f32 took 0.65 of the time with 64, and the same with 256.
"""


def product_type(op: hlo.ProductOp) -> Element:
    """The type in which a dot or a convolution multiplies and adds."""
    result = accumulator_of(element_of(op.result))
    return F64 if result is F32 and F64 in map(element_of, op.operands) else result


def suits_tiles(op: hlo.ProductOp) -> bool:
    """Whether it has numbers to multiply."""
    return element_of(op.result) is not PRED and all(map(count_of, (*op.operands, op.result)))


class Axis(NamedTuple):
    size: int
    step: Mapping[int, int]
    """What one step along it adds to each coordinate."""


@dataclass(frozen=True, eq=False)
class Axes:
    """Axes that have one role, and the `shape` of the loops that run over them."""

    members: tuple[Axis, ...]
    shape: Dims
    single: int = 0
    """How many leading loops take one step in any block."""

    @staticmethod
    def of(members: Sequence[Axis]) -> Axes:
        return Axes(tuple(members), tuple(axis.size for axis in members) or (1,))

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def flattened(self) -> Axes:
        return Axes(self.members, (self.size,)) if len(self.shape) > 1 else self

    def moves(self, at: Sequence[Expr]) -> Moves:
        sizes = tuple([axis.size for axis in self.members])
        steps = at if sizes == self.shape else reshape_index(at, self.shape, sizes)
        pairs = zip(self.members, steps, strict=True)
        return tuple((d, i * weight) for axis, i in pairs for d, weight in axis.step.items())


class Group:
    """Axes, and the counters that run through their points in an analysis.

    One loop may have several counters, so axes can be joined without a new analysis.
    """

    def __init__(self, axes: Axes, variables: Sequence[Var]) -> None:
        self.axes, self.size, self.variables = axes, axes.size, variables
        self.extents = tuple([var.high + 1 for var in variables])
        self.innermost = variables[-1] if variables else Var(None, 0, 0)

    @staticmethod
    def of(axes: Axes, name: str) -> Group:
        """With a new counter for each loop."""
        return Group(axes, [var for i in generic_index(axes.shape, name) for var in i.variables()])

    @property
    def counters(self) -> Index:
        return tuple([Expr(0, {var: 1}) for var in self.variables])

    @cached_property
    def moves(self) -> Moves:
        return Axes(self.axes.members, self.extents).moves(self.counters)

    @cached_property
    def loops(self) -> list[Sequence[Var]]:
        """The counters of each loop. There are none if some counter spans two loops."""
        points = list(accumulate(self.extents, mul, initial=1))
        ends = list(accumulate(self.axes.shape, mul, initial=1))
        if not set(ends) <= set(points):
            return []
        return [self.variables[a:b] for a, b in pairwise(map(points.index, ends))]


class Contraction:
    """The anchor of a `dot` fusion. Side 0 is its `lhs`, and side 1 its `rhs`."""

    def __init__(
        self, fusion: Fusion, skips_holes: bool = False, stored: Collection[SSAValue] = ()
    ) -> None:
        """The values that are `stored` count as if they were already in memory."""
        op = fusion.anchor(hlo.ProductOp)
        self.fusion, self.op, self.shape = fusion, op, shape_of(op.result)
        loaded = {*fusion.anchors, *(value.owner for value in stored)}
        self.ops = [o for o in fusion.ops if o not in loaded and not isinstance(o, hlo.UnpackOp)]
        """The producers and the consumers."""
        self._reads: dict[Moves, Sequence[hlo.Read]] = {}
        self.origin = [ZERO] * (len(self.shape) + len(op.reduction_shape))
        self.spacings: dict[int, int] = {}
        """The spatial dimensions along which holes are stepped over, each with its dilation."""
        self.phased: list[int] = []
        """The coordinates that the axes may then take out of their range."""
        splits = {d: [Axis(n, {d: 1})] for d, n in enumerate((*self.shape, *op.reduction_shape))}
        if isinstance(op, hlo.ConvolutionOp):
            feature, groups = op.result_dims[1], op.feature_group_count * op.batch_group_count
            width = self.shape[feature] // groups
            splits[feature] = [Axis(groups, {feature: width}), Axis(width, {feature: 1})]
            if skips_holes:
                self._split_phases(op, splits)
        axes = [[axis for axis in found if axis.size > 1] for found in splits.values()]
        self.kept = Group.of(Axes.of(list(chain(*axes[: len(self.shape)]))), "kept")
        self.summed = Group.of(Axes.of(list(chain(*axes[len(self.shape) :]))), "k")
        self.padding = self._overhang() if op.lhs in stored else None
        """The zeros before and after a stored `lhs`, which spare its readers all tests."""
        shape = map(sum, zip(shape_of(op.lhs), *self.padding or (), strict=True))
        self.padded: SSAValue = Block(arg_types=[tensor(list(shape), element_of(op.lhs))]).args[0]
        """Stands for that array, until a skeleton has made it."""

    def _overhang(self) -> tuple[Dims, Dims] | None:
        """How far a convolution's windows reach beyond each end of its input, if they do."""
        at = self._read(0, self.kept.moves + self.summed.moves).at
        low = tuple(max(-i.low, 0) for i in at)
        high = tuple(max(i.high + 1 - n, 0) for i, n in zip(at, shape_of(self.op.lhs), strict=True))
        return (low, high) if any(low + high) else None

    def _split_phases(self, op: hlo.ConvolutionOp, splits: dict[int, list[Axis]]) -> None:
        """Steps over the holes of a dilated input.

        The results whose windows first meet an element at the same tap form a phase, which is a
        convolution without holes.
        """
        for k, (d, spacing) in enumerate(zip(op.result_dims[2:], op.base_dilations, strict=True)):
            if spacing > 1 and op.strides[k] == op.window_dilations[k] == 1:
                tap, first = len(self.shape) + k, op.low[k] % spacing
                self.origin[d] = Expr(first)
                places = ceil_div(self.shape[d] - first + spacing - 1, spacing)
                splits[d] = [Axis(spacing, {d: -1, tap: 1}), Axis(places, {d: spacing})]
                splits[tap] = [Axis(ceil_div(op.reduction_shape[k], spacing), {tap: spacing})]
                self.phased += [d, tap]
                self.spacings[k] = spacing

    def roles(self) -> list[list[tuple[Axis, Var]]]:
        """The kept axes with their counters: the batch, the `lhs`'s own and the `rhs`'s own."""
        moves = self.kept.moves + self.summed.moves
        used = [
            {
                var
                for expr in (*at, *(g.expr for g in (*guards, *self.in_window(moves))))
                for var in expr.variables()
            }
            for _, at, guards in (self.operand(side, moves) for side in (0, 1))
        ]
        found: list[list[tuple[Axis, Var]]] = [[], [], []]
        for axis, var in zip(self.kept.axes.members, self.kept.variables, strict=False):
            on_lhs, on_rhs = var in used[0], var in used[1]
            found[0 if on_lhs == on_rhs else 1 if on_lhs else 2].append((axis, var))
        return found

    def _point(self, moves: Moves) -> tuple[Index, Index]:
        point = self.origin.copy()
        for d, move in moves:
            point[d] = move if point[d] is ZERO else point[d] + move
        return tuple(point[: len(self.shape)]), tuple(point[len(self.shape) :])

    def _guards(self, index: Index, first: int) -> tuple[Guard, ...]:
        sizes = *self.shape, *self.op.reduction_shape
        checked = [d for d in self.phased if 0 <= d - first < len(index)]
        return inside([index[d - first] for d in checked], [sizes[d] for d in checked])

    def operand(self, side: int, moves: Moves) -> hlo.Read:
        """The element that one side contributes at a point."""
        read = self._read(side, moves)
        if not (read.guards or self.padding):
            return read
        # The ranges of a block's counters may overshoot where its points cannot.
        shape, padding = shape_of(read.operand), self.padding if side == 0 else None
        safe = range(len(shape)) if padding else self._safe_dimensions[side]
        needless = [Guard(read.at[d], 0, shape[d] - 1) for d in safe]
        guards = tuple(g for g in read.guards if g not in needless)
        if padding:
            return hlo.Read(self.padded, tuple(map(Expr.__add__, read.at, padding[0])), guards)
        return read._replace(guards=guards)

    def dimensions(self, side: int, axes: Sequence[Axis]) -> list[int]:
        """The dimensions of an operand along which these axes move, in their order."""
        origin = self._read(side, ()).at
        steps = (tuple((d, Expr(n)) for d, n in axis.step.items()) for axis in axes)
        reads = (self._read(side, moves) for moves in steps)
        return [d for read in reads for d, i in enumerate(read.at) if i != origin[d]]

    def _read(self, side: int, moves: Moves) -> hlo.Read:
        if moves not in self._reads:
            self._reads[moves] = self.op.reads(*self._point(moves), no_lookup)
        return self._reads[moves][side]

    @cached_property
    def _safe_dimensions(self) -> list[list[int]]:
        """The dimensions of each operand in which every index is in bounds."""
        reads = (self._read(side, self.kept.moves + self.summed.moves) for side in (0, 1))
        return [
            [d for d, n in enumerate(shape_of(operand)) if Guard(at[d], 0, n - 1).always]
            for operand, at, _ in reads
        ]

    def in_window(self, moves: Moves) -> tuple[Guard, ...]:
        """Whether the reduction has this point. Some phases of a convolution have a tap less."""
        return self._guards(self._point(moves)[1], len(self.shape)) if self.phased else ()

    def result(self, moves: Moves) -> hlo.Read:
        """The element to which a point contributes."""
        at, _ = self._point(moves)
        return hlo.Read(self.op.result, at, self._guards(at, 0))

    def outputs(self, at: Index) -> list[tuple[SSAValue, Index]]:
        """The elements of the fusion's results that follow from one of the product."""
        return [(v, reshape_index(at, self.shape, shape_of(v))) for v in self.fusion.outputs]
