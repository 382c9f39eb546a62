"""A dot or a convolution as a sum of products over axes, taken from its indexing rule."""

from __future__ import annotations

from functools import cached_property
from itertools import chain

from xdsl.ir import SSAValue

from xhlo.analysis.demand import generic_index
from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import no_lookup
from xhlo.dialects.index import Guard, Index, inside, reshape_index, weighted_sum
from xhlo.dialects.types.arrays import element_of, shape_of
from xhlo.dialects.types.counts import ceil_div
from xhlo.dialects.types.elements import F32, S32, Element, Kind
from xhlo.lowering.cpu.matmul.axes import Axes, Axis, Moves
from xhlo.lowering.elemental.folds import product_type
from xhlo.lowering.kernel.kernel import FusionLowering


def parts_of(element: Element) -> int:
    """Complex numbers are kept as two real ones, so that their products need no shuffles."""
    return 1 + (element.kind is Kind.COMPLEX)


def _exact_depth(op: hlo.ProductOp) -> int:
    """How many products of small integers f32 sums exactly, as its units are faster. Or else 0."""
    if element_of(op.result).kind not in Kind.INTEGER:
        return 0
    bound = 1
    for operand in op.operands:
        element = element_of(operand)
        if isinstance(widening := operand.owner, hlo.ConvertOp) and element.kind is Kind.SIGNED:
            element = min(element, element_of(widening.operand), key=_magnitude)
        bound *= _magnitude(element)
    return (1 << 24) // bound if bound <= 1 << 16 else 0


def _magnitude(element: Element) -> int:
    return max(map(abs, element.limits)) if element.kind in Kind.INTEGER else 1 << 64


class Product:
    """The anchor of a fusion, and its axes."""

    def __init__(self, fusion: FusionLowering) -> None:
        op = fusion.anchor(hlo.ProductOp)
        self.fusion, self.op, self.shape = fusion, op, shape_of(op.result)
        self.ops = [each for each in fusion.uncomputed if each is not op]
        wide = product_type(op)
        self.total: Element = S32 if wide.kind in Kind.INTEGER and wide.bits < 32 else wide
        """Of the sums. Vector units are no faster on narrower integers."""
        self.exact_depth = _exact_depth(op)
        self.element = F32 if self.exact_depth else self.total
        """In which a tile multiplies and adds."""
        self.parts = parts_of(self.element)
        self.lanes = fusion.target.vector_bits // self.element.part.bits
        self.origin = [0] * (len(self.shape) + len(op.reduction_shape))
        self.phased: list[int] = []
        """The coordinates that the axes may take out of their range."""
        self.spacings: dict[int, int] = {}
        """The spatial dimensions along which holes are stepped over, each with its dilation."""
        splits = {d: [Axis(n, {d: 1})] for d, n in enumerate((*self.shape, *op.reduction_shape))}
        if isinstance(op, hlo.ConvolutionOp):
            self._split_convolution(op, splits)
        axes = [[axis for axis in found if axis.size > 1] for found in splits.values()]
        self.kept = list(chain(*axes[: len(self.shape)]))
        self.swept = list(chain(*axes[len(self.shape) :]))

    def _split_convolution(self, op: hlo.ConvolutionOp, splits: dict[int, list[Axis]]) -> None:
        """Makes an axis of the groups, and steps over the holes of a dilated input.

        With holes, the results whose windows first meet an element at the same tap form a phase,
        which is a convolution without any.
        """
        feature, groups = op.result_dims[1], op.feature_group_count * op.batch_group_count
        width = self.shape[feature] // groups
        splits[feature] = [Axis(groups, {feature: width}), Axis(width, {feature: 1})]
        for k, (d, spacing) in enumerate(zip(op.result_dims[2:], op.base_dilations, strict=True)):
            if spacing > 1 and op.strides[k] == op.window_dilations[k] == 1:
                tap, self.origin[d] = len(self.shape) + k, op.low[k] % spacing
                places = ceil_div(self.shape[d] - self.origin[d] + spacing - 1, spacing)
                splits[d] = [Axis(spacing, {d: -1, tap: 1}), Axis(places, {d: spacing})]
                splits[tap] = [Axis(ceil_div(op.reduction_shape[k], spacing), {tap: spacing})]
                self.phased += [d, tap]
                self.spacings[k] = spacing

    def _point(self, moves: Moves) -> tuple[Index, Index]:
        point = tuple(
            weighted_sum(((move, 1) for d, move in moves if d == k), start)
            for k, start in enumerate(self.origin)
        )
        return point[: len(self.shape)], point[len(self.shape) :]

    def _guards(self, index: Index, first: int) -> tuple[Guard, ...]:
        sizes = *self.shape, *self.op.reduction_shape
        checked = [d for d in self.phased if 0 <= d - first < len(index)]
        return inside([index[d - first] for d in checked], [sizes[d] for d in checked])

    def factor(self, side: int, moves: Moves) -> hlo.Read:
        """The element that operand number `side` contributes at a point."""
        read = self._read(side, moves)
        # The ranges of a block's counters may overshoot where its points cannot.
        shape = shape_of(read.operand)
        needless = [Guard(read.at[d], 0, shape[d] - 1) for d in self._safe_dimensions[side]]
        return read._replace(guards=tuple(g for g in read.guards if g not in needless))

    def _read(self, side: int, moves: Moves) -> hlo.Read:
        return self.op.reads(*self._point(moves), no_lookup)[side]

    @cached_property
    def _safe_dimensions(self) -> list[list[int]]:
        """Of each operand, those that no point of the axes can leave."""
        axes = Axes.of(self.kept + self.swept)
        reads = (self._read(side, axes.moves(generic_index(axes.shape))) for side in (0, 1))
        return [
            [d for d, n in enumerate(shape_of(operand)) if Guard(at[d], 0, n - 1).always]
            for operand, at, _ in reads
        ]

    def in_window(self, moves: Moves) -> tuple[Guard, ...]:
        """Whether the sweep has this point. Some phases of a convolution have a tap less."""
        return self._guards(self._point(moves)[1], len(self.shape))

    def result(self, moves: Moves) -> hlo.Read:
        """The element to which a point contributes."""
        at, _ = self._point(moves)
        return hlo.Read(self.op.result, at, self._guards(at, 0))

    def outputs(self, at: Index) -> list[tuple[SSAValue, Index]]:
        """The elements of the fusion's results that follow from one of the product."""
        return [(v, reshape_index(at, self.shape, shape_of(v))) for v in self.fusion.outputs]
