"""Math functions, real and complex. Each is computed in a wider type and rounded once."""

from collections.abc import Callable
from fractions import Fraction
from functools import cache
from typing import TypeAlias

import numpy as np

from xhlo.dialects import hlo
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.elements import Kind
from xhlo.reference import special
from xhlo.reference.conversion import complex_from, convert, native, wide
from xhlo.reference.elementwise import complex_quotient, direction
from xhlo.reference.meaning import Array, meaning


def _rsqrt(x: Array) -> Array:
    if x.dtype.kind != "c":
        return 1 / np.sqrt(x)
    inverse: Array = np.where(x == 0, np.inf, complex_quotient(np.ones_like(x), np.sqrt(x)))
    return complex_from(abs(inverse.real), np.copysign(inverse.imag, -x.imag))


def _complex_cbrt(x: Array) -> Array:
    radius, angle = np.cbrt(abs(x)), np.angle(x) / 3
    real = np.where(np.isinf(radius), radius, radius * np.cos(angle))
    return complex_from(real, np.where(angle == 0, angle, radius * np.sin(angle)))


def _complex_exponential(x: Array) -> Array:
    # StableHLO's tests ask for NaN where both parts are infinite.
    return np.where(np.isinf(x.imag), complex(np.nan, np.nan), np.exp(x))


@cache
def _quarter_turns_per_doubling() -> Fraction:
    """2 ln 2 / pi to 1,200 bits, from the series of ln 2 = 2 atanh(1/3) and Machin's formula."""

    def series(n: int, sign: int) -> int:
        return sum(sign**k * (2**1220 // n ** (2 * k + 1) // (2 * k + 1)) for k in range(400))

    return Fraction(series(3, 1), 4 * series(5, -1) - series(239, -1))


def _complex_exp2(z: Array) -> Array:
    # The angle y ln 2 loses its whole turns before it is rounded.
    angle: Array = np.array(z.imag)
    two = z.real.dtype.type(2)
    is_large = np.isfinite(angle) & (abs(angle) > 4)
    turns = [Fraction(float(y)) * _quarter_turns_per_doubling() / 4 for y in angle[is_large]]
    angle *= np.log(two)
    parts = np.array([round((t - round(t)) * 2**62) for t in turns], np.int64)
    angle[is_large] = parts * two**-61 * np.arccos(-two / 2)
    size = np.exp2(z.real)
    usual = complex_from(size * np.cos(angle), np.where(angle == 0, angle, size * np.sin(angle)))
    return np.where(np.isfinite(z), usual, np.exp(complex_from(z.real, angle)))


def _complex_log2(z: Array) -> Array:
    natural: Array = np.log(z)
    ln2 = np.log(z.real.dtype.type(2))
    return complex_from(natural.real / ln2, natural.imag / ln2)


def _exponential_minus_one(x: Array) -> Array:
    return np.where(abs(x) < 1, np.expm1(x), np.exp(x) - 1)


def _complex_log_plus_one(z: Array) -> Array:
    x, y = z.real, z.imag
    far: Array = np.log(complex_from(1 + x, y))
    near = np.where(z == 0, x, np.log1p((2 * x + y * y) + x * x) / 2)
    return complex_from(np.where(abs(z) < 0.5, near, far.real), far.imag)


def _logistic(x: Array) -> Array:
    is_negative = x.real < 0
    small: Array = np.exp(np.where(is_negative, x, -x))
    numerator = np.where(is_negative, small, 1)
    if x.dtype.kind != "c":
        return numerator / (1 + small)
    # The quotient loses the signs of zeros. On the imaginary axis, the real part is always a half.
    z: Array = numerator / (1 + small)
    side = np.where(is_negative, small.imag, -small.imag)
    real = np.select([x.real == 0, z.real == 0], [0.5, np.copysign(0, small.real)], z.real)
    return complex_from(real, np.where(x.imag == 0, x.imag, np.copysign(z.imag, side)))


def _complex_atan2(y: Array, x: Array) -> Array:
    # At infinity only the direction counts, but finite parts still pick the side of the root's cut.
    is_far, side = np.isinf(x) | np.isinf(y), x.real * x.imag + y.real * y.imag
    y, x = (np.where(is_far & ~np.isnan(z), direction(z), z) for z in (y, x))
    rising, falling = x + 1j * y, x - 1j * y
    height = 2 * (x.real * x.imag + y.real * y.imag)
    height = np.where(height == 0, np.where(side < 0, -0.0, 0), height)
    squares = complex_from((rising * falling).real, height)
    usual = -1j * np.log(rising / np.sqrt(squares))
    pole = complex_from(np.copysign(0, y.real), np.where(rising == 0, np.inf, -np.inf))
    of_reals = complex_from(np.arctan2(y.real, x.real), y.imag)
    is_real, is_pole = (x.imag == 0) & (y.imag == 0), (rising == 0) | (falling == 0)
    return np.where(is_real, of_reals, np.where(is_pole, pole, usual))


def _complex_power(z: Array, w: Array) -> Array:
    """exp(w log z), where a zero times anything is zero."""

    def times(a: Array, b: Array) -> Array:
        return np.where((a == 0) | (b == 0), np.copysign(0, a) * np.copysign(0, b), a * b)

    log: Array = np.log(z)
    real = times(w.real, log.real) - times(w.imag, log.imag)
    imag = times(w.imag, log.real) + times(w.real, log.imag)
    return np.where((z == 0) & (w.real > 0), 0, np.exp(complex_from(real, imag)))


_Function: TypeAlias = Callable[..., Array]


def _real_or_complex(real: _Function, complex_: _Function) -> _Function:
    return lambda *xs: (complex_ if np.iscomplexobj(xs[0]) else real)(*xs)


_FUNCTIONS: dict[type[hlo.HloOp], _Function] = {
    hlo.RsqrtOp: _rsqrt,
    hlo.CbrtOp: _real_or_complex(np.cbrt, _complex_cbrt),
    hlo.ExponentialOp: _real_or_complex(np.exp, _complex_exponential),
    hlo.ExponentialMinusOneOp: _exponential_minus_one,
    hlo.Exp2Op: _real_or_complex(np.exp2, _complex_exp2),
    hlo.Log2Op: _real_or_complex(np.log2, _complex_log2),
    hlo.LogOp: np.log,
    hlo.LogPlusOneOp: _real_or_complex(np.log1p, _complex_log_plus_one),
    hlo.LogisticOp: _logistic,
    hlo.SineOp: np.sin,
    hlo.CosineOp: np.cos,
    hlo.TanOp: np.tan,
    hlo.AsinOp: np.arcsin,
    hlo.AcosOp: np.arccos,
    hlo.AtanOp: np.arctan,
    hlo.SinhOp: np.sinh,
    hlo.CoshOp: np.cosh,
    hlo.TanhOp: np.tanh,
    hlo.AsinhOp: np.arcsinh,
    hlo.AcoshOp: np.arccosh,
    hlo.AtanhOp: np.arctanh,
    hlo.Atan2Op: _real_or_complex(np.arctan2, _complex_atan2),
    hlo.ErfOp: special.erf,
    hlo.ErfcOp: special.erfc,
    hlo.ErfInvOp: special.erf_inv,
    hlo.LgammaOp: special.lgamma,
    hlo.DigammaOp: special.digamma,
    hlo.BesselI1eOp: special.bessel_i1e,
    hlo.ZetaOp: special.zeta,
    hlo.PolygammaOp: special.polygamma,
}


@meaning(*_FUNCTIONS)
def function(op: hlo.ElementwiseOp, *operands: Array) -> Array:
    return convert(_FUNCTIONS[type(op)](*map(wide, operands)), element_of(op.result))


@meaning(hlo.SqrtOp)
def sqrt(op: hlo.SqrtOp, x: Array) -> Array:
    # A real root is correctly rounded, which going through `long double` would spoil.
    return convert(np.sqrt(wide(x) if x.dtype.kind == "c" else native(x)), element_of(op.result))


@meaning(hlo.PowerOp)
def power(op: hlo.PowerOp, x: Array, y: Array) -> Array:
    element = element_of(op.result)
    if element.kind is Kind.COMPLEX:
        return convert(_complex_power(wide(x), wide(y)), element)
    if element.kind is Kind.FLOAT:
        # With one exponent for all, NumPy would take a root for 0.5, and miss pow(-inf, 0.5).
        base, exponent = (each.flatten() for each in np.broadcast_arrays(wide(x), wide(y)))
        return convert(np.power(base, exponent).reshape(np.broadcast(x, y).shape), element)
    x, y = native(x), native(y)
    reciprocal = np.where((x == 1) | (x == -1), np.power(x, y & 1), 0)
    return convert(np.where(y < 0, reciprocal, np.power(x, np.maximum(y, 0))), element)
