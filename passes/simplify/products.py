"""The patterns of `hlo-simplify` for dots."""

import numpy as np
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from xhlo.dialects import hlo
from xhlo.dialects.types.arrays import Dims, element_of, rank_of, shape_of, tensor
from xhlo.dialects.types.elements import F32, F64


class TransposeOfDot(RewritePattern):
    """(a @ b).T -> b.T @ a.T, which is one dot. The gradient of every weight matrix is such.

    Any transpose that ends in a dimension of `a` becomes one that keeps the last dimension last.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: hlo.TransposeOp, rewriter: PatternRewriter) -> None:
        if not (isinstance(dot := op.operand.owner, hlo.DotOp) and dot.result.has_one_use()):
            return
        batch, rank = len(dot.lhs_batch_dims), len(op.dimensions)
        split = batch + len(dot.lhs_free_dims)
        if not (batch < split < rank and op.dimensions[-1] == split - 1):
            return
        order = *range(batch), *range(split, rank), *range(batch, split)
        swapped = hlo.DotOp.of(
            dot.rhs,
            dot.lhs,
            types=[tensor([shape_of(dot.result)[d] for d in order], element_of(dot.result))],
            lhs_batch_dims=dot.rhs_batch_dims,
            lhs_contracting_dims=dot.rhs_contracting_dims,
            rhs_batch_dims=dot.lhs_batch_dims,
            rhs_contracting_dims=dot.lhs_contracting_dims,
            **dot.requests(is_swapped=True),
        )
        rest = list(map(order.index, op.dimensions))
        rewriter.replace(op, [swapped, hlo.TransposeOp.of(swapped.result, dimensions=rest)])


class DotWithoutSum(RewritePattern):
    """dot(a, b) -> broadcast(a) * broadcast(b) + 0, where no dimension is contracted.

    A sum starts at +0, so it is never -0.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: hlo.DotOp, rewriter: PatternRewriter) -> None:
        elements = set(map(element_of, (*op.operands, op.result)))
        if op.reduction_shape or elements not in ({F32}, {F64}):
            return

        def spread(x: SSAValue, dims: Dims) -> SSAValue:
            if len(dims) == rank_of(op.result):
                order = list(map(dims.index, range(len(dims))))
                return rewriter.insert(hlo.TransposeOp.of(x, dimensions=order)).result
            return rewriter.insert(
                hlo.BroadcastOp.of(x, types=op.result_types, dimensions=dims)
            ).result

        a, b = map(spread, op.operands, op.dimension_roles)
        nothing = np.zeros((), element_of(op.result).dtype)
        zero = rewriter.insert(hlo.ConstantOp.holding(nothing, shape_of(op.result))).result
        product = rewriter.insert(hlo.MultiplyOp.of(a, b)).result
        rewriter.replace(op, hlo.AddOp.of(product, zero))
