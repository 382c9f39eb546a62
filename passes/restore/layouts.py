"""XLA gives arrays the layouts that its libraries want. Our kernels take any."""

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from xhlo.dialects import hlo


class Copy(RewritePattern):
    """copy(x) -> x. We place the buffers, and their copies, ourselves."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: hlo.CopyOp, rewriter: PatternRewriter) -> None:
        rewriter.replace(op, [], [op.operand])


class TransposeOfConvolution(RewritePattern):
    """transpose(convolution) -> convolution, with the result's dimensions in that order."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: hlo.TransposeOp, rewriter: PatternRewriter) -> None:
        if isinstance(inner := op.operand.owner, hlo.ConvolutionOp) and op.operand.has_one_use():
            moved = [op.dimensions.index(d) for d in inner.result_dims]
            settings = inner.settings | {"result_dims": moved}
            rewriter.replace(op, inner.make(inner.operands, op.result_types, (), **settings))
