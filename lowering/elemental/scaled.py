"""A float or complex number with an exponent of its own, so that products stay in range.

Regrouping a product changes its partial results: the lanes of `4 * 0.25 * 4 * 0.25 ...` would
overflow and underflow, and then meet in a NaN. So a partial product is kept as a pair, which stands
for `mantissa * 2**exponent`. Only powers of two move between the two, and that never rounds.
"""

import functools
from collections.abc import Callable

from xhlo.dialects.types.elements import S64, Kind
from xhlo.lowering.elemental.arithmetic import multiply
from xhlo.lowering.elemental.conversions import parts_of
from xhlo.lowering.math.floats import bits_of, power_of_two, scale
from xhlo.lowering.math.formats import format_of
from xhlo.lowering.scalar.values import Scalar, Scalars, make_complex


def split(x: Scalar) -> Scalars:
    """The mantissa and the exponent of an f32, an f64 or a complex number.

    A mantissa is brought just far enough towards 1 that the product of two is a normal number,
    even if they were subnormal. Zeros, infinities and NaNs are their own mantissas.
    """
    real = x.element.part
    format = format_of(real)
    size = functools.reduce(Scalar.maximum, (bits_of(abs(part)) for part in parts_of(x)))
    exponent, room = (size >> format.mantissa_bits) - format.bias, format.bias // 4
    excess = exponent - exponent.maximum(-room).minimum(room)
    factor = power_of_two(-excess, real)
    return [_each_part(x, lambda part: part * factor), excess.cast(S64)]


def times(a: Scalars, b: Scalars) -> Scalars:
    mantissa, exponent = split(multiply(a[0], b[0]))
    return [mantissa, a[1] + b[1] + exponent]


def join(mantissa: Scalar, exponent: Scalar) -> Scalar:
    """The number that a pair stands for. Only here can it overflow or underflow."""
    format = format_of(mantissa.element.part)
    reach = 2 * (format.bias - 1)
    exponent = exponent.maximum(-reach).minimum(reach).cast(format.integer)
    return _each_part(mantissa, lambda part: scale(part, exponent))


def _each_part(x: Scalar, function: Callable[[Scalar], Scalar]) -> Scalar:
    if x.element.kind is Kind.COMPLEX:
        return make_complex(function(x.real), function(x.imag))
    return function(x)
