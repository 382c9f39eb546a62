"""Conversions to and from floats of under 32 bits, as arithmetic on their codes."""

from math import inf

from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xhlo.dialects.types.elements import BF16, BY_TYPE, F16, F32, F64, S32, Element
from xhlo.lowering.math.floats import as_unsigned, bits_of, is_nan
from xhlo.lowering.math.formats import Format, format_of
from xhlo.lowering.math.relax import relax_before_formulas
from xhlo.lowering.math.rewriting import Rewriter
from xhlo.lowering.scalar.values import Scalar, where
from xhlo.machine.target import Target

SINGLE = format_of(F32)


def code_of(x: Scalar) -> Scalar:
    """The bits of a narrow float, as the low bits of an s32."""
    return bits_of(x).apply(arith.ExtUIOp, to=S32)


def round_off(code: Scalar, dropped: int) -> Scalar:
    """Adds what makes the loss of the last `dropped` bits a rounding to the nearest even."""
    return code + ((1 << dropped - 1) - 1) + (code >> dropped & 1)


def _is_short_single(format: Format) -> bool:
    return format.has_infinity and format.exponent_bits == SINGLE.exponent_bits


def _widen(x: Scalar) -> Scalar:
    format, code = format_of(x.element), code_of(x)
    shift = SINGLE.mantissa_bits - format.mantissa_bits
    if _is_short_single(format):
        return (code << shift).bitcast(F32)
    magnitude = code & format.magnitude_mask
    bits = (magnitude << shift) + (SINGLE.bias - format.bias << SINGLE.mantissa_bits)
    least = magnitude.cast(F32) * format.epsilon if format.has_zero else x.builder.constant(1, F32)
    bits = where(magnitude <= format.mantissa_mask, bits_of(least * format.least_normal), bits)
    if format.has_infinity:
        infinity = bits_of(least.like(inf))
        bits = where(magnitude > format.code(format.largest), bits | infinity, bits)
    elif format.nan_code is not None:
        tested = magnitude if format.has_negative_zero else code
        bits = where(tested.eq(format.nan_code), SINGLE.nan_code or 0, bits)
    return (bits | (code & format.sign_bit) << 32 - x.element.bits).bitcast(F32)


def _narrow(x: Scalar, format: Format) -> Scalar:
    """The code nearest to an f32. Without an infinity, overflow gives NaN, or else saturates."""
    bits, shift = bits_of(x), SINGLE.mantissa_bits - format.mantissa_bits
    if _is_short_single(format):
        quiet = bits | 1 << SINGLE.mantissa_bits - 1
        return as_unsigned(where(is_nan(x), quiet, round_off(bits, shift))) >> shift
    magnitude = bits_of(abs(x)) - (SINGLE.bias - format.bias << SINGLE.mantissa_bits)
    # With no mantissa the last bit is the implicit 1, so every tie rounds up.
    rounded = round_off(magnitude, shift) if format.mantissa_bits else magnitude + (1 << shift - 1)
    code = rounded >> shift
    if format.has_zero:
        # The last bit of this number is the format's least subnormal, so an addition rounds.
        anchor = format.least_normal * 2.0**shift
        subnormal = bits_of(abs(x) + anchor) - SINGLE.code(anchor)
        code = where(abs(x) < format.least_normal, subnormal, code)
    else:
        code = where(abs(x) < 1.5 * format.least_normal, 0, code)
    code = code.minimum(format.code(format.largest) + (format.nan_code is not None))
    sign = bits >> 32 - format.integer.bits & format.sign_bit
    if format.nan_code is None:
        return where(is_nan(x), sign ^ format.sign_bit, code | sign)
    if not format.sign_bit:
        return where(x > 0, code, format.nan_code)
    code = where(is_nan(x), format.nan_code, code)
    return code | sign if format.has_negative_zero else where(code.eq(0), 0, code | sign)


def _round_to_odd(x: Scalar) -> Scalar:
    """An f64 as an f32 whose last bit is set if it is inexact: rounding that again is harmless."""
    nearest = x.cast(F32)
    toward_zero = bits_of(nearest) - (abs(nearest.cast(F64)) > abs(x)).cast(S32)
    return (toward_zero | nearest.cast(F64).ne(x).cast(S32)).bitcast(F32)


def _native_conversions(target: Target) -> set[tuple[Element, Element]]:
    native = {(F32, F64), (F64, F32)}
    if target.has_fma or target.is_gpu:
        native |= {(F16, F32), (F32, F16)}
    if target.is_gpu:
        native |= {(BF16, F32), (F32, BF16), (F64, F16)}
    return native


def _convert(x: Scalar, to: Element, native: set[tuple[Element, Element]]) -> Scalar:
    if x.element is to or (x.element, to) in native:
        return x.cast(to)
    if x.element is F32:
        return _narrow(x, format_of(to)).cast(format_of(to).integer).bitcast(to)
    if x.element is F64:
        return _convert(_round_to_odd(x), to, native)
    return _convert(x.cast(F32) if (x.element, F32) in native else _widen(x), to, native)


class LegalizeTypesPass(ModulePass):
    """Writes out the float conversions that the target has no instruction for.

    %y = arith.extf %x : bf16 to f32   =>   the bits of %x, shifted left by 16
    """

    name = "loop-legalize-types"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        relax_before_formulas(op)
        native, rewriter = _native_conversions(Target.of(op)), Rewriter(op)
        for cast in rewriter.find(arith.ExtFOp, arith.TruncFOp):
            old, new = BY_TYPE.get(cast.operand_types[0]), BY_TYPE.get(cast.result_types[0])
            if old and new and (old, new) not in native:
                [x] = rewriter.operands(cast)
                rewriter.replace(cast, [_convert(x, new, native)])
