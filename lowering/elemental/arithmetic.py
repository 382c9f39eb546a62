"""Arithmetic and comparisons with HLO's meaning, on every element type."""

import functools
import operator
from collections.abc import Callable

from xhlo.dialects.types.elements import F32, PRED, Kind
from xhlo.lowering.elemental.conversions import convert as convert
from xhlo.lowering.elemental.conversions import widen
from xhlo.lowering.math.floats import bits_of, copysign, is_nan, trunc
from xhlo.lowering.math.formats import format_of
from xhlo.lowering.math.fused import exact_fma, narrow_fma
from xhlo.lowering.math.narrow_floats import code_of
from xhlo.lowering.scalar.values import Scalar, make_complex, where

Rule = Callable[..., Scalar]


def widened(rule: Rule) -> Rule:
    """Lets a rule take narrow floats: they are computed in f32, and the result is rounded."""

    @functools.wraps(rule)
    def apply(*operands: Scalar) -> Scalar:
        result = rule(*map(widen, operands))
        return result.cast(operands[0].element.part) if result.element is F32 else result

    return apply


def _by_parts(rule: Rule) -> Rule:
    @widened
    def apply(*operands: Scalar) -> Scalar:
        if operands[0].element.kind is not Kind.COMPLEX:
            return rule(*operands)
        return make_complex(rule(*(z.real for z in operands)), rule(*(z.imag for z in operands)))

    return apply


_add_numbers = _by_parts(operator.add)
subtract = _by_parts(operator.sub)
negate = _by_parts(Scalar.__neg__)


def add(a: Scalar, b: Scalar) -> Scalar:
    return a | b if a.element is PRED else _add_numbers(a, b)


@widened
def multiply(a: Scalar, b: Scalar) -> Scalar:
    if a.element.kind is Kind.COMPLEX:
        x, y, u, v = a.real, a.imag, b.real, b.imag
        return make_complex(x * u - y * v, x * v + y * u)
    return a & b if a.element is PRED else a * b


def fused_multiply_add(a: Scalar, b: Scalar, c: Scalar) -> Scalar:
    return (narrow_fma if a.element.bits < 32 else exact_fma)(a, b, c)


def total_order_key(x: Scalar) -> Scalar:
    """A signed integer that orders floats as -NaN, -inf, ..., -0, +0, ..., +inf, +NaN."""
    bits = bits_of(x if x.element.bits >= 16 else widen(x))
    return bits ^ bits >> bits.element.bits - 1 & bits.element.limits[1]


_TESTS: dict[str, Rule] = {
    "EQ": Scalar.eq,
    "NE": Scalar.ne,
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
}


def compare(a: Scalar, b: Scalar, direction: str, total_order: bool = False) -> Scalar:
    """Complex numbers are ordered by their real parts, and then by their imaginary ones."""
    if a.element.kind is Kind.COMPLEX:
        return where(
            compare(a.real, b.real, "EQ", total_order),
            compare(a.imag, b.imag, direction, total_order),
            compare(a.real, b.real, direction, total_order),
        )
    key = total_order_key if total_order and a.element.kind is Kind.FLOAT else widen
    return _TESTS[direction](key(a), key(b))


@widened
def maximum(a: Scalar, b: Scalar) -> Scalar:
    return _pick(a, b, "GE") if a.element.kind is Kind.COMPLEX else a.maximum(b)


@widened
def minimum(a: Scalar, b: Scalar) -> Scalar:
    return _pick(a, b, "LE") if a.element.kind is Kind.COMPLEX else a.minimum(b)


def _pick(a: Scalar, b: Scalar, direction: str) -> Scalar:
    """A NaN in either part is passed on."""
    a_is_nan, b_is_nan = (is_nan(z.real) | is_nan(z.imag) for z in (a, b))
    return where(a_is_nan | compare(a, b, direction) & ~b_is_nan, a, b)


def clamp(low: Scalar, x: Scalar, high: Scalar) -> Scalar:
    return minimum(maximum(x, low), high)


def real_part(z: Scalar) -> Scalar:
    return z.real if z.element.kind is Kind.COMPLEX else z


def imaginary_part(z: Scalar) -> Scalar:
    return z.imag if z.element.kind is Kind.COMPLEX else z.like(0)


def sign(x: Scalar) -> Scalar:
    """The sign of a float. Zeros and NaNs are their own signs."""
    return where(abs(x) > 0, copysign(1, x), x)


def round_away(x: Scalar) -> Scalar:
    # Adding a whole half would carry the number just below it up to 1.
    return trunc(x + copysign(0.5 - format_of(x.element).epsilon / 4, x))


def next_after(x: Scalar, toward: Scalar) -> Scalar:
    """The neighbour of `x`: one code further from zero, or one nearer."""
    format, a, b = format_of(x.element), widen(x), widen(toward)
    code = code_of(x) if x.element.bits < 32 else bits_of(x)
    moved = where((a < b) ^ (a < 0), code + 1, code - 1)
    moved = where(a.eq(0), where(b < 0, code.like(format.sign_bit | 1), 1), moved)
    if format.sign_bit and not format.has_negative_zero:
        moved = where(moved.eq(format.sign_bit), 0, moved)
    neighbour = moved.cast(format.integer).bitcast(x.element)
    return where(is_nan(a), x, where(is_nan(b) | a.eq(b), toward, neighbour))
