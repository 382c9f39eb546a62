"""Turns a mask that is added to a wide product into a `select`, whose tiles can be skipped."""

from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from xhlo.analysis.wide import Extents, widening_dots
from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.types.arrays import element_of, shape_of, tensor
from xhlo.dialects.types.elements import F32, PRED, Kind
from xhlo.machine.target import Target
from xhlo.passes.simplify.folding import splat_of

HUGE, TAME = 2.0**100, 2.0**40
"""Even in f64, a sum of the two rounds to the first."""

NARROWEST = 256
"""Columns. With fewer, the tests cost more than the tiles that they save."""

MOST_SEARCHED = 32


@dataclass(frozen=True)
class ExposeMasksPass(ModulePass):
    """Shows attention's masks: where a product plus a huge negative bias can only be that bias.

        dot(q, k) + bias   =>   select(bias <= -2**100 and is_tame, bias, dot(q, k) + bias)

    `is_tame` is whether the largest elements of `q` and `k` keep the product below 2**40. So no
    value changes, not even beside an infinity or a NaN.
    """

    name = "hlo-expose-masks"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for dot in widening_dots(op):
            # Tensor cores are through a tile too soon to make up for the kernels of `is_tame`.
            is_dear = not Target.of(op).is_gpu or element_of(dot.lhs) is F32
            if is_dear and Extents.of(dot).columns >= NARROWEST:
                _expose(dot)


def _expose(dot: hlo.DotOp) -> None:
    """Follows the product through conversions and scales, up to an addition."""
    value, gain, limit = dot.result, 2.0 * Extents.of(dot).k, TAME
    while (user := value.get_user_of_unique_use()) and element_of(value).kind is Kind.FLOAT:
        limit = min(limit, float(element_of(value).floats.max))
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
    builder, uses = Builder.before(add), list(add.result.uses)
    left, right = (_largest(Tensor(builder, x)) for x in dot.operands)
    bias = _from_predicate(builder, addend) or addend
    add.operands[add.operands.index(addend)] = bias
    # Nothing is less than a NaN.
    threshold = builder.constant(-HUGE, F32).where(left * right < limit, np.nan)
    is_masked = Tensor(builder, bias).convert(F32) <= threshold
    after = Builder.before(add.next_op)
    masked = Tensor(after, bias).where(Tensor(after, is_masked.value), Tensor(after, add.result))
    for use in uses:
        use.operation.operands[use.index] = masked.value


def _from_predicate(builder: Builder, bias: SSAValue) -> SSAValue | None:
    """`view(select(p, a, b))` as `select(view(p), a, b)`, so that only `p` is kept in memory."""
    views: list[hlo.ViewOp] = []
    while isinstance(op := bias.owner, hlo.ViewOp):
        views, bias = [op, *views], op.operand
    if not isinstance(op, hlo.SelectOp) or shape_of(op.pred) != shape_of(bias):
        return None
    a, b, p = splat_of(op.on_true), splat_of(op.on_false), Tensor(builder, op.pred)
    if a is None or b is None:
        return None
    for view in views:
        (p,) = builder.emit(
            type(view), p, types=[tensor(shape_of(view.result), PRED)], **view.settings
        )
    return (
        builder.constant(a, element_of(bias)).where(p, builder.constant(b, element_of(bias))).value
    )


def _largest(x: Tensor) -> Tensor:
    """A bound that is large enough not to underflow, even in a product with another."""
    return x.convert(F32).apply(hlo.AbsOp).reduce(Tensor.maximum, 2.0**-60, range(len(x.shape)))
