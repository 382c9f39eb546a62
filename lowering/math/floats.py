"""The exact operations on f32 and f64 that formulas are made of."""

from collections.abc import Callable
from math import inf

from xdsl.dialects import arith, math
from xdsl.dialects.builtin import FloatAttr

from xhlo.dialects.types.elements import S32, Element, unsigned
from xhlo.lowering.math.formats import format_of
from xhlo.lowering.scalar.values import OpClass, Operand, Scalar, where


def fma(a: Scalar, b: Operand, c: Operand) -> Scalar:
    """`a * b + c`, rounded once."""
    return a.apply(math.FmaOp, b, c)


def _unary(op_class: OpClass) -> Callable[[Scalar], Scalar]:
    return lambda x: x.apply(op_class)


sqrt, floor, ceil = _unary(math.SqrtOp), _unary(math.FloorOp), _unary(math.CeilOp)
trunc, round_even = _unary(math.TruncOp), _unary(math.RoundEvenOp)


def copysign(magnitude: Operand, sign: Scalar) -> Scalar:
    return sign.like(magnitude).apply(math.CopySignOp, sign)


def is_nan(x: Scalar) -> Scalar:
    return x.ne(x)


def is_infinite(x: Scalar) -> Scalar:
    return abs(x).eq(inf)


def is_finite(x: Scalar) -> Scalar:
    return abs(x) < inf


def has_sign(x: Scalar) -> Scalar:
    """Whether the sign bit is set, as it is in -0."""
    return bits_of(x) < 0


def at_most(x: Scalar, limit: Operand) -> Scalar:
    """One instruction, unlike `minimum`. A NaN in `x` stays; one in `limit` is ignored."""
    return where(x.like(limit) < x, limit, x)


def at_least(x: Scalar, limit: Operand) -> Scalar:
    return where(x.like(limit) > x, limit, x)


def clamp(x: Scalar, limit: float) -> Scalar:
    return at_least(at_most(x, limit), -limit)


def bits_of(x: Scalar) -> Scalar:
    """The bits of a float, as a signed integer."""
    return x.bitcast(format_of(x.element).integer)


def as_unsigned(n: Scalar) -> Scalar:
    return n.bitcast(unsigned(n.element.bits))


def flip_sign(x: Scalar, bits: Scalar) -> Scalar:
    """`-x` where the top bit of `bits` is set, and `x` elsewhere."""
    return (bits_of(x) ^ bits & format_of(x.element).sign_bit).bitcast(x.element)


def power_of_two(exponent: Scalar, element: Element) -> Scalar:
    """2 to the power of an integer, which must give a normal number."""
    format = format_of(element)
    return (exponent.cast(format.integer) + format.bias << format.mantissa_bits).bitcast(element)


def scale(x: Scalar, exponent: Scalar) -> Scalar:
    """`x * 2**exponent`, for up to twice the normal range of exponents."""
    half = exponent >> 1
    return x * power_of_two(half, x.element) * power_of_two(exponent - half, x.element)


def exponent_of(x: Scalar) -> Scalar:
    """The floor of log2(x) as an s32, for a positive finite x, subnormal or not."""
    format = format_of(x.element)
    is_subnormal = x < format.least_normal
    normal = where(is_subnormal, x * (1 / format.epsilon), x)
    exponent = (bits_of(normal) >> format.mantissa_bits).cast(S32) - format.bias
    return where(is_subnormal, exponent - format.mantissa_bits, exponent)


def is_outside(x: Scalar, least: float) -> Scalar:
    """Whether x is anything but a finite number from `least` on, which is positive."""
    format = format_of(x.element)
    low, high = format.code(least), format.code(format.largest)
    return as_unsigned(bits_of(x) - low) > high - low


def unless(rare: Scalar, fix: Callable[[], Scalar], usual: Scalar) -> Scalar:
    """`where(rare, fix(), usual)`, but the fix costs nothing while no lane needs it."""
    return rare.builder.choose(rare, lambda: [fix()], lambda: [usual], hint="rare")[0]


def known_value(x: Scalar) -> float | None:
    """The value of a float that is a constant."""
    op = x.value.owner
    if isinstance(op, arith.ConstantOp) and isinstance(op.value, FloatAttr):
        return op.value.value.data
    return None
