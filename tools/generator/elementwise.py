"""Moves that work element by element."""

from collections.abc import Sequence
from math import inf, nan
from typing import TypeAlias

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.types.elements import (
    BF16,
    BY_NAME,
    C64,
    C128,
    F16,
    F32,
    F64,
    PRED,
    Element,
    Kind,
    unsigned,
)
from xhlo.tools.generator.gaps import Gap
from xhlo.tools.generator.state import Generator, Made, Table, move

Kinds: TypeAlias = Sequence[type[hlo.ElementwiseOp]]

ARITHMETIC = [hlo.AddOp, hlo.SubtractOp, hlo.MultiplyOp, hlo.MaximumOp, hlo.MinimumOp]
BITWISE = [hlo.AndOp, hlo.OrOp, hlo.XorOp]
SHIFTS = [hlo.ShiftLeftOp, hlo.ShiftRightArithmeticOp, hlo.ShiftRightLogicalOp]
ROUNDINGS = [hlo.FloorOp, hlo.CeilOp, hlo.RoundNearestAfzOp, hlo.RoundNearestEvenOp]
BINARY: dict[Kind, Kinds] = {
    Kind.BOOL: [*BITWISE, hlo.AddOp, hlo.MultiplyOp, hlo.MaximumOp, hlo.MinimumOp],
    Kind.COMPLEX: ARITHMETIC,
    Kind.FLOAT: [*ARITHMETIC * 3, hlo.DivideOp, hlo.DivideOp, hlo.RemainderOp, hlo.NextAfterOp],
    Kind.INTEGER: [
        *ARITHMETIC * 2,
        *BITWISE,
        *SHIFTS,
        *(hlo.DivideOp, hlo.RemainderOp, hlo.PowerOp, hlo.MulhiOp),
    ],
}
UNARY: dict[Kind, Kinds] = {
    Kind.BOOL: [hlo.NotOp],
    Kind.COMPLEX: [hlo.NegateOp],
    Kind.FLOAT: [hlo.NegateOp, hlo.AbsOp, hlo.SignOp, hlo.SqrtOp, hlo.SqrtOp, *ROUNDINGS],
    Kind.INTEGER: [
        *(hlo.NegateOp, hlo.AbsOp, hlo.SignOp, hlo.NotOp),
        *(hlo.PopcntOp, hlo.CountLeadingZerosOp),
    ],
}
_ELEMENTWISE = [kind for kind in hlo.HLO.operations if issubclass(kind, hlo.ElementwiseOp)]
FUNCTIONS = [*(k for k in _ELEMENTWISE if k.__module__ == hlo.SqrtOp.__module__), hlo.PowerOp]
ROUNDED_IF_COMPLEX = [hlo.AbsOp, hlo.SignOp, hlo.DivideOp]
SPECIAL = [0.0, -0.0, inf, -inf, nan, 1, -1, 2, -2, 0.5]
WITHOUT_GAMMA_LIMITS: dict[type[hlo.HloOp], Sequence[Table]] = {
    hlo.DigammaOp: [[n for n in SPECIAL if n != 0]],
    hlo.PolygammaOp: [[0, 1, 2, 0.5, -1, nan], [1, 2, 0.5, nan]],
    hlo.ZetaOp: [[1, 2, nan], [n for n in SPECIAL if abs(n) != inf]],
}


def among(g: Generator, table: dict[Kind, Kinds], element: Element) -> Kinds:
    kinds = next(kinds for kind, kinds in table.items() if element.kind in kind)
    return [kind for kind in kinds if g.has(kind, element)]


@move(18)
def binary(g: Generator, x: Tensor) -> Tensor:
    kind, y = g.rng.choice(among(g, BINARY, x.element)), g.matching(x.shape, x.element)
    if kind is hlo.DivideOp and y.value is x.value and x.element.kind in Kind.INTEGER:
        return x / y if g.allows(Gap.SELF_DIVISION) else x
    return x.apply(kind, y)


@move(8)
def unary(g: Generator, x: Tensor) -> Tensor:
    return x.apply(g.rng.choice(among(g, UNARY, x.element)))


@move(1)
def small_power(g: Generator, x: Tensor) -> Made:
    if x.element.kind not in Kind.INTEGER or x.element.bits < 8:
        return None
    exponents = [0, 1, 2, 3, 7, 63] + [-1, -2, -3] * (x.element.kind is Kind.SIGNED)
    return x.apply(hlo.PowerOp, g.drawn(exponents, x.shape, x.element))


@move(2)
def fma(g: Generator, x: Tensor) -> Made:
    if not g.has(hlo.FmaOp, x.element):
        return None
    y, z = (g.matching(x.shape, x.element) for _ in "yz")
    # Minus the rounded product, only the bits that a second rounding would lose are left.
    return x.apply(hlo.FmaOp, y, -(x * y) if g.chance(0.3) else z)


def function_and_type(g: Generator, types: Sequence[Element]) -> tuple[type[hlo.HloOp], Element]:
    kinds = FUNCTIONS + ROUNDED_IF_COMPLEX
    return g.rng.choice([(k, element) for k in kinds for element in types if g.has(k, element)])


@move(4)
def function(g: Generator, x: Tensor) -> Made:
    """On a few arguments, at none of which a result lies near a step of `coarse`."""
    is_suited = x.element.kind in Kind.INEXACT and x.element.bits >= 16
    kind, element = function_and_type(g, [x.element if is_suited else F32])
    off_axis = 0.125j if element.kind is Kind.COMPLEX else 0
    operands = [g.whole(g.convert(x, element)) * 0.25 + (0.125 + off_axis)]
    if issubclass(kind, hlo.BinaryOp):
        operands = [g.drawn([1 + off_axis, 2 + off_axis], x.shape, element) for _ in "ab"]
    return g.coarse(operands[0].apply(kind, *operands[1:]), 4)


def parts_without_open_signs(kind: type[hlo.HloOp], z: Tensor) -> Sequence[Tensor]:
    real, imag = z.apply(hlo.RealOp), z.apply(hlo.ImagOp)
    if kind in (hlo.SineOp, hlo.SinhOp):  # Annex G gives ±inf beside a NaN.
        return [part.where(z.equals(z), part.apply(hlo.AbsOp)) for part in (real, imag)]
    if kind is hlo.PowerOp:  # An infinite size times the sine of a rounded pi has either sign.
        return [part.where(~part.equals(-inf), inf) for part in (real, imag)]
    if kind is hlo.Atan2Op:  # Its logarithm's argument is computed, and so is the side of the cut.
        return real.where(~(real < -3.14159), -real), imag.where(real.equals(real), nan)
    return real, imag


@move(4)
def function_at_limits(g: Generator, x: Tensor) -> Made:
    """On zeros, infinities and NaN, and the numbers where functions have poles and cuts."""
    types = [F32, F32, F64, F16, BF16] + [C64, C128] * 2 * g.allows(Gap.COMPLEX_LIMITS)
    kind, element = function_and_type(g, types)
    table = SPECIAL
    if element.kind is Kind.COMPLEX:
        table = [complex(real, imag) for real in SPECIAL for imag in SPECIAL]
    tables = [table] * (1 + issubclass(kind, hlo.BinaryOp))
    if not g.allows(Gap.GAMMA_LIMITS):
        tables = WITHOUT_GAMMA_LIMITS.get(kind, tables)
    first, *others = (g.drawn(each, x.shape, element) for each in tables)
    y = first.apply(kind, *others)
    if y.element.kind is Kind.COMPLEX:
        # Apart, since a comparison takes all numbers with a NaN in either part as equal.
        return [g.coarse(part, 4) for part in parts_without_open_signs(kind, y)]
    y = y.convert(F32) if element.bits < 32 else y
    return [g.coarse(y, 4), y.equals(0) & (1 / y < 0)]  # A comparison takes -0 for 0.


@move(4)
def conversion(g: Generator, x: Tensor) -> Made:
    return g.convert(x, g.rng.choice(g.elements))


@move(4)
def select(g: Generator, x: Tensor) -> Made:
    direction = g.rng.choice(["EQ", "NE", "LT", "LE", "GT", "GE"])
    if x.element.kind is Kind.COMPLEX and not g.allows(Gap.COMPLEX_ORDER):
        direction = g.rng.choice(["EQ", "NE"])
    is_total = x.element.kind is Kind.FLOAT and g.chance(0.3)
    a, b = (g.settled(y) if is_total else y for y in (x, g.matching(x.shape, x.element)))
    test = a.apply(hlo.CompareOp, b, direction=direction, total_order=is_total)
    if x.element.kind is Kind.FLOAT and g.chance(0.2):
        test = x.apply(hlo.IsFiniteOp)
    return x.where(test, g.matching(x.shape, x.element))


@move(1)
def clamp(g: Generator, x: Tensor) -> Made:
    if not g.has(hlo.ClampOp, x.element):
        return None
    low, high = (g.matching(x.shape, x.element) for _ in "lh")
    return low.apply(hlo.ClampOp, x, high)


@move(1)
def parts(g: Generator, x: Tensor) -> Made:
    if x.element.kind is Kind.COMPLEX:
        return x.apply(g.rng.choice([hlo.RealOp, hlo.ImagOp]))
    x = x if x.element is F64 else x.convert(F32)
    return x.apply(hlo.ComplexOp, g.matching(x.shape, x.element))


@move(1)
def rounding(g: Generator, x: Tensor) -> Made:
    if x.element.kind is not Kind.FLOAT:
        return None
    if x.element.bits >= 16 and g.chance(0.4):
        random = g.matching(x.shape, unsigned(x.element.bits)) * 0x9E37
        targets = ["s8", "s32"] + ["f8e5m2"] * g.allows(Gap.STOCHASTIC_FLOATS)
        types = [x.convert(BY_NAME[g.rng.choice(targets)]).value.type]
        return x.apply(hlo.StochasticConvertOp, random, types=types)
    bits = {"exponent_bits": g.rng.randint(1, 9), "mantissa_bits": g.rng.randint(0, 12)}
    return x.apply(hlo.ReducePrecisionOp, **bits)


@move(2)
def bitcast_convert(g: Generator, x: Tensor) -> Made:
    def fits(element: Element) -> bool:
        if element.bits > x.element.bits:
            return x.shape[-1:] == (element.bits / x.element.bits,)
        return x.element.bits % element.bits == 0

    if x.element is PRED:
        return None
    choices = [element for element in g.types if element is not PRED and fits(element)]
    return g.settled(x).bitcast_convert(g.rng.choice(choices))
