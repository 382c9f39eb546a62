"""Moves that work element by element."""

from differential.generator.state import ELEMENTS, move

from xhlo.dialects import hlo
from xhlo.dialects.elements import BY_NAME, F32, F64, PRED, Kind, unsigned

ARITHMETIC = [hlo.AddOp, hlo.SubtractOp, hlo.MultiplyOp, hlo.MaximumOp, hlo.MinimumOp]
BITWISE = [hlo.AndOp, hlo.OrOp, hlo.XorOp]
SHIFTS = [hlo.ShiftLeftOp, hlo.ShiftRightArithmeticOp, hlo.ShiftRightLogicalOp]
ROUNDINGS = [hlo.FloorOp, hlo.CeilOp, hlo.RoundNearestAfzOp, hlo.RoundNearestEvenOp]
BINARY = {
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
UNARY = {
    Kind.BOOL: [hlo.NotOp],
    Kind.COMPLEX: [hlo.NegateOp],
    Kind.FLOAT: [hlo.NegateOp, hlo.AbsOp, hlo.SignOp, hlo.SqrtOp, hlo.SqrtOp, *ROUNDINGS],
    Kind.INTEGER: [
        *(hlo.NegateOp, hlo.AbsOp, hlo.SignOp, hlo.NotOp),
        *(hlo.PopcntOp, hlo.CountLeadingZerosOp),
    ],
}
FUNCTIONS = [kind for kind in hlo.HLO.operations if kind.__module__ == hlo.SqrtOp.__module__] + [
    hlo.PowerOp
]


def among(table, element):
    return next(kinds for kind, kinds in table.items() if element.kind in kind)


@move(18)
def binary(g, x):
    return x.apply(g.rng.choice(among(BINARY, x.element)), g.matching(x.shape, x.element))


@move(8)
def unary(g, x):
    return x.apply(g.rng.choice(among(UNARY, x.element)))


@move(4)
def function(g, x):
    """On a few arguments, at none of which a result lies near a step of `coarse`."""
    kind, element = g.rng.choice(FUNCTIONS), x.element if x.element.bits >= 16 else F32
    element = element if element.kind in kind.ACCEPTS & Kind.INEXACT else F32
    operands = [g.whole(g.convert(x, element)) * 0.25 + 0.125]
    if issubclass(kind, hlo.BinaryOp):
        operands = [y * y + 1 for y in (g.whole(g.matching(x.shape, element), 1) for _ in "ab")]
    return g.coarse(operands[0].apply(kind, *operands[1:]), 4)


@move(4)
def conversion(g, x):
    return g.convert(x, g.rng.choice(g.elements))


@move(4)
def select(g, x):
    direction = g.rng.choice(["EQ", "NE", "LT", "LE", "GT", "GE"])
    is_total = x.element.kind is Kind.FLOAT and g.chance(0.3)
    a, b = (g.settled(y) if is_total else y for y in (x, g.matching(x.shape, x.element)))
    test = a.apply(hlo.CompareOp, b, direction=direction, total_order=is_total)
    if x.element.kind is Kind.FLOAT and g.chance(0.2):
        test = x.apply(hlo.IsFiniteOp)
    return x.where(test, g.matching(x.shape, x.element))


@move(1)
def clamp(g, x):
    low, high = (g.matching(x.shape, x.element) for _ in "lh")
    return low.apply(hlo.ClampOp, x, high)


@move(1)
def parts(g, x):
    if x.element.kind is Kind.COMPLEX:
        return x.apply(g.rng.choice([hlo.RealOp, hlo.ImagOp]))
    x = x if x.element is F64 else x.convert(F32)
    return x.apply(hlo.ComplexOp, g.matching(x.shape, x.element))


@move(1)
def rounding(g, x):
    if x.element.kind is not Kind.FLOAT:
        return None
    if x.element.bits >= 16 and g.chance(0.4):
        random = g.matching(x.shape, unsigned(x.element.bits)) * 0x9E37
        types = [x.convert(BY_NAME[g.rng.choice(["s8", "s32", "f8e5m2"])]).value.type]
        return x.apply(hlo.StochasticConvertOp, random, types=types)
    bits = {"exponent_bits": g.rng.randint(1, 9), "mantissa_bits": g.rng.randint(0, 12)}
    return x.apply(hlo.ReducePrecisionOp, **bits)


@move(2)
def bitcast_convert(g, x):
    def fits(element):
        if element.bits > x.element.bits:
            return x.shape[-1:] == (element.bits / x.element.bits,)
        return x.element.bits % element.bits == 0

    if x.element is PRED:
        return None
    choices = [element for element in ELEMENTS if element is not PRED and fits(element)]
    return g.settled(x).bitcast_convert(g.rng.choice(choices))
