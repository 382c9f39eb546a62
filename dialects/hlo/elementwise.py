"""Ops whose result element depends on the same element of each operand."""

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute
from xdsl.irdl import operand_def, region_def, var_operand_def

from xhlo.dialects.hlo.base import (
    ArrayOp,
    Lookup,
    Read,
    require_same_element,
    require_same_shape,
    require_signature,
    scalars_of,
)
from xhlo.dialects.index import Index
from xhlo.dialects.ir.op import operation, require, setting
from xhlo.dialects.types.arrays import describe, element_of, rank_of, tensor
from xhlo.dialects.types.elements import F32, F64, PRED, Element, Kind, complex_of


class ElementwiseOp(ArrayOp):
    ACCEPTS: ClassVar[Kind] = Kind.ANY

    def infer(self) -> Sequence[Attribute]:
        return [tensor(require_same_shape(*self.operands), self.infer_element())]

    def infer_element(self) -> Element:
        element = require_same_element(*self.operands)
        require(element.kind in self.ACCEPTS, f"{self.opcode} is not defined on {element}")
        return element

    def reads(self, at: Index, step: Index, lookup: Lookup) -> Sequence[Read]:
        return [Read(operand, at) for operand in self.operands]


class UnaryOp(ElementwiseOp):
    operand = operand_def(TensorType)


class BinaryOp(ElementwiseOp):
    lhs = operand_def(TensorType)
    rhs = operand_def(TensorType)


class FunctionOp(UnaryOp):
    """A function of a real or a complex number."""

    ACCEPTS: ClassVar[Kind] = Kind.INEXACT


class RealFunctionOp(UnaryOp):
    ACCEPTS: ClassVar[Kind] = Kind.FLOAT


class RealBinaryOp(BinaryOp):
    ACCEPTS: ClassVar[Kind] = Kind.FLOAT


class NumberOp(BinaryOp):
    ACCEPTS: ClassVar[Kind] = Kind.NUMBER


class IntegerOp(BinaryOp):
    ACCEPTS: ClassVar[Kind] = Kind.INTEGER


class BitwiseOp(BinaryOp):
    ACCEPTS: ClassVar[Kind] = Kind.BOOL | Kind.INTEGER


class PartOp(UnaryOp):
    """Gives a real number for a complex one."""

    ACCEPTS: ClassVar[Kind] = Kind.NUMBER

    def infer_element(self) -> Element:
        return super().infer_element().part


@operation
class AddOp(BinaryOp):
    name = "hlo.add"


@operation
class MultiplyOp(BinaryOp):
    name = "hlo.multiply"


@operation
class MaximumOp(BinaryOp):
    name = "hlo.maximum"


@operation
class MinimumOp(BinaryOp):
    name = "hlo.minimum"


@operation
class SubtractOp(NumberOp):
    name = "hlo.subtract"


@operation
class DivideOp(NumberOp):
    name = "hlo.divide"


@operation
class RemainderOp(NumberOp):
    name = "hlo.remainder"


@operation
class PowerOp(NumberOp):
    name = "hlo.power"


@operation
class FmaOp(ElementwiseOp):
    """`lhs * rhs + addend`, rounded once."""

    name = "hlo.fma"
    ACCEPTS: ClassVar[Kind] = Kind.FLOAT
    lhs = operand_def(TensorType)
    rhs = operand_def(TensorType)
    addend = operand_def(TensorType)


@operation
class AndOp(BitwiseOp):
    name = "hlo.and"


@operation
class OrOp(BitwiseOp):
    name = "hlo.or"


@operation
class XorOp(BitwiseOp):
    name = "hlo.xor"


@operation
class ShiftLeftOp(IntegerOp):
    name = "hlo.shift_left"


@operation
class ShiftRightArithmeticOp(IntegerOp):
    name = "hlo.shift_right_arithmetic"


@operation
class ShiftRightLogicalOp(IntegerOp):
    name = "hlo.shift_right_logical"


@operation
class MulhiOp(IntegerOp):
    name = "hlo.mulhi"


@operation
class NegateOp(UnaryOp):
    name = "hlo.negate"
    ACCEPTS: ClassVar[Kind] = Kind.NUMBER


@operation
class SignOp(UnaryOp):
    name = "hlo.sign"
    ACCEPTS: ClassVar[Kind] = Kind.NUMBER


@operation
class NotOp(UnaryOp):
    name = "hlo.not"
    ACCEPTS: ClassVar[Kind] = Kind.BOOL | Kind.INTEGER


@operation
class PopcntOp(UnaryOp):
    name = "hlo.popcnt"
    ACCEPTS: ClassVar[Kind] = Kind.INTEGER


@operation
class CountLeadingZerosOp(UnaryOp):
    name = "hlo.count_leading_zeros"
    ACCEPTS: ClassVar[Kind] = Kind.INTEGER


@operation
class AbsOp(PartOp):
    name = "hlo.abs"


@operation
class RealOp(PartOp):
    name = "hlo.real"


@operation
class ImagOp(PartOp):
    name = "hlo.imag"


@operation
class FloorOp(RealFunctionOp):
    name = "hlo.floor"


@operation
class CeilOp(RealFunctionOp):
    name = "hlo.ceil"


@operation
class RoundNearestAfzOp(RealFunctionOp):
    name = "hlo.round_nearest_afz"


@operation
class RoundNearestEvenOp(RealFunctionOp):
    name = "hlo.round_nearest_even"


@operation
class NextAfterOp(RealBinaryOp):
    name = "hlo.next_after"


@operation
class IsFiniteOp(RealFunctionOp):
    name = "hlo.is_finite"

    def infer_element(self) -> Element:
        super().infer_element()
        return PRED


@operation
class ComplexOp(RealBinaryOp):
    name = "hlo.complex"

    def infer_element(self) -> Element:
        part = super().infer_element()
        require(part in (F32, F64), f"there is no complex type with {part} parts")
        return complex_of(part)


@operation
class CompareOp(BinaryOp):
    """With `total_order`, floats run -NaN, -inf, ..., -0, +0, ..., +inf, +NaN."""

    name = "hlo.compare"
    direction = setting(str)
    total_order = setting(bool, False)

    def infer_element(self) -> Element:
        super().infer_element()
        directions = ("EQ", "NE", "LT", "LE", "GT", "GE")
        require(self.direction in directions, f"direction must be one of {', '.join(directions)}")
        return PRED


@operation
class SelectOp(ElementwiseOp):
    name = "hlo.select"
    pred = operand_def(TensorType)
    on_true = operand_def(TensorType)
    on_false = operand_def(TensorType)

    def infer_element(self) -> Element:
        require(element_of(self.pred) is PRED, f"the predicate is {describe(self.pred)}, not pred")
        return require_same_element(self.on_true, self.on_false)


@operation
class ClampOp(ElementwiseOp):
    name = "hlo.clamp"
    low = operand_def(TensorType)
    operand = operand_def(TensorType)
    high = operand_def(TensorType)


@operation
class ConvertOp(UnaryOp):
    """Rounds once to the result's element type. Floats saturate when they become integers."""

    name = "hlo.convert"

    def infer_element(self) -> Element:
        return element_of(self.result)


@operation
class StochasticConvertOp(ElementwiseOp):
    """Converts a float, rounding away from zero if `random` is less than the dropped fraction."""

    name = "hlo.stochastic_convert"
    ACCEPTS: ClassVar[Kind] = Kind.FLOAT
    operand = operand_def(TensorType)
    random = operand_def(TensorType)

    def infer_element(self) -> Element:
        source, random = element_of(self.operand), element_of(self.random)
        require(source.kind in self.ACCEPTS, f"the operand is {source}, not a float")
        require(
            random.kind is Kind.UNSIGNED and random.bits == source.bits,
            f"the random bits are {random}, expected u{source.bits}",
        )
        return element_of(self.result)


@operation
class ReducePrecisionOp(RealFunctionOp):
    """Rounds to a narrower float format, and keeps the type."""

    name = "hlo.reduce_precision"
    exponent_bits = setting(int)
    mantissa_bits = setting(int)

    def infer_element(self) -> Element:
        require(self.exponent_bits >= 1, "exponent_bits must be at least 1", "reduce_precision_c2")
        require(
            self.mantissa_bits >= 0, "mantissa_bits must not be negative", "reduce_precision_c3"
        )
        return super().infer_element()


@operation
class MapOp(ElementwiseOp):
    """Applies a computation on scalars to each element."""

    name = "hlo.map"
    inputs = var_operand_def(TensorType)
    body = region_def("single_block")

    def infer(self) -> Sequence[Attribute]:
        require(self.inputs, "map needs an operand", "map_c2")
        gives = require_signature(
            "the computation", self.body, scalars_of(self.inputs), None, "map_c4"
        )
        require(
            len(gives) == 1 and gives[0].name == "tensor" and rank_of(gives[0]) == 0,
            "the computation must return one scalar",
            "map_c4",
        )
        return [tensor(require_same_shape(*self.inputs, constraint="map_c1"), element_of(gives[0]))]
