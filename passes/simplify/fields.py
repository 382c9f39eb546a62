"""The pattern of `hlo-simplify` for numbers that are unpacked from the fields of an integer."""

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from xhlo.analysis.demand import cost_of
from xhlo.dialects import hlo
from xhlo.dialects.types.arrays import element_of, rank_of, shape_of, tensor
from xhlo.dialects.types.elements import PRED, S32, Kind
from xhlo.passes.simplify.folding import splat_of

MOST_STEPS = 5


class ConcatenateOfFields(RewritePattern):
    """concatenate(f(x), g(x)) -> reshape(select(iota, g(x), f(x))), for short f and g.

    That is how 4-bit weights are taken from bytes. A select needs no branch, and its indices show
    that both halves read the same integer.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: hlo.ConcatenateOp, rewriter: PatternRewriter) -> None:
        if len(op.inputs) != 2 or op.inputs[0].type != op.inputs[1].type:
            return
        (a, b), d = op.inputs, op.dimension
        if a is b or (x := _source(a)) is not _source(b) or element_of(x).kind not in Kind.INTEGER:
            return
        shape = *shape_of(a)[:d], 2, *shape_of(a)[d:]

        def spread(value: SSAValue, dimensions: list[int]) -> SSAValue:
            types = [tensor(shape, element_of(value))]
            return rewriter.insert(
                hlo.BroadcastOp.of(value, types=types, dimensions=dimensions)
            ).result

        others = [k for k in range(rank_of(a) + 1) if k != d]
        half = rewriter.insert(hlo.IotaOp.make((), [tensor([2], S32)], iota_dimension=0)).result
        is_second = rewriter.insert(hlo.ConvertOp.of(half, types=[tensor([2], PRED)])).result
        both = hlo.SelectOp.of(spread(is_second, [d]), spread(b, others), spread(a, others))
        rewriter.replace(op, [both, hlo.ReshapeOp.of(both.result, types=op.result_types)])


def _source(value: SSAValue) -> SSAValue:
    """Goes back through a few reshapes, and cheap element-wise ops with one varying operand."""
    for _ in range(MOST_STEPS):
        op = value.owner
        if not (isinstance(op, hlo.ElementwiseOp | hlo.ReshapeOp) and cost_of(op) <= 1):
            break
        varying = [x for x in op.operands if splat_of(x) is None]
        if len(varying) != 1 or not value.has_one_use():
            break
        value = varying[0]
    return value
