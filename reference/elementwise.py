"""The element-wise ops that are exact, or rounded as IEEE 754 says."""

import math
import operator
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from xhlo.dialects import hlo
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.elements import BY_DTYPE, Kind
from xhlo.errors import UnsupportedError
from xhlo.reference.conversion import bits_of, complex_from, convert, native, wide
from xhlo.reference.meaning import Array, Computation, meaning


def multiply(x: Array, y: Array) -> Array:
    if x.dtype.kind != "c":
        return x * y
    # Spelled out, since NumPy's own product uses FMA on some processors.
    return complex_from(x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real)


def direction(z: Array) -> Array:
    """An infinity, shrunk: each infinite part becomes ±1, and any other ±0."""
    return complex_from(*(np.copysign(np.isinf(part), part) for part in (z.real, z.imag)))


def complex_quotient(x: Array, y: Array) -> Array:
    """With C's rules: x / 0 and inf / x are infinities, and x / inf is a zero."""
    overflows, vanishes = np.isinf(x) & np.isfinite(y), np.isfinite(x) & np.isinf(y)
    along = multiply(
        np.where(overflows, direction(x), x), np.conj(np.where(vanishes, direction(y), y))
    )

    def part(of: Callable[[Array], Array]) -> Array:
        usual = of(x / y)
        is_zero = vanishes | (of(along) == 0) & (usual == 0)
        limits = of(x) * np.copysign(np.inf, y.real), of(along) * np.inf, np.copysign(0, of(along))
        return np.select([y == 0, overflows, is_zero], limits, usual)

    return complex_from(part(np.real), part(np.imag))


def _divide(x: Array, y: Array) -> Array:
    if x.dtype.kind == "f":
        return x / y
    if x.dtype.kind == "c":
        return complex_quotient(wide(x), wide(y))
    return np.where(y == 0, ~np.zeros_like(x), (x - np.fmod(x, y)) // y)


def _maximum(x: Array, y: Array) -> Array:
    if x.dtype.kind != "f":
        return np.maximum(x, y)
    return np.where(x == y, np.where(np.signbit(x), y, x), np.maximum(x, y))


def _minimum(x: Array, y: Array) -> Array:
    if x.dtype.kind != "f":
        return np.minimum(x, y)
    return np.where(x == y, np.where(np.signbit(x), x, y), np.minimum(x, y))


def _clamp(low: Array, x: Array, high: Array) -> Array:
    return _minimum(_maximum(x, low), high)


def _abs(x: Array) -> Array:
    return np.abs(wide(x) if x.dtype.kind == "c" else x)


def _sign(x: Array) -> Array:
    if x.dtype.kind != "c":
        return np.where(x == 0, x, np.sign(x))
    # One infinite part sets the direction. Two leave it open, and give NaN.
    x = np.where(np.isinf(x) & (np.isfinite(x.real) | np.isfinite(x.imag)), direction(x), x)
    size = _abs(x)
    return np.where(x == 0, 0, complex_from(x.real / size, x.imag / size))


def _round_away_from_zero(x: Array) -> Array:
    fraction, whole = np.modf(x)
    return np.where(abs(fraction) >= 0.5, whole + np.sign(x), whole)


_ARITHMETIC: dict[type[hlo.HloOp], Callable[..., Array]] = {
    hlo.AddOp: np.add,
    hlo.SubtractOp: np.subtract,
    hlo.MultiplyOp: multiply,
    hlo.DivideOp: _divide,
    hlo.MaximumOp: _maximum,
    hlo.MinimumOp: _minimum,
    hlo.ClampOp: _clamp,
    hlo.NegateOp: np.negative,
    hlo.AbsOp: _abs,
    hlo.SignOp: _sign,
    hlo.AndOp: np.bitwise_and,
    hlo.OrOp: np.bitwise_or,
    hlo.XorOp: np.bitwise_xor,
    hlo.NotOp: np.invert,
    hlo.FloorOp: np.floor,
    hlo.CeilOp: np.ceil,
    hlo.RoundNearestAfzOp: _round_away_from_zero,
    hlo.RoundNearestEvenOp: np.rint,
    hlo.IsFiniteOp: np.isfinite,
    hlo.RealOp: np.real,
    hlo.ImagOp: np.imag,
    hlo.ComplexOp: complex_from,
}


@meaning(*_ARITHMETIC)
def arithmetic(op: hlo.ElementwiseOp, *operands: Array) -> Array:
    return convert(_ARITHMETIC[type(op)](*map(native, operands)), element_of(op.result))


@meaning(hlo.RemainderOp)
def remainder(op: hlo.RemainderOp, x: Array, y: Array) -> Array:
    element, x, y = element_of(op.result), native(x), native(y)
    if element.kind is Kind.COMPLEX:
        raise UnsupportedError("complex numbers have no remainder", place_of(op))
    rest = np.fmod(x, y)
    return convert(rest if element.kind is Kind.FLOAT else np.where(y == 0, x, rest), element)


def _fma_of_doubles(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        # A fraction has no -0.
        return float(exact) if exact else a * b + c
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


@meaning(hlo.FmaOp)
def fma(op: hlo.FmaOp, a: Array, b: Array, c: Array) -> Array:
    if a.dtype == np.float64:
        return np.vectorize(_fma_of_doubles, [float])(a, b, c)
    product, addend = wide(a) * wide(b), wide(c)
    total = np.asarray(product + addend)
    from_addend = total - product
    lost = (product - (total - from_addend)) + (addend - from_addend)
    # An inexact sum goes to its odd neighbour, which no narrower type takes for a tie.
    moves = (abs(lost) > 0) & (bits_of(total) % 2 == 0)
    odd = np.where(moves, np.nextafter(total, lost * np.inf), total)
    return convert(odd, element_of(op.result))


def _as_signed(x: Array) -> Array:
    """The bits of an integer, sign-extended to 64."""
    unused = 64 - BY_DTYPE[x.dtype].bits
    return bits_of(x).astype(np.int64) << unused >> unused


# NumPy's shifts by the width or more move every bit out, as ours must.
@meaning(hlo.ShiftLeftOp)
def shift_left(op: hlo.ShiftLeftOp, x: Array, count: Array) -> Array:
    return convert(bits_of(x) << bits_of(count), element_of(op.result))


@meaning(hlo.ShiftRightLogicalOp)
def shift_right_logical(op: hlo.ShiftRightLogicalOp, x: Array, count: Array) -> Array:
    return convert(bits_of(x) >> bits_of(count), element_of(op.result))


@meaning(hlo.ShiftRightArithmeticOp)
def shift_right_arithmetic(op: hlo.ShiftRightArithmeticOp, x: Array, count: Array) -> Array:
    count = np.minimum(bits_of(count), 63).astype(np.int64)
    return convert(_as_signed(x) >> count, element_of(op.result))


@meaning(hlo.PopcntOp)
def popcnt(op: hlo.PopcntOp, x: Array) -> Array:
    return convert(np.bitwise_count(bits_of(x)), element_of(op.result))


@meaning(hlo.CountLeadingZerosOp)
def count_leading_zeros(op: hlo.CountLeadingZerosOp, x: Array) -> Array:
    element, smeared = element_of(op.result), bits_of(x)
    for distance in 1, 2, 4, 8, 16, 32:
        smeared = smeared | smeared >> distance
    return convert(element.bits - np.bitwise_count(smeared), element)


@meaning(hlo.MulhiOp)
def mulhi(op: hlo.MulhiOp, x: Array, y: Array) -> Array:
    element = element_of(op.result)
    exact = object if element.bits == 64 else np.int64
    product = native(x).astype(exact) * native(y).astype(exact)
    return np.asarray(product >> element.bits).astype(element.dtype)


@meaning(hlo.NextAfterOp)
def next_after(op: hlo.NextAfterOp, x: Array, towards: Array) -> Array:
    return np.where(x == towards, towards, np.nextafter(x, towards))


def total_order_key(x: Array) -> Array:
    """Integers that are ordered as -NaN, -inf, ..., -0, +0, ..., +inf, +NaN."""
    # Widening would lose the payloads of NaNs, and only formats with an infinity have any.
    has_payloads = BY_DTYPE[x.dtype].name in ("f8e3m4", "f8e4m3", "f8e5m2")
    x = x if has_payloads else native(x)
    if x.dtype.kind != "f" and not has_payloads:
        return x
    bits = x.view(f"i{x.itemsize}")
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


@meaning(hlo.CompareOp)
def compare(op: hlo.CompareOp, x: Array, y: Array) -> Array:
    key = total_order_key if op.total_order else native
    test: Callable[[Array, Array], Array] = getattr(operator, op.direction.lower())
    if x.dtype.kind != "c":
        return test(key(x), key(y))
    # NumPy would let a NaN in an imaginary part overrule real parts that differ.
    a, b, c, d = (key(np.asarray(part(z))) for z in (x, y) for part in (np.real, np.imag))
    return np.where(a == c, test(b, d), test(a, c))


@meaning(hlo.SelectOp)
def select(op: hlo.SelectOp, pred: Array, on_true: Array, on_false: Array) -> Array:
    return np.where(pred, on_true, on_false)


@meaning(hlo.MapOp)
def map_op(op: hlo.MapOp, body: Computation, *inputs: Array) -> list[Array]:
    return body.apply(inputs)
