"""The patterns of the element-wise ops: for each op, a rule on scalars."""

from collections.abc import Callable

from xhlo.dialects import hlo
from xhlo.dialects.index import Index
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.arrays import element_of, rank_of
from xhlo.dialects.types.elements import Kind
from xhlo.errors import UnsupportedError
from xhlo.lowering.elemental import arithmetic, conversions, integers
from xhlo.lowering.elemental.arithmetic import Rule, widened
from xhlo.lowering.elemental.emitter import Emitter, pattern_for
from xhlo.lowering.math import (
    algebraic,
    complex_arithmetic,
    complex_exponential,
    complex_logarithm,
    error_function,
    exponential,
    floats,
    inverse_trigonometric,
    logarithm,
    power,
    special,
    trigonometric,
)
from xhlo.lowering.math.extended import multiply_high
from xhlo.lowering.math.function import Pair
from xhlo.lowering.scalar.values import OpClass, Scalar, make_complex, where


def _by_kind(
    on_floats: Rule,
    on_parts: Callable[..., Pair | Scalar] | None = None,
    on_integers: Rule | None = None,
) -> Rule:
    """One rule from those for f32 and f64, for the parts of complex numbers, and for integers."""

    @widened
    def apply(*operands: Scalar) -> Scalar:
        element = operands[0].element
        if element.kind is Kind.FLOAT:
            return on_floats(*operands)
        if element.kind is not Kind.COMPLEX:
            assert on_integers is not None
            return on_integers(*operands)
        assert on_parts is not None
        result = on_parts(*(part for z in operands for part in (z.real, z.imag)))
        return result if isinstance(result, Scalar) else make_complex(*result)

    return apply


RULES: dict[OpClass, Rule] = {
    hlo.AddOp: arithmetic.add,
    hlo.SubtractOp: arithmetic.subtract,
    hlo.MultiplyOp: arithmetic.multiply,
    hlo.FmaOp: arithmetic.fused_multiply_add,
    hlo.NegateOp: arithmetic.negate,
    hlo.MaximumOp: arithmetic.maximum,
    hlo.MinimumOp: arithmetic.minimum,
    hlo.ClampOp: arithmetic.clamp,
    hlo.SelectOp: where,
    hlo.DivideOp: _by_kind(Scalar.__truediv__, complex_arithmetic.complex_divide, integers.divide),
    hlo.RemainderOp: _by_kind(algebraic.remainder, None, integers.remainder),
    hlo.PowerOp: _by_kind(power.power, complex_exponential.complex_power, integers.power),
    hlo.AbsOp: _by_kind(Scalar.__abs__, algebraic.magnitude, integers.absolute),
    hlo.SignOp: _by_kind(arithmetic.sign, complex_arithmetic.complex_sign, integers.sign),
    hlo.AndOp: Scalar.__and__,
    hlo.OrOp: Scalar.__or__,
    hlo.XorOp: Scalar.__xor__,
    hlo.NotOp: Scalar.__invert__,
    hlo.ShiftLeftOp: integers.shift_left,
    hlo.ShiftRightArithmeticOp: integers.shift_right_arithmetic,
    hlo.ShiftRightLogicalOp: integers.shift_right_logical,
    hlo.MulhiOp: multiply_high,
    hlo.PopcntOp: integers.count_ones,
    hlo.CountLeadingZerosOp: integers.count_leading_zeros,
    hlo.ComplexOp: make_complex,
    hlo.RealOp: arithmetic.real_part,
    hlo.ImagOp: arithmetic.imaginary_part,
    hlo.FloorOp: _by_kind(floats.floor),
    hlo.CeilOp: _by_kind(floats.ceil),
    hlo.RoundNearestAfzOp: _by_kind(arithmetic.round_away),
    hlo.RoundNearestEvenOp: _by_kind(floats.round_even),
    hlo.IsFiniteOp: _by_kind(floats.is_finite),
    hlo.NextAfterOp: arithmetic.next_after,
    hlo.SqrtOp: _by_kind(floats.sqrt, complex_arithmetic.complex_sqrt),
    hlo.RsqrtOp: _by_kind(algebraic.rsqrt, complex_arithmetic.complex_rsqrt),
    hlo.CbrtOp: _by_kind(algebraic.cbrt, complex_arithmetic.complex_cbrt),
    hlo.ExponentialOp: _by_kind(exponential.exp, complex_exponential.complex_exp),
    hlo.ExponentialMinusOneOp: _by_kind(exponential.expm1, complex_exponential.complex_expm1),
    hlo.Exp2Op: _by_kind(exponential.exp2, complex_exponential.complex_exp2),
    hlo.LogisticOp: _by_kind(exponential.logistic, complex_exponential.complex_logistic),
    hlo.SinhOp: _by_kind(exponential.sinh, complex_exponential.complex_sinh),
    hlo.CoshOp: _by_kind(exponential.cosh, complex_exponential.complex_cosh),
    hlo.TanhOp: _by_kind(exponential.tanh, complex_exponential.complex_tanh),
    hlo.LogOp: _by_kind(logarithm.log, complex_logarithm.complex_log),
    hlo.LogPlusOneOp: _by_kind(logarithm.log1p, complex_logarithm.complex_log1p),
    hlo.Log2Op: _by_kind(logarithm.log2, complex_logarithm.complex_log2),
    hlo.AsinhOp: _by_kind(logarithm.asinh, complex_logarithm.complex_asinh),
    hlo.AcoshOp: _by_kind(logarithm.acosh, complex_logarithm.complex_acosh),
    hlo.AtanhOp: _by_kind(logarithm.atanh, complex_logarithm.complex_atanh),
    hlo.SineOp: _by_kind(trigonometric.sin, complex_exponential.complex_sin),
    hlo.CosineOp: _by_kind(trigonometric.cos, complex_exponential.complex_cos),
    hlo.TanOp: _by_kind(trigonometric.tan, complex_exponential.complex_tan),
    hlo.AsinOp: _by_kind(inverse_trigonometric.asin, complex_logarithm.complex_asin),
    hlo.AcosOp: _by_kind(inverse_trigonometric.acos, complex_logarithm.complex_acos),
    hlo.AtanOp: _by_kind(inverse_trigonometric.atan, complex_logarithm.complex_atan),
    hlo.Atan2Op: _by_kind(inverse_trigonometric.atan2, complex_logarithm.complex_atan2),
    hlo.ErfOp: _by_kind(error_function.erf),
    hlo.ErfcOp: _by_kind(error_function.erfc),
    hlo.ErfInvOp: _by_kind(error_function.erf_inv),
    hlo.LgammaOp: _by_kind(special.lgamma),
    hlo.DigammaOp: _by_kind(special.digamma),
    hlo.PolygammaOp: _by_kind(special.polygamma),
    hlo.ZetaOp: _by_kind(special.zeta),
    hlo.BesselI1eOp: _by_kind(special.bessel_i1e),
}


@pattern_for(*RULES)
def elementwise(op: hlo.ElementwiseOp, at: Index, emit: Emitter) -> Scalar:
    if isinstance(op, hlo.RemainderOp) and element_of(op.result).kind is Kind.COMPLEX:
        raise UnsupportedError("complex numbers have no remainder", place_of(op))
    return RULES[type(op)](*[emit[operand, at] for operand in op.operands])


@pattern_for(hlo.CompareOp)
def compare(op: hlo.CompareOp, at: Index, emit: Emitter) -> Scalar:
    return arithmetic.compare(emit[op.lhs, at], emit[op.rhs, at], op.direction, op.total_order)


@pattern_for(hlo.ConvertOp)
def convert(op: hlo.ConvertOp, at: Index, emit: Emitter) -> Scalar:
    return conversions.convert(emit[op.operand, at], element_of(op.result))


@pattern_for(hlo.StochasticConvertOp)
def stochastic_convert(op: hlo.StochasticConvertOp, at: Index, emit: Emitter) -> Scalar:
    x, random = emit[op.operand, at], emit[op.random, at]
    return conversions.stochastic_convert(x, random, element_of(op.result))


@pattern_for(hlo.ReducePrecisionOp)
def reduce_precision(op: hlo.ReducePrecisionOp, at: Index, emit: Emitter) -> Scalar:
    return conversions.reduce_precision(emit[op.operand, at], op.exponent_bits, op.mantissa_bits)


@pattern_for(hlo.BitcastConvertOp)
def bitcast_convert(op: hlo.BitcastConvertOp, at: Index, emit: Emitter) -> Scalar:
    sources = [emit[read.operand, read.at] for read in emit.reads(op, at)]
    if len(at) > rank_of(op.operand):
        return conversions.piece_of_bits(sources[0], emit.integer(at[-1]), element_of(op.result))
    return conversions.join_bits(sources, element_of(op.result))
