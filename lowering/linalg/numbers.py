"""Real and complex numbers under one set of operators, so that an algorithm serves both."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce

from xdsl.dialects import arith

from xhlo.dialects.types.elements import Kind
from xhlo.lowering.math.algebraic import balancing_powers, hypot
from xhlo.lowering.scalar.values import CONTRACT, OpClass, Operand, Scalar, make_complex, where


def _fusing(op_class: OpClass) -> Callable[[Scalar, Operand], Scalar]:
    return lambda x, y: x.apply(op_class, y, fastmath=CONTRACT)


_plus, _minus, _times = map(_fusing, (arith.AddfOp, arith.SubfOp, arith.MulfOp))


@dataclass(frozen=True)
class Number:
    """One part if it is real, and two if it is complex. Products and sums may fuse into FMAs."""

    parts: tuple[Scalar, ...]

    @staticmethod
    def of(value: Scalar) -> Number:
        return Number((value.real, value.imag) if value.element.kind is Kind.COMPLEX else (value,))

    @property
    def value(self) -> Scalar:
        return make_complex(*self.parts) if self.parts[1:] else self.real

    @property
    def real(self) -> Scalar:
        return self.parts[0]

    def map(self, function: Callable[..., Scalar], *others: Number) -> Number:
        return Number(tuple(map(function, self.parts, *(other.parts for other in others))))

    def conjugate(self) -> Number:
        return Number((self.real, *(-part for part in self.parts[1:])))

    def __neg__(self) -> Number:
        return self.map(Scalar.__neg__)

    def __abs__(self) -> Scalar:
        return hypot(*self.parts) if self.parts[1:] else abs(self.real)

    def __add__(self, other: Number) -> Number:
        return self.map(_plus, other)

    def __sub__(self, other: Number) -> Number:
        return self.map(_minus, other)

    def __mul__(self, other: Number | Operand) -> Number:
        if not isinstance(other, Number):
            return Number(tuple(_times(part, other) for part in self.parts))
        if not self.parts[1:]:
            return self * other.real
        (a, b), (c, d) = self.parts, other.parts
        return Number((_minus(_times(a, c), _times(b, d)), _plus(_times(a, d), _times(b, c))))

    def __truediv__(self, other: Scalar) -> Number:
        return Number(tuple(part / other for part in self.parts))

    def where(self, condition: Scalar, otherwise: Number) -> Number:
        return self.map(partial(where, condition), otherwise)

    @property
    def size(self) -> Scalar:
        """|real| + |imag|, by which LAPACK compares pivots."""
        return reduce(Scalar.__add__, map(abs, self.parts))

    @property
    def largest_part(self) -> Scalar:
        return reduce(Scalar.maximum, map(abs, self.parts))

    @property
    def squared_norm(self) -> Scalar:
        return reduce(_plus, (_times(part, part) for part in self.parts))


def dividing_by(divisor: Number) -> Callable[[Number], Number]:
    """What divides by a number. A reciprocal would be quicker, but might overflow."""
    if not divisor.parts[1:]:
        return lambda x: x / divisor.real
    _, inverse = balancing_powers(*divisor.parts)
    turn, squared_norm = (divisor * inverse).conjugate(), (divisor * inverse).squared_norm
    return lambda x: x * inverse * turn / squared_norm
