"""Conversions between element types, with HLO's rules: one rounding, saturation, no traps."""

import functools
from collections.abc import Sequence
from math import inf

from xhlo.dialects.types.elements import F32, F64, PRED, U32, U64, Element, Kind, unsigned
from xhlo.lowering.math.floats import (
    as_unsigned,
    at_least,
    at_most,
    bits_of,
    copysign,
    floor,
    is_nan,
)
from xhlo.lowering.math.formats import format_of
from xhlo.lowering.math.narrow_floats import code_of, round_off
from xhlo.lowering.scalar.values import Scalar, Scalars, make_complex, where


def parts_of(z: Scalar) -> Scalars:
    """The real and the imaginary part of a complex number. Any other value is its only part."""
    return (z.real, z.imag) if z.element.kind is Kind.COMPLEX else (z,)


def widen(x: Scalar) -> Scalar:
    """A narrow float as the f32 that it is computed in. Any other value stays."""
    return x.cast(F32) if x.element.kind is Kind.FLOAT and x.element.bits < 32 else x


def convert(x: Scalar, element: Element) -> Scalar:
    if x.element is element:
        return x
    if element.kind is Kind.COMPLEX:
        if x.element.kind is Kind.COMPLEX:
            return make_complex(x.real.cast(element.part), x.imag.cast(element.part))
        return make_complex(convert(x, element.part), 0)
    x = x.real if x.element.kind is Kind.COMPLEX else widen(x)
    if element is PRED:
        return x.ne(0)
    if x.element.kind is Kind.FLOAT:
        return x.cast(element) if element.kind is Kind.FLOAT else _saturate(x, element)
    if element.kind is Kind.FLOAT and element.bits < 32:
        return _integer_to_narrow_float(x, element)
    return x.cast(element)


def _saturate(x: Scalar, element: Element) -> Scalar:
    low, high = element.limits
    inside = at_least(where(is_nan(x), 0, x), low)
    if high * format_of(x.element).epsilon < 1:
        return at_most(inside, high).cast(element)
    return where(x >= float(high + 1), high, inside.cast(element))


def _integer_to_narrow_float(n: Scalar, element: Element) -> Scalar:
    """Goes through a float that loses nothing on which the final rounding depends."""
    if n.element.bits <= 16 or format_of(element).largest < 1 << 24:
        return n.cast(F32).cast(element)
    if n.element.bits == 64:
        spare = (1 << 11) - 1
        sticky = (n | (n & spare) + spare) & ~spare
        n = where(abs(n.cast(F64)) < 2.0**53, n, sticky)
    return n.cast(F64).cast(element)


def stochastic_convert(x: Scalar, random: Scalar, element: Element) -> Scalar:
    """Rounds away from zero where `random`, as a share of its range, is below the dropped part."""
    size = abs(x.cast(F64))
    if element.kind is Kind.FLOAT:
        format = format_of(element)
        binade = (bits_of(size) & bits_of(size.like(inf))).bitcast(F64)
        step = at_least(at_most(binade, format.largest), format.least_normal) * format.epsilon
    else:
        step = size.like(1)
    steps = floor(size / step)
    threshold = convert((size / step - steps) * 2.0**random.element.bits, random.element)
    rounded = where(random < threshold, steps + 1, steps) * step
    return convert(copysign(rounded, x.cast(F64)), element)


def reduce_precision(x: Scalar, exponent_bits: int, mantissa_bits: int) -> Scalar:
    """Rounds the mantissa to even; what the exponent cannot hold becomes infinite or zero."""
    own, wide = format_of(x.element), widen(x)
    size = abs(wide)
    if (dropped := own.mantissa_bits - mantissa_bits) > 0:
        code = _code(x, unsigned(wide.element.bits)) & own.magnitude_mask
        code = round_off(code, dropped) & -1 << dropped
        size = widen(_decode(code, x.element))
        if not own.has_infinity:
            size = where(code > own.code(own.largest), inf, size)
    if exponent_bits < own.exponent_bits:
        bias = (1 << exponent_bits - 1) - 1
        size = where(size >= 2.0 ** (bias + 1), inf, where(size < 2.0 ** (1 - bias), 0, size))
    # A format with no mantissa has no NaN.
    for_nan = x.like(inf) if mantissa_bits == 0 < own.mantissa_bits else x
    return where(is_nan(wide), for_nan, copysign(size, wide).cast(x.element))


def _code(x: Scalar, holder: Element) -> Scalar:
    """The bits of a real value, as the low bits of an unsigned integer."""
    if x.element.kind is Kind.FLOAT and x.element.bits < 32:
        return code_of(x).cast(holder)
    return (x if x.element is PRED else as_unsigned(x)).cast(holder)


def _decode(code: Scalar, element: Element) -> Scalar:
    integer = format_of(element).integer if element.kind is Kind.FLOAT else element
    return code.cast(integer).bitcast(element)


def join_bits(pieces: Sequence[Scalar], element: Element) -> Scalar:
    """The value whose bits are those of the pieces, the lowest first."""
    if len(pieces) == 1 and Kind.COMPLEX not in element.kind | pieces[0].element.kind:
        return pieces[0].bitcast(element)
    if pieces[0].element.kind is Kind.COMPLEX:
        return join_bits([part for z in pieces for part in parts_of(z)], element)
    if element.kind is Kind.COMPLEX:
        if len(pieces) == 1:
            code = as_unsigned(pieces[0])
            pieces = [code.cast(U32), (code >> 32).cast(U32)]
        half = len(pieces) // 2
        return make_complex(*(join_bits(p, element.part) for p in (pieces[:half], pieces[half:])))
    holder, width = unsigned(max(element.bits, 32)), pieces[0].element.bits
    codes = [_code(piece, holder) << k * width for k, piece in enumerate(pieces)]
    return _decode(functools.reduce(Scalar.__or__, codes), element)


def piece_of_bits(x: Scalar, number: Scalar, element: Element) -> Scalar:
    """Piece `number` of a wider value, counted from its lowest bits."""
    if x.element.kind is Kind.COMPLEX:
        per_part = x.element.part.bits // element.bits
        x, number = where(number < per_part, x.real, x.imag), number & per_part - 1
    holder = U64 if x.element.bits > 32 else U32
    code = _code(x, holder) >> number.cast(holder) * element.bits
    return join_bits([code], element) if element.kind is Kind.COMPLEX else _decode(code, element)
