"""The patterns of `hlo-simplify` for dots and convolutions."""

from collections.abc import Sequence
from typing import Any

from xdsl.ir import SSAValue

from xhlo.analysis.contraction import product_type
from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.ir.shortcuts import set_results
from xhlo.dialects.types.arrays import Dims, count_of, element_of, rank_of, shape_of, tensor
from xhlo.dialects.types.elements import BF16, F16, F32, F64
from xhlo.passes.simplify.base import ANY, Pattern, Replacement, as_heir, at
from xhlo.passes.simplify.folding import splat_of
from xhlo.passes.simplify.laws import is_ordinary


class TransposeOfDot(Pattern):
    """(a @ b).T -> b.T @ a.T, which is one dot. The gradient of every weight matrix is such.

    Any transpose that ends in a dimension of `a` becomes one that keeps the last dimension last.
    """

    def rewrite(self, op: hlo.TransposeOp, dot: hlo.DotOp) -> Replacement:
        if not dot.result.has_one_use():
            return None
        batch, rank = len(dot.lhs_batch_dims), len(op.dimensions)
        split = batch + len(dot.lhs_free_dims)
        if not (batch < split < rank and op.dimensions[-1] == split - 1):
            return None
        order = *range(batch), *range(split, rank), *range(batch, split)
        (swapped,) = Builder.before(op).emit(
            hlo.DotOp,
            at(op, dot.rhs),
            at(op, dot.lhs),
            types=[tensor([shape_of(dot.result)[d] for d in order], element_of(dot.result))],
            lhs_batch_dims=dot.rhs_batch_dims,
            lhs_contracting_dims=dot.rhs_contracting_dims,
            rhs_batch_dims=dot.lhs_batch_dims,
            rhs_contracting_dims=dot.lhs_contracting_dims,
            **dot.requests(is_swapped=True),
        )
        return as_heir(swapped, dot).transpose(list(map(order.index, op.dimensions)))


class DotOfTranspose(Pattern, operand=ANY):
    """dot(transpose(a), b) -> dot(a, b) with other dimensions, where the result stays in order."""

    def rewrite(self, op: hlo.DotOp, turn: hlo.TransposeOp) -> Replacement:
        free = op.lhs_free_dims if op.lhs is turn.result else op.rhs_free_dims
        sources = [turn.dimensions[d] for d in free]
        return _reading_past(op, turn, turn.dimensions) if sources == sorted(sources) else None


class DotBetweenReshapes(Pattern):
    """reshape(dot(reshape(a), b)) -> reshape(dot(a, b)), where a's free dimensions were regrouped.

    That is how PyTorch multiplies a stack of rows by a matrix.
    """

    def rewrite(self, op: hlo.ReshapeOp, dot: hlo.DotOp) -> Replacement:
        if not (isinstance(flat := dot.lhs.owner, hlo.ReshapeOp) and dot.result.has_one_use()):
            return None
        old, new, free = shape_of(flat.result), shape_of(flat.operand), dot.lhs_free_dims
        if not free or free != tuple(range(free[0], free[-1] + 1)):
            return None
        start, stop, added = free[0], free[-1] + 1, len(new) - len(old)
        if start > stop + added or old[:start] != new[:start] or old[stop:] != new[stop + added :]:
            return None
        places = [d + added * (d >= stop) for d in range(len(old))]
        (whole,) = Builder.before(op).insert(_reading_past(dot, flat, places))
        return as_heir(whole, dot).reshape(shape_of(op.result))


def _reading_past(op: hlo.DotOp, view: hlo.ViewOp, places: Sequence[int]) -> hlo.DotOp:
    """A dot like `op` that reads the operand of a view, which has each dimension in its place."""
    side, operands, settings = op.operands.index(view.result), list(op.operands), op.settings
    operands[side] = view.operand
    for name in ("batch", "contracting"):
        key = f"{('lhs', 'rhs')[side]}_{name}_dims"
        settings[key] = [places[d] for d in settings[key]]
    dot = op.of(*operands, types=op.result_types, **settings)
    set_results(dot, dot.infer())  # It keeps the element type.
    return dot


class DotWithoutSum(Pattern):
    """dot(a, b) -> broadcast(a) * broadcast(b) + 0, where no dimension is contracted.

    A sum starts at +0, so it is never -0.
    """

    def rewrite(self, op: hlo.DotOp) -> Replacement:
        elements = set(map(element_of, (*op.operands, op.result)))
        if op.reduction_shape or elements not in ({F16}, {BF16}, {F32}, {F64}):
            return None

        def spread(x: SSAValue, dims: Dims) -> Tensor:
            if len(dims) == rank_of(op.result):
                return at(op, x).transpose(list(map(dims.index, range(len(dims)))))
            return at(op, x).broadcast(shape_of(op.result), dims)

        a, b = (x.convert(product_type(op)) for x in map(spread, op.operands, op.dimension_roles))
        return (a * b + 0).convert(element_of(op.result))


class ConvolutionOfTranspose(Pattern, operand=1):
    """convolution(x, transpose(k)) -> convolution(x, k) with other dimensions.

    A transpose of `x` stays, since its copy is often quicker to slide over.
    """

    def rewrite(self, op: hlo.ConvolutionOp, turn: hlo.TransposeOp) -> Replacement:
        return _changed(
            op, op.lhs, turn.operand, rhs_dims=[turn.dimensions[d] for d in op.rhs_dims]
        )


class ConvolutionOfReverse(Pattern, operand=1):
    """convolution(x, reverse(k)) -> convolution(x, k) with a flipped window, as in gradients."""

    def rewrite(self, op: hlo.ConvolutionOp, flip: hlo.ReverseOp) -> Replacement:
        space = op.rhs_dims[2:]
        if not set(flip.dimensions) <= set(space):
            return None
        flipped = set(op.reversed) ^ set(map(space.index, flip.dimensions))
        return _changed(op, op.lhs, flip.operand, reversed=sorted(flipped))


class ConvolutionOfPad(Pattern):
    """convolution(pad(x, 0), k) -> convolution(x, k) with more padding."""

    def rewrite(self, op: hlo.ConvolutionOp, pad: hlo.PadOp) -> Replacement:
        zero, space = splat_of(pad.padding), op.lhs_dims[2:]
        if zero is None or any(zero.tobytes()) or not is_ordinary(pad.padding):
            return None
        if any(pad.low[d] or pad.high[d] or pad.interior[d] for d in op.lhs_dims[:2]):
            return None
        if (
            min(pad.low + pad.high) < 0
            or set(op.base_dilations) != {1}
            or not count_of(pad.operand)
        ):
            return None
        return _changed(
            op,
            pad.operand,
            op.rhs,
            low=[pad.low[d] + edge for d, edge in zip(space, op.low, strict=True)],
            high=[pad.high[d] + edge for d, edge in zip(space, op.high, strict=True)],
            base_dilations=[pad.interior[d] + 1 for d in space],
        )


def _changed(op: hlo.ConvolutionOp, lhs: SSAValue, rhs: SSAValue, **settings: Any) -> hlo.HloOp:
    """A convolution like `op`, with other operands and some other settings."""
    return op.of(lhs, rhs, types=op.result_types, **op.settings | settings)
