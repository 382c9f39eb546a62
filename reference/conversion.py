"""Conversions between element types, and to the types in which NumPy computes for them."""

import numpy as np

from xhlo.dialects import hlo
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.elements import BY_DTYPE, Element, Kind
from xhlo.reference.meaning import Array, meaning


def native(x: Array) -> Array:
    """The same values in a type that has hardware arithmetic.

    f32 has over twice the digits of any narrower float, so that rounding a sum, a product, a
    quotient or a root first to f32 does no harm.
    """
    element = BY_DTYPE.get(x.dtype)
    if element is None or element.bits >= 32:
        return x
    if element.kind is Kind.FLOAT:
        return x.astype(np.float32)
    if element.kind in Kind.INTEGER and element.bits < 8:
        return x.astype(np.int8 if element.kind is Kind.SIGNED else np.uint8)
    return x


def wide(x: Array) -> Array:
    """The same values with digits to spare, as far as the host's `long double` has them."""
    is_double = BY_DTYPE[x.dtype].part.bits == 64
    if x.dtype.kind == "c":
        return x.astype(np.clongdouble if is_double else np.complex128)
    return x.astype(np.longdouble if is_double else np.float64)


def convert(x: Array, element: Element) -> Array:
    """Floats round once, to nearest even. Integers wrap, but saturate if they come from floats."""
    x = np.asarray(x)
    if x.dtype == element.dtype:
        return x
    x = native(x)
    if element.kind is Kind.COMPLEX:
        return x.astype(element.dtype)
    x = x.real
    if element.kind is Kind.BOOL:
        return np.asarray(x != 0)
    if element.name == "f8e8m0fnu" and x.dtype.kind == "f":
        # Before 0.7, ml_dtypes rounds up all that lies between the two least values.
        x = np.where((x > 0) & (x < 1.5 * 2.0**-127), 2.0**-127, x)
    if element.kind is Kind.FLOAT:
        return (x if element.bits >= 32 else _round_to_odd(x)).astype(element.dtype)
    return (_saturate(x, element) if x.dtype.kind == "f" else x).astype(element.dtype)


def _round_to_odd(x: Array) -> Array:
    """An f32 whose last bit is set if it is inexact. Rounding that again is as rounding once."""
    if x.dtype == np.float32:
        return x
    if x.dtype.kind in "iu" and x.itemsize == 8:
        # A double would itself round the last 11 bits, so they go to odd first.
        dropped = x & 0x7FF
        is_exact = (abs(x.astype(np.float64)) < 2**53) | (dropped == 0)
        x = np.where(is_exact, x, (x - dropped) | 0x800)
    exact = x if x.dtype.kind == "f" else x.astype(np.float64)
    nearest = exact.astype(np.float32)
    truncated = nearest.view(np.uint32) - (abs(nearest) > abs(exact))
    return np.asarray(truncated | (nearest != exact)).view(np.float32)


def _saturate(x: Array, element: Element) -> Array:
    low, high = element.limits
    holder = np.int64 if low else np.uint64
    x = x.astype(np.float64)
    too_large = x >= float(high)
    inside = np.where(too_large | np.isnan(x), 0, np.maximum(x, float(low)))
    return np.where(too_large, holder(high), inside.astype(holder))


def bits_of(x: Array) -> Array:
    """The encoding of each real element, as an unsigned integer."""
    return x.view(f"u{x.itemsize}") & ((1 << BY_DTYPE[x.dtype].bits) - 1)


def reinterpret(x: Array, element: Element) -> Array:
    """The bits of `x`, packed from the least significant up, as a flat array of `element`."""
    old, data = BY_DTYPE[x.dtype], np.ascontiguousarray(x).reshape(-1).view(np.uint8)
    if old.bits % 8 or element.bits % 8:
        bits = np.unpackbits(data.reshape(-1, old.size), axis=1, count=old.bits, bitorder="little")
        data = np.packbits(bits.reshape(-1, element.bits), axis=1, bitorder="little").reshape(-1)
    return data.view(element.dtype)


def complex_from(real: Array, imag: Array) -> Array:
    """Unlike `real + 1j * imag`, it keeps infinities and the signs of zeros."""
    z = np.empty(np.broadcast(real, imag).shape, np.result_type(real, imag, np.complex64))
    z.real, z.imag = real, imag
    return z


@meaning(hlo.ConvertOp)
def convert_op(op: hlo.ConvertOp, x: Array) -> Array:
    return convert(x, element_of(op.result))


@meaning(hlo.StochasticConvertOp)
def stochastic_convert(op: hlo.StochasticConvertOp, x: Array, random: Array) -> Array:
    element, exact = element_of(op.result), x.astype(np.float64)
    step = np.ones_like(exact)
    if element.kind in Kind.INEXACT:
        info = element.floats
        step = np.ldexp(step, np.maximum(np.frexp(exact)[1] - 1, info.minexp) - info.nmant)
    dropped, steps = np.modf(abs(exact) / step)
    threshold = np.ldexp(dropped, BY_DTYPE[random.dtype].bits).astype(np.uint64)
    steps += bits_of(random) < threshold
    return convert(np.copysign(steps * step, exact), element)


@meaning(hlo.ReducePrecisionOp)
def reduce_precision(op: hlo.ReducePrecisionOp, x: Array) -> Array:
    info, value = element_of(op.result).floats, x.astype(np.float64)
    size = abs(value)
    if (dropped := info.nmant - op.mantissa_bits) > 0:
        bits = bits_of(np.asarray(abs(x)))
        # Just under a half, and one more if the last bit kept is odd: ties go to even.
        increment = ((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)
        bits = ((bits + increment) >> dropped) << dropped
        overflows = bits > bits_of(np.asarray(info.max))
        size = np.where(overflows, np.inf, np.asarray(bits).view(x.dtype).astype(np.float64))
    if op.exponent_bits < info.nexp:
        bias = (1 << (op.exponent_bits - 1)) - 1
        size = np.where(size >= 2.0 ** (bias + 1), np.inf, size * (size >= 2.0 ** (1 - bias)))
    rounded = np.copysign(size, value).astype(x.dtype)
    # A format without a mantissa has no NaN.
    nan = np.array(np.inf).astype(x.dtype) if op.mantissa_bits == 0 < info.nmant else x
    return np.where(np.isnan(x), nan, rounded)
