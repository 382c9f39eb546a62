"""Patterns for concatenations and pads."""

from xdsl.ir import SSAValue

from xhlo.analysis.pieces import MANY_PIECES
from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor, concatenate
from xhlo.dialects.types.arrays import count_of, shape_of
from xhlo.passes.simplify.base import Pattern, Replacement, at
from xhlo.passes.simplify.slices import part_of, ranges_of


class NeedlessPieces(Pattern):
    """concatenate(a, empty, b) -> concatenate(a, b), and concatenate(x) -> x."""

    def rewrite(self, op: hlo.ConcatenateOp) -> Replacement:
        pieces = [x for x in op.inputs if shape_of(x)[op.dimension]] or op.inputs[:1]
        if len(pieces) == 1:
            return pieces[0]
        is_shorter = len(pieces) < len(op.inputs)
        return hlo.ConcatenateOp.of(*pieces, dimension=op.dimension) if is_shorter else None


class ConcatenateOfCopies(Pattern):
    """concatenate(x, x, x) -> broadcast(x), where x has size 1 along that dimension."""

    def rewrite(self, op: hlo.ConcatenateOp) -> Replacement:
        x = op.inputs[0]
        if shape_of(x)[op.dimension] > 1 or any(other is not x for other in op.inputs):
            return None
        return at(op, x).broadcast(shape_of(op.result))


class ConcatenateOfSlices(Pattern):
    """concatenate(x[0:2], x[2:5], y) -> concatenate(x[0:5], y)."""

    def rewrite(self, op: hlo.ConcatenateOp) -> Replacement:
        runs, d = list[list[SSAValue]](), op.dimension
        for x in op.inputs:
            if runs and _continues(runs[-1][-1], x, d):
                runs[-1].append(x)
            else:
                runs.append([x])
        if len(runs) == len(op.inputs):
            return None

        def joined(run: list[SSAValue]) -> Tensor:
            if len(run) == 1 or not isinstance(first := run[0].owner, hlo.SliceOp):
                return at(op, run[0])
            ranges = ranges_of(first)
            ranges[d] = range(first.starts[d], first.starts[d] + sum(shape_of(x)[d] for x in run))
            return part_of(at(op, first.operand), ranges)

        return concatenate(list(map(joined, runs)), d)


def _continues(first: SSAValue, second: SSAValue, d: int) -> bool:
    """Whether both are slices of one array, and the second follows the first along `d`."""
    a, b = first.owner, second.owner
    if not (isinstance(a, hlo.SliceOp) and isinstance(b, hlo.SliceOp) and a.operand is b.operand):
        return False
    ranges, size = ranges_of(a), shape_of(second)[d]
    ranges[d] = range(a.limits[d], a.limits[d] + size)
    return a.strides[d] == 1 and ranges == ranges_of(b)


class NestedConcatenate(Pattern):
    """concatenate(concatenate(a, b), c) -> concatenate(a, b, c), where the pieces are few."""

    def rewrite(self, op: hlo.ConcatenateOp) -> Replacement:
        pieces: list[SSAValue] = []
        for x in op.inputs:
            inner = x.owner
            if isinstance(inner, hlo.ConcatenateOp) and inner.dimension == op.dimension:
                pieces += inner.inputs if x.has_one_use() else [x]
            else:
                pieces.append(x)
        # Fusion can cut a tree of many pieces into kernels, but not one op.
        is_flatter = len(op.inputs) < len(pieces) <= MANY_PIECES
        return hlo.ConcatenateOp.of(*pieces, dimension=op.dimension) if is_flatter else None


class PadThatAddsNothing(Pattern):
    """pad(x) -> slice(x) or x, where no edge is positive and nothing goes between elements."""

    def rewrite(self, op: hlo.PadOp) -> Replacement:
        x = at(op, op.operand)
        has_gaps = any(gap and size > 1 for gap, size in zip(op.interior, x.shape, strict=True))
        if has_gaps or max(op.low + op.high, default=0) > 0:
            return None
        edges = zip(op.low, op.high, x.shape, strict=True)
        return part_of(x, [range(-low, size + high) for low, high, size in edges])


class PadOfEmpty(Pattern):
    """pad(x, c) -> broadcast(c), where x has no elements."""

    def rewrite(self, op: hlo.PadOp) -> Replacement:
        return None if count_of(op.operand) else at(op, op.padding).broadcast(shape_of(op.result))


class PadOfPad(Pattern):
    """pad(pad(x, c), c) -> pad(x, c), where both pad the same dimensions."""

    def rewrite(self, op: hlo.PadOp, inner: hlo.PadOp) -> Replacement:
        crops = min(inner.low + inner.high, default=0) < 0
        # `hlo-join-pieces` joins only pads along one dimension, so a pad gains no dimension.
        is_alike = op.padding is inner.padding and _padded(inner) <= _padded(op)
        if crops or any(op.interior) or not is_alike:
            return None
        low = list(map(int.__add__, op.low, inner.low))
        high = list(map(int.__add__, op.high, inner.high))
        return hlo.PadOp.of(*inner.operands, low=low, high=high, interior=inner.interior)


def _padded(op: hlo.PadOp) -> set[int]:
    return {d for d, row in enumerate(zip(op.low, op.high, op.interior, strict=True)) if any(row)}
