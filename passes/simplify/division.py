"""Patterns that divide integers in a type which vectors can divide, where their bounds allow."""

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.types.arrays import count_of, element_of
from xhlo.dialects.types.elements import F32, S32, U16, Kind
from xhlo.machine.target import Target
from xhlo.passes.simplify.bounds import bounds_of
from xhlo.passes.simplify.folding import splat_of

FEWEST = 16
"""Elements. Fewer do not fill a vector, and a scalar division is quick enough."""

EXACT_IN_F32 = 1 << 23
"""Under this, a dividend's quotient in f32 is never rounded up to an integer."""


def _divides_integers(op: hlo.DivideOp | hlo.RemainderOp) -> bool:
    return element_of(op.result).kind in Kind.INTEGER and count_of(op.result) >= FEWEST


class DivisionInHalfWords(RewritePattern):
    """s32(x) % 251 -> s32(u16(x) % 251), where x fits. Vectors have a high product of 16 bits."""

    @op_type_rewrite_pattern
    def match_and_rewrite(
        self, op: hlo.DivideOp | hlo.RemainderOp, rewriter: PatternRewriter
    ) -> None:
        element = element_of(op.result)
        if not (_divides_integers(op) and element.bits > 16 and (divisor := splat_of(op.rhs))):
            return
        bounds = *bounds_of(op.lhs), int(divisor.item())
        if min(bounds) >= 0 and max(bounds) <= U16.limits[1]:
            x, y = (Tensor(Builder.before(op), value).convert(U16) for value in op.operands)
            rewriter.replace(op, [], [x.apply(type(op), y).convert(element).value])


class DivisionInFloats(RewritePattern):
    """x / y -> s32(f32(x) / f32(y)), where x is small. A CPU has no vector division of integers."""

    @op_type_rewrite_pattern
    def match_and_rewrite(
        self, op: hlo.DivideOp | hlo.RemainderOp, rewriter: PatternRewriter
    ) -> None:
        element = element_of(op.result)
        if not _divides_integers(op) or splat_of(op.rhs) is not None or element.bits > 32:
            return
        target = Target.of(op)
        if target.is_gpu or target.fast_math or max(map(abs, bounds_of(op.lhs))) >= EXACT_IN_F32:
            return
        x, y = (Tensor(Builder.before(op), value) for value in op.operands)
        quotient = (x.convert(F32) / y.convert(F32)).convert(S32).convert(element)
        if isinstance(op, hlo.RemainderOp):
            result = x - quotient * y
        else:
            result = quotient.where(~y.equals(0), ~x.like(0))
        rewriter.replace(op, [], [result.value])
