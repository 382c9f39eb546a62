"""Turns a mask that is added to a wide product into a `select`, whose tiles can be skipped."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from xhlo.analysis.wide import Extents, widening_dots
from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.elements import F32, Kind
from xhlo.passes.simplify.folding import splat_of

HUGE, TAME = 2.0**100, 2.0**40
"""Even in f64, a sum of the two rounds to the first."""

NARROWEST = 256
"""Columns. With fewer, the tests cost more than the tiles that they save."""

MOST_SEARCHED = 32


@dataclass(frozen=True)
class ExposeMasksPass(ModulePass):
    """Where adding a huge negative bias to a product can only give that bias, it says so.

        dot(q, k) + bias   =>   select(bias <= -2**100 and is_tame, bias, dot(q, k) + bias)

    `is_tame` is whether the largest elements of `q` and `k` keep the product below 2**40. So no
    value changes, not even beside an infinity or a NaN.
    """

    name = "hlo-expose-masks"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for dot in widening_dots(op):
            if Extents.of(dot).columns >= NARROWEST:
                _expose(dot)


def _expose(dot: hlo.DotOp) -> None:
    """Follows the product through conversions and scales, up to an addition."""
    value, gain, limit = dot.result, 2.0 * Extents.of(dot).k, TAME
    while (user := value.get_user_of_unique_use()) and element_of(value).kind is Kind.FLOAT:
        limit = min(limit, float(ml_dtypes.finfo(element_of(value).dtype).max))
        other = next((x for x in user.operands if x is not value), value)
        factor = None if (splat := splat_of(other)) is None else abs(float(splat))
        if isinstance(user, hlo.AddOp) and _may_be_huge(other):
            return _select(user, other, dot, limit / gain)
        if isinstance(user, hlo.MultiplyOp) and factor:
            gain *= np.maximum(factor, 1)
        elif isinstance(user, hlo.DivideOp) and factor and other is user.rhs:
            gain /= np.minimum(factor, 1)
        elif not isinstance(user, hlo.ConvertOp):
            break
        value = user.results[0]
    return None


def _may_be_huge(bias: SSAValue) -> bool:
    """Whether a huge negative constant is among the values that it is made of."""
    found = [bias.owner]
    for op in found:
        if isinstance(op, hlo.ConstantOp) and element_of(op.result).kind is Kind.FLOAT:
            values = op.array.flat[:1] if op.is_splat else op.array
            if values.size and float(values.min()) <= -HUGE:
                return True
        elif isinstance(op, hlo.ElementwiseOp | hlo.MovementOp) and len(found) < MOST_SEARCHED:
            found += [x.owner for x in op.operands]
    return False


def _select(add: hlo.AddOp, addend: SSAValue, dot: Operation, limit: float) -> None:
    assert add.next_op is not None
    builder, uses = Builder.before(add.next_op), list(add.result.uses)
    left, right = (_largest(Tensor(builder, x)) for x in dot.operands)
    bias = Tensor(builder, addend)
    is_masked = (bias.convert(F32) <= -HUGE) & (left * right < limit)
    masked = bias.where(is_masked, Tensor(builder, add.result))
    for use in uses:
        use.operation.operands[use.index] = masked.value


def _largest(x: Tensor) -> Tensor:
    return x.convert(F32).apply(hlo.AbsOp).reduce(Tensor.maximum, 0, range(len(x.shape)))
