"""Scalar values with operators, so that generated arithmetic reads as a formula.

Each operator is one machine operation on the scalar's own type, with nothing of HLO's conventions:
a division by zero, or a shift by the width, is undefined. Arithmetic needs integers, f32 or f64;
other types can only be selected, moved and cast. A Python number takes the other operand's type.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from xdsl.dialects import arith, complex, math
from xdsl.dialects.builtin import IntegerAttr, i64
from xdsl.dialects.utils import FastMathFlag
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import IRDLOperation

from xhlo.dialects.loop import scalar_type
from xhlo.dialects.types.elements import F32, F64, PRED, Element, Kind, complex_of

if TYPE_CHECKING:
    from xhlo.lowering.scalar.builder import ScalarBuilder

Operand: TypeAlias = "Scalar | int | float"
Scalars: TypeAlias = Sequence["Scalar"]
OpClass: TypeAlias = type[IRDLOperation]

CONTRACT = arith.FastMathFlagsAttr([FastMathFlag.ALLOW_CONTRACT])
"""Lets a multiplication and an addition that both have it become one FMA."""

_INTEGER_TESTS = {
    name: IntegerAttr(k, i64) for k, name in enumerate(arith.CMPI_COMPARISON_OPERATIONS)
}
_FLOAT_TESTS = {
    name: IntegerAttr(k, i64) for k, name in enumerate(arith.CMPF_COMPARISON_OPERATIONS)
}


def _operator(
    on_floats: OpClass | None, on_signed: OpClass | None, on_unsigned: OpClass | None = None
) -> Callable[[Scalar, Operand], Scalar]:
    by_kind = {Kind.FLOAT: on_floats, Kind.SIGNED: on_signed}

    def apply(self: Scalar, other: Operand) -> Scalar:
        op_class = by_kind.get(self.element.kind, on_unsigned or on_signed)
        assert op_class is not None, f"no such operator on {self.element}"
        return self.apply(op_class, other)

    return apply


def _reflected(operator: Callable[[Scalar, Operand], Scalar]) -> Callable[[Scalar, float], Scalar]:
    return lambda self, other: operator(self.like(other), self)


def _comparison(test: str) -> Callable[[Scalar, Operand], Scalar]:
    def compare(self: Scalar, other: Operand) -> Scalar:
        if self.element.kind is Kind.FLOAT:
            predicate = _FLOAT_TESTS["une" if test == "ne" else f"o{test}"]
            return self.apply(arith.CmpfOp, other, to=PRED, predicate=predicate)
        sign = "" if test in ("eq", "ne") else "s" if self.element.kind is Kind.SIGNED else "u"
        return self.apply(arith.CmpiOp, other, to=PRED, predicate=_INTEGER_TESTS[sign + test])

    return compare


class Scalar:
    """An SSA value, and the HLO element type that tells how to read its bits."""

    __slots__ = ("builder", "element", "value")

    def __init__(self, builder: ScalarBuilder, value: SSAValue, element: Element) -> None:
        self.builder, self.value, self.element = builder, value, element

    def like(self, other: Operand) -> Scalar:
        return other if isinstance(other, Scalar) else self.builder.constant(other, self.element)

    def apply(
        self,
        op_class: OpClass,
        *others: Operand,
        to: Element | None = None,
        **properties: Attribute,
    ) -> Scalar:
        """Emits any op with one result, such as `x.apply(math.FloorOp)`."""
        operands = [self.value, *[self.like(other).value for other in others]]
        return self.builder.scalar_op(op_class, operands, to or self.element, properties)

    __add__ = _operator(arith.AddfOp, arith.AddiOp)
    __sub__ = _operator(arith.SubfOp, arith.SubiOp)
    __mul__ = _operator(arith.MulfOp, arith.MuliOp)
    __truediv__ = _operator(arith.DivfOp, arith.DivSIOp, arith.DivUIOp)
    __mod__ = _operator(None, arith.RemSIOp, arith.RemUIOp)
    __and__ = _operator(None, arith.AndIOp)
    __or__ = _operator(None, arith.OrIOp)
    __xor__ = _operator(None, arith.XOrIOp)
    __lshift__ = _operator(None, arith.ShLIOp)
    __rshift__ = _operator(None, arith.ShRSIOp, arith.ShRUIOp)
    __radd__, __rsub__, __rmul__ = map(_reflected, (__add__, __sub__, __mul__))
    __rtruediv__, __rlshift__, __rrshift__ = map(_reflected, (__truediv__, __lshift__, __rshift__))
    __lt__, __le__, __gt__, __ge__, eq, ne = map(_comparison, ("lt", "le", "gt", "ge", "eq", "ne"))

    maximum = _operator(arith.MaximumfOp, arith.MaxSIOp, arith.MaxUIOp)
    """IEEE 754's: it passes NaNs on, and puts -0 below +0."""
    minimum = _operator(arith.MinimumfOp, arith.MinSIOp, arith.MinUIOp)

    def __neg__(self) -> Scalar:
        return self.apply(arith.NegfOp) if self.element.kind is Kind.FLOAT else 0 - self

    def __abs__(self) -> Scalar:
        return self.apply(math.AbsFOp) if self.element.kind is Kind.FLOAT else self.maximum(-self)

    def __invert__(self) -> Scalar:
        return self ^ -1

    def __bool__(self) -> bool:
        raise TypeError("a scalar has no value until the program runs; use where() or choose()")

    def bitcast(self, element: Element) -> Scalar:
        """The same bits as another type of the same width."""
        if scalar_type(element) == self.value.type:
            return Scalar(self.builder, self.value, element)
        return self.apply(arith.BitcastOp, to=element)

    def cast(self, element: Element) -> Scalar:
        """One machine conversion: integers wrap, floats round, and a float must fit its integer.

        Of the floats, f32 and f64 convert to and from everything, and the others only to and from
        those two.
        """
        old, is_wider = self.element, element.bits > self.element.bits
        if old is element:
            return self
        if old.kind is Kind.FLOAT and element.kind is Kind.FLOAT:
            op_class = arith.ExtFOp if is_wider else arith.TruncFOp
        elif old.kind is Kind.FLOAT:
            op_class = arith.FPToSIOp if element.kind is Kind.SIGNED else arith.FPToUIOp
        elif element.kind is Kind.FLOAT:
            op_class = arith.SIToFPOp if old.kind is Kind.SIGNED else arith.UIToFPOp
        elif is_wider:
            op_class = arith.ExtSIOp if old.kind is Kind.SIGNED else arith.ExtUIOp
        elif element.bits < old.bits:
            op_class = arith.TruncIOp
        else:
            return self.bitcast(element)
        return self.apply(op_class, to=element)

    @property
    def real(self) -> Scalar:
        return self.apply(complex.ReOp, to=self.element.part)

    @property
    def imag(self) -> Scalar:
        return self.apply(complex.ImOp, to=self.element.part)


def make_complex(real: Scalar, imag: Operand) -> Scalar:
    return real.apply(complex.CreateOp, imag, to=complex_of(real.element))


def where(condition: Scalar, on_true: Operand, on_false: Operand) -> Scalar:
    """Picks one of two values, both computed. At least one must be a scalar."""
    model = on_true if isinstance(on_true, Scalar) else on_false
    assert isinstance(model, Scalar)
    on_true, on_false = model.like(on_true), model.like(on_false)
    if model.element.kind is Kind.COMPLEX:
        real = where(condition, on_true.real, on_false.real)
        return make_complex(real, where(condition, on_true.imag, on_false.imag))
    return condition.apply(arith.SelectOp, on_true, on_false, to=model.element)


def where_each(condition: Scalar, on_true: Scalars, on_false: Scalars) -> list[Scalar]:
    return [where(condition, a, b) for a, b in zip(on_true, on_false, strict=True)]


def multiply_add(a: Scalar, b: Operand, c: Operand) -> Scalar:
    """`a * b + c` on integers, f32 or f64, with one rounding where the machine has FMA."""
    if a.element not in (F32, F64):
        return a * b + c
    return a.apply(arith.MulfOp, b, fastmath=CONTRACT).apply(arith.AddfOp, c, fastmath=CONTRACT)
