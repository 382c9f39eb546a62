"""Patterns for ops that change the element type, or round to one."""

from xdsl.ir import SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.types.arrays import element_of, shape_of
from xhlo.dialects.types.elements import Element, Kind
from xhlo.passes.simplify.base import Pattern, Replacement, at
from xhlo.passes.simplify.bounds import bounds_of
from xhlo.passes.simplify.laws import IEEE, is_integral


def _holds(element: Element, x: SSAValue) -> bool:
    """Whether a type has every value that `x` can take."""
    own = element_of(x)
    if element.kind not in Kind.INEXACT:
        least, greatest = element.limits
        return is_integral(x) and all(least <= bound <= greatest for bound in bounds_of(x))
    if element.part not in IEEE or (own.kind is Kind.COMPLEX and element.kind is Kind.FLOAT):
        return False
    wide = element.floats
    if is_integral(x):
        return max(map(abs, bounds_of(x))) <= 2 << wide.nmant
    narrow = own.floats
    return (
        narrow.nmant <= wide.nmant and wide.minexp <= narrow.minexp <= narrow.maxexp <= wide.maxexp
    )


class ConvertToSameType(Pattern):
    """convert(x), bitcast_convert(x) -> x, where x already has the result's type."""

    def rewrite(self, op: hlo.ConvertOp | hlo.BitcastConvertOp) -> Replacement:
        return op.operand if element_of(op.operand) is element_of(op.result) else None


class ConvertOfConvert(Pattern):
    """convert(convert(x)) -> convert(x) or x, where the type between them loses nothing."""

    def rewrite(self, op: hlo.ConvertOp, inner: hlo.ConvertOp) -> Replacement:
        x, middle, last = inner.operand, element_of(inner.result), element_of(op.result)
        if is_integral(x) and last.kind in Kind.INTEGER:
            if middle.kind in Kind.INTEGER:
                is_same = last.bits <= middle.bits or _holds(middle, x)
            else:  # A float saturates where an integer wraps.
                is_same = _holds(middle, x) and _holds(last, x)
        else:
            is_same = _holds(middle, x)
        return at(op, x).convert(last) if is_same else None


class BitcastOfBitcast(Pattern):
    """bitcast_convert(bitcast_convert(x)) -> bitcast_convert(x) or x, in the shape of x."""

    def rewrite(self, op: hlo.BitcastConvertOp, inner: hlo.BitcastConvertOp) -> Replacement:
        x, last = at(op, inner.operand), element_of(op.result)
        is_alike = (x.shape, x.element.bits) == (shape_of(op.result), last.bits)
        return x.bitcast_convert(last) if is_alike else None


class AmplePrecision(Pattern):
    """reduce_precision(x) -> x, where it leaves at least the bits that the type has."""

    def rewrite(self, op: hlo.ReducePrecisionOp) -> Replacement:
        own = (element := element_of(op.result)).floats
        is_ample = op.exponent_bits >= own.nexp and op.mantissa_bits >= own.nmant
        return op.operand if is_ample and element in IEEE else None
