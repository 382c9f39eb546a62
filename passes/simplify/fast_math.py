"""Patterns for divisions and functions of floats. They change values, and so need fast math."""

from xhlo.dialects import hlo
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.elements import BF16, F16, F32, F64
from xhlo.passes.simplify.base import Pattern, Replacement, at, splat
from xhlo.passes.simplify.folding import number_of
from xhlo.passes.simplify.laws import IEEE, is_normal


def _may_approximate(op: hlo.ElementwiseOp) -> bool:
    """Functions keep their bounds in f64, where a `result_accuracy` has them computed."""
    return element_of(op.result) in (BF16, F16, F32)


class DivisionAsProduct(Pattern, operand=1, fast_math=True):
    """x / 5 -> x * 0.2, unless the reciprocal overflows or underflows."""

    def rewrite(self, op: hlo.DivideOp, divisor: hlo.ConstantOp) -> Replacement:
        element, n = element_of(op.result), number_of(divisor.result)
        # In 16 bits, the reciprocal would be too coarse.
        if element not in (F32, F64) or not n or not is_normal(1 / n, element):
            return None
        return at(op, op.lhs) * splat(op, 1 / n)


class NestedDivision(Pattern, fast_math=True):
    """(a / b) / c -> a / (b * c), and a / (b / c) -> (a * c) / b."""

    def rewrite(self, op: hlo.DivideOp) -> Replacement:
        # The product would soon overflow in f16.
        for x in op.operands if element_of(op.result) in IEEE - {F16} else ():
            if isinstance(inner := x.owner, hlo.DivideOp) and x.has_one_use():
                lhs, rhs, top, bottom = (at(op, y) for y in (*op.operands, *inner.operands))
                return top / (bottom * rhs) if x is op.lhs else lhs * bottom / top
        return None


class DivisionByRoot(Pattern, operand=1, fast_math=True):
    """x / sqrt(y) -> x * rsqrt(y), and x / rsqrt(y) -> x * sqrt(y)."""

    def rewrite(self, op: hlo.DivideOp, root: hlo.SqrtOp | hlo.RsqrtOp) -> Replacement:
        if not (_may_approximate(op) and root.result.has_one_use()):
            return None
        inverse = hlo.RsqrtOp if isinstance(root, hlo.SqrtOp) else hlo.SqrtOp
        return at(op, op.lhs) * at(op, root.operand).apply(inverse)


class DivisionByExponential(Pattern, operand=1, fast_math=True):
    """x / exp(y) -> x * exp(-y)."""

    def rewrite(self, op: hlo.DivideOp, power: hlo.ExponentialOp) -> Replacement:
        if not (_may_approximate(op) and power.result.has_one_use()):
            return None
        return at(op, op.lhs) * (-at(op, power.operand)).apply(hlo.ExponentialOp)


class ProductOfExponentials(Pattern, fast_math=True):
    """exp(x) * exp(y) -> exp(x + y)."""

    def rewrite(self, op: hlo.MultiplyOp, left: hlo.ExponentialOp) -> Replacement:
        right, are_private = op.rhs.owner, op.lhs.has_one_use() and op.rhs.has_one_use()
        if not (isinstance(right, hlo.ExponentialOp) and are_private and _may_approximate(op)):
            return None
        return (at(op, left.operand) + at(op, right.operand)).apply(hlo.ExponentialOp)


class LogOfExponential(Pattern, fast_math=True):
    """log(exp(x)) -> x."""

    def rewrite(self, op: hlo.LogOp, power: hlo.ExponentialOp) -> Replacement:
        return power.operand if _may_approximate(op) else None


class RootOfSquare(Pattern, fast_math=True):
    """sqrt(x * x) -> abs(x)."""

    def rewrite(self, op: hlo.SqrtOp, product: hlo.MultiplyOp) -> Replacement:
        is_square = product.lhs is product.rhs
        return hlo.AbsOp.of(product.lhs) if is_square and _may_approximate(op) else None


class PowerThatIsRoot(Pattern, operand=1, fast_math=True):
    """x ** 0.5 -> sqrt(x), x ** -0.5 -> rsqrt(x), and x ** -1 -> 1 / x."""

    def rewrite(self, op: hlo.PowerOp, exponent: hlo.ConstantOp) -> Replacement:
        x, n = at(op, op.lhs), number_of(exponent.result)
        if n not in (0.5, -0.5, -1) or not _may_approximate(op):
            return None
        return 1 / x if n == -1 else x.apply(hlo.SqrtOp if n > 0 else hlo.RsqrtOp)
