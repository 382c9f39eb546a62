"""Argument reduction: how many times a constant goes into a float, and what is left."""

from fractions import Fraction

import numpy as np

from xhlo.dialects import hlo
from xhlo.dialects.types.elements import F32, F64, S64, U32, U64
from xhlo.lowering.math.constants import LN2, PI
from xhlo.lowering.math.extended import Extended, multiply_high, ordered_sum, pieces
from xhlo.lowering.math.floats import bits_of, flip_sign, fma
from xhlo.lowering.math.formats import format_of
from xhlo.lowering.math.function import Function, Pair, pair_function, unless_pair
from xhlo.lowering.scalar.values import Scalar, where

_THREE_PIECES_SUFFICE = {F32: 2.0**17, F64: 2.0**40}
"""Below this, what three floats leave out of pi / 2 is small beside the least remainder."""


def nearest_multiple(x: Scalar, unit: Fraction, offset: int = 0) -> Pair:
    """The whole number nearest to `x / unit`, and an integer that ends in it plus `offset`."""
    # Floats of this size are one apart, so the addition rounds, and leaves the count in low bits.
    shifter = 1.5 / format_of(x.element).epsilon + offset
    shifted = fma(x, float(1 / unit), shifter)
    return shifted - shifter, bits_of(shifted)


def quarter_turns(x: Scalar) -> Pair:
    """x as `k pi / 2 + r` with |r| <= pi / 4: an integer whose last two bits are k's, and r."""
    return _unless_huge(x, reduce_huge_angle, _near_quarter_turns(x))


def quarter_turns_of_ln2_times(x: Scalar) -> Pair:
    """The same for the angle `x ln 2`, which is never rounded."""
    angle = Extended.constant(LN2, x) * x
    code, r = _near_quarter_turns(angle.high)
    return _unless_huge(x, reduce_ln2_times_huge, (code, r + angle.low))


def _near_quarter_turns(x: Scalar) -> Pair:
    k, code = nearest_multiple(x, PI / 2)
    for piece in pieces(PI / 2, x.element, 3):
        x = fma(k, -piece, x)
    return code, x


def _unless_huge(x: Scalar, reduce_huge: Function[Pair], usual: Pair) -> Pair:
    def exactly() -> Pair:
        turns, rest = reduce_huge(x.cast(F64))
        return bits_of(turns).cast(usual[0].element), rest.cast(x.element)

    return unless_pair(abs(x) > _THREE_PIECES_SUFFICE[x.element], exactly, usual)


@pair_function(shared=True, rare=True)
def reduce_huge_angle(x: Scalar) -> Pair:
    return _payne_hanek(x, 2 / PI)


@pair_function(shared=True, rare=True)
def reduce_ln2_times_huge(x: Scalar) -> Pair:
    return _payne_hanek(x, 2 * LN2 / PI)


def _payne_hanek(x: Scalar, rate: Fraction) -> Pair:
    """Reduces `x * rate` quarter turns, for an f64 above 1: a float whose bits end in k, and r.

    Of the bits of the rate, the early ones only add whole turns to the product with x, and the late
    ones add too little to matter. So 192 of them are multiplied, as integers.
    """
    format, emit = format_of(F64), x.builder
    bits = abs(x).bitcast(U64)
    mantissa = bits & format.mantissa_mask | 1 << format.mantissa_bits
    # Counted from the table's start, the first bit taken is the one worth two quarter turns.
    exponent = (bits >> format.mantissa_bits).maximum(format.bias) - format.bias
    first = exponent + (64 - 2 - format.mantissa_bits)
    digits = np.array([int(rate * 2 ** (64 * k)) % 2**64 for k in range(20)], np.uint64)
    table = emit.insert(hlo.ConstantOp.holding(digits)).result
    start, shift = emit.bound(first >> 6, 0, len(digits) - 4), first & 63
    words = [emit.load(table, start + k) for k in range(4)]
    a, b, c = (words[k] << shift | words[k + 1] >> 1 >> 63 - shift for k in range(3))
    low = mantissa * b + multiply_high(mantissa, c)
    high = mantissa * a + multiply_high(mantissa, b) + (low < mantissa * b).cast(U64)
    turns = (high + (1 << 61) >> 62).bitcast(S64)
    # What is left is a signed fraction of 126 bits, which is cut into floats that hold it exactly.
    top = ((high << 2).bitcast(S64) >> 12).cast(F64) * 2.0**-52
    middle = ((high & 1023) << 42 | low >> 22).bitcast(S64).cast(F64) * 2.0**-104
    bottom = (low & (1 << 22) - 1).cast(U32).cast(F64) * 2.0**-126
    fraction = ordered_sum(top, middle) + bottom
    rest = (fraction * Extended.constant(PI / 2, x)).rounded
    return where(x < 0, -turns, turns).bitcast(F64), flip_sign(rest, bits_of(x)) + (x - x)
