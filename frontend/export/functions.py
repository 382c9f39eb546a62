"""Formulas for the functions that XLA lacks, in ops that it has. They need no fitted tables.

A formula takes tensors of at least 32 bits, and may use another of these functions.
"""

from collections.abc import Callable, Sequence
from math import exp, factorial, inf, log, nan, pi, prod, sqrt
from typing import TypeAlias

import numpy as np

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.types.elements import F32, F64, S64, U64, Element, Kind, unsigned

Formula: TypeAlias = Callable[..., Tensor]
Parts: TypeAlias = tuple[Tensor, Tensor]


def _function(kind: type[hlo.HloOp]) -> Formula:
    def apply(x: Tensor, *others: Tensor | float) -> Tensor:
        return x.apply(kind, *others)

    return apply


_abs, _sign, _floor = map(_function, (hlo.AbsOp, hlo.SignOp, hlo.FloorOp))
_exp, _expm1, _power = map(_function, (hlo.ExponentialOp, hlo.ExponentialMinusOneOp, hlo.PowerOp))
_log, _log1p, _sqrt = map(_function, (hlo.LogOp, hlo.LogPlusOneOp, hlo.SqrtOp))
_sin, _cos, _atan2 = map(_function, (hlo.SineOp, hlo.CosineOp, hlo.Atan2Op))
_round, _complex = _function(hlo.RoundNearestEvenOp), _function(hlo.ComplexOp)

_BERNOULLI = 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510
"""B(2), B(4) and so on."""

_SHIFT = 10
"""From here on, the series with those numbers are good to f64."""

_HUGE = 1e8
"""In whose square, 1 is lost."""


def _polynomial(coefficients: Sequence[float], x: Tensor) -> Tensor:
    """The constant term comes first."""
    first, *others = coefficients
    return first + x * (_polynomial(others, x) if others[1:] else others[0])


def _parts(z: Tensor) -> Parts:
    return z.apply(hlo.RealOp), z.apply(hlo.ImagOp)


def _total(terms: Sequence[Tensor]) -> Tensor:
    return sum(terms[1:], terms[0])


# Elementary functions of a real number.


def _sinh(x: Tensor) -> Tensor:
    size = _abs(x)
    grown, root = _expm1(size), _exp(size / 2)
    return _sign(x) * (root / 2 * root).where(size > 20, (grown + grown / (grown + 1)) / 2)


def _cosh(x: Tensor) -> Tensor:
    root = _exp(_abs(x) / 2)
    half = root / 2 * root
    return half + 0.25 / half


def _asinh(x: Tensor) -> Tensor:
    a = _abs(x)
    near = _log1p(a + a * a / (1 + _sqrt(1 + a * a)))
    return _sign(x) * near.where(a < _HUGE, _log(a) + log(2))


def _acosh(x: Tensor) -> Tensor:
    near = _log1p((x - 1) + _sqrt((x - 1) * (x + 1)))
    return near.where(x < _HUGE, _log(x) + log(2)).where(x >= 1, nan)


def _log2(x: Tensor) -> Tensor:
    y = _log(x) / log(2)
    return _round(y).where(_power(x.like(2), _round(y)).equals(x), y)


# Of a complex number. The inverse functions follow Kahan's "Branch cuts for complex functions".


def _root(x: Tensor, y: Tensor) -> Parts:
    """Unlike in XLA's square root, the sign of a zero tells the side of the branch cut."""
    real, imag = _parts(_sqrt(_complex(x, _abs(y))))
    return real, (-imag).where(y + 1 / y < 0, imag)


def _complex_asin(x: Tensor, y: Tensor) -> Parts:
    (a, b), (c, d) = _root(1 - x, -y), _root(1 + x, y)
    return _atan2(x, a * c - b * d), _asinh(a * d - b * c)


def _complex_acos(x: Tensor, y: Tensor) -> Parts:
    (a, b), (c, d) = _root(1 - x, -y), _root(1 + x, y)
    return 2 * _atan2(a, c), _asinh(b * c - a * d)


def _complex_acosh(x: Tensor, y: Tensor) -> Parts:
    (a, b), (c, d) = _root(x - 1, y), _root(x + 1, y)
    return _asinh(a * c + b * d), 2 * _atan2(b, c)


def _complex_atanh(x: Tensor, y: Tensor) -> Parts:
    rest = 1 - _abs(x)
    real = _sign(x) * _log1p(4 * _abs(x) / (rest * rest + y * y)) / 4
    return real, _atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2


def _polar(size: Tensor, angle: Tensor) -> Parts:
    return size * _cos(angle), (size * _sin(angle)).where(~angle.equals(0), angle)


def _complex_cbrt(x: Tensor, y: Tensor) -> Parts:
    return _polar(_abs(_complex(x, y)).apply(hlo.CbrtOp), _atan2(y, x) / 3)


# Special functions.


def _erfc(x: Tensor) -> Tensor:
    """The trapezoidal rule on the integral of exp(-t²) / (x² + t²), less the share of its poles."""
    step, count = (0.5, 13) if x.element is F64 else (0.72, 6)
    a = x.minimum(30)
    nodes = [(k * step) ** 2 for k in range(count, 0, -1)]
    total = _total([*(exp(-node) / (a * a + node) for node in nodes), 0.5 / (a * a)])
    poles = (2 / _expm1(a * (2 * pi / step))).where(a < pi / step, 0)
    tail = total * a * (2 * step / pi) * _exp(-a * a) - poles
    return tail.where(x > 0.5, 1 - x.apply(hlo.ErfOp))


def _erf_inv(y: Tensor) -> Tensor:
    """Winitzki's approximation, which has three digits, and steps of Halley's that triple them."""
    size = _abs(y)
    w = -_log((1 - size) * (1 + size))
    middle = 2 / (pi * 0.147) - w / 2
    x = _sqrt(_sqrt(middle * middle + w / 0.147) - middle).where(size > 0.1, size * (sqrt(pi) / 2))
    for _ in range(3 if y.element is F64 else 1):
        excess = (x.apply(hlo.ErfOp) - size).where(size < 0.5, (1 - size) - x.apply(hlo.ErfcOp))
        step = excess * _exp(x * x) * (sqrt(pi) / 2)
        x = x - step / (1 + x * step)
    return _sign(y) * x.where(~size.equals(1), inf)


def _lgamma(x: Tensor) -> Tensor:
    """Stirling's series, to which a small argument is moved up, and a negative one mirrored."""
    z = (1 - x).where(x < 0, x)
    rising = prod((z + k for k in range(1, _SHIFT)), start=z).where(z < _SHIFT, 1)
    far = (z + _SHIFT).where(z < _SHIFT, z)
    weights = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    series = _polynomial(weights, 1 / (far * far)) / far + (log(2 * pi) - 1) / 2
    y = ((far - 0.5) * (_log(far) - 1) + series - _log(rising)).where(~_abs(z - 1.5).equals(0.5), 0)
    mirrored = -_log(_abs(_sin(pi * (x - _round(x)))) / pi) - y
    return mirrored.where(x < 0, y).where(~_abs(x).equals(inf), inf)


def _digamma(x: Tensor) -> Tensor:
    z, offset = (1 - x).where(x < 0, x), x - _round(x)
    far = z + _SHIFT
    weights = [0, *(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1))]
    steps = _total([0.5 / far, *(1 / (z + k) for k in reversed(range(1, _SHIFT))), 1 / z])
    y = _log(far) - _polynomial(weights, 1 / (far * far)) - steps
    return (y - pi / (pi * offset).apply(hlo.TanOp)).where(~offset.equals(0), nan).where(x < 0, y)


def _hurwitz(s: Tensor, q: Tensor) -> Tensor:
    """The first terms of zeta for a positive q, and the rest after Euler and Maclaurin."""
    far = q + _SHIFT
    factor, terms = s / far, list[Tensor]()
    for k, b in enumerate(_BERNOULLI, 1):
        terms.append(factor * (b / factorial(2 * k)))
        factor = factor * (s + (2 * k - 1)) * (s + 2 * k) / (far * far)
    correction = (0.5 + _total(terms)) * _power(far, -s)
    rest = _power(far, 1 - s) / (s - 1) + correction.where(correction > 0, 0)
    return _total([rest, *(_power(q + k, -s) for k in reversed(range(_SHIFT)))])


def _is_whole(x: Tensor) -> Tensor:
    return _floor(x).equals(x)


def _zeta(s: Tensor, q: Tensor) -> Tensor:
    """Below zero, the terms with a negative base are the difference of two such sums."""
    above = (q - _floor(q)).where(q < 0, q)
    negative = _hurwitz(s, 1 - above) - _hurwitz(s, 1 - q)
    signed = negative.where(_is_whole(s / 2), -negative).where(_is_whole(s), nan)
    y = _hurwitz(s, above) + signed.where(q < 0, 0)
    return y.where(~(s.equals(1) | ((q <= 0) & _is_whole(q))), inf).where(s >= 1, nan)


def _polygamma(n: Tensor, x: Tensor) -> Tensor:
    size = _round(_exp((n + 1).apply(hlo.LgammaOp))) * (n + 1).apply(hlo.ZetaOp, x)
    y = (-size).where(_is_whole(n / 2), size).where(n > 0, x.apply(hlo.DigammaOp))
    return y.where(_is_whole(n) & (n >= 0), nan)


def _bessel_i1e(x: Tensor) -> Tensor:
    """The power series, or from 20 on the asymptotic one."""
    a = _abs(x)
    near = _polynomial([1 / (factorial(k) * factorial(k + 1)) for k in range(36)], a * a / 4)
    weights = [prod(((2 * j + 1) ** 2 - 4) / (8 * j + 8) for j in range(k)) for k in range(22)]
    far = _polynomial(weights, 1 / a) / _sqrt(a) / sqrt(2 * pi)
    return _sign(x) * (near * a / 2 * _exp(-a)).where(a < 20, far)


# Exact functions.


def _fma(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """The errors of the product and of the sum, after Dekker and Knuth, are added at the end."""
    high = [x.apply(hlo.ReducePrecisionOp, exponent_bits=11, mantissa_bits=25) for x in (a, b)]
    (p, q), (r, s) = high, (a - high[0], b - high[1])
    product = a * b
    total = product + c
    added = total - product
    error = (p * q - product) + p * s + r * q + r * s + ((product - (total - added)) + (c - added))
    return (total + error).where(error.apply(hlo.IsFiniteOp) & ~error.equals(0), total)


def _mulhi(a: Tensor, b: Tensor) -> Tensor:
    element, half = a.element, (1 << 32) - 1
    if element.bits < 64:
        wide = S64 if element.kind is Kind.SIGNED else U64
        return (a.convert(wide) * b.convert(wide) >> element.bits).convert(element)
    (p, q), (r, s) = ((x >> 32, x & half) for x in (a.convert(U64), b.convert(U64)))
    middle = p * s + (q * s >> 32)
    high = (p * r + (middle >> 32) + (q * r + (middle & half) >> 32)).convert(element)
    return high - b.where(a < 0, 0) - a.where(b < 0, 0) if element is S64 else high


def _next_after(x: Tensor, toward: Tensor) -> Tensor:
    """Works on codes, since XLA may take a subnormal number for zero."""
    if (element := x.element).bits == 6:
        return _next_by_rounding(x, toward)
    minus_one, minus_zero = np.array([-1, -0.0]).astype(element.dtype).astype(float)
    sign = 1 << element.bits - 1 if minus_one == -1 else 0
    a, b = (each.bitcast_convert(unsigned(element.bits)) for each in (x, toward))
    size, goal = a ^ (a & sign), b ^ (b & sign)
    moved = (a + 1).where((size < goal) & (a & sign).equals(b & sign), a - 1)
    if sign:
        moved = (b & sign | 1).where(size.equals(0), moved).where(~(size | goal).equals(0), b)
        moved = moved if np.signbit(minus_zero) else moved.where(~moved.equals(sign), 0)
    y = moved.where(~a.equals(b), b).bitcast_convert(element)
    return y.where(toward.equals(toward), toward).where(x.equals(x), x)


def _next_by_rounding(x: Tensor, toward: Tensor) -> Tensor:
    """For a type that has no integer of its width: from 0.7 to 1.4 steps round to one."""
    floats, a, b = x.element.floats, x.convert(F32), toward.convert(F32)
    step = _abs(a).maximum(float(floats.smallest_normal)) * (0.7 * float(floats.eps))
    return (a + _sign(b - a) * step).where(~a.equals(b), b).convert(x.element)


def _in(least: Element, formula: Formula) -> Formula:
    def widened(*operands: Tensor) -> Tensor:
        element = operands[0].element
        wide = least if element.bits < least.bits else element
        return formula(*(x.convert(wide) for x in operands)).convert(element)

    return widened


def _either(real: Formula, complex: Callable[[Tensor, Tensor], Sequence[Tensor]]) -> Formula:
    def formula(x: Tensor) -> Tensor:
        return _complex(*complex(*_parts(x))) if x.element.kind is Kind.COMPLEX else real(x)

    return _in(F32, formula)


def _cosine_of_arc(x: Tensor) -> Tensor:
    return _sqrt((1 - x) * (1 + x))


def _asin(x: Tensor) -> Tensor:
    return _atan2(x, _cosine_of_arc(x))


def _acos(x: Tensor) -> Tensor:
    return _atan2(_cosine_of_arc(x), x)


def _atan(x: Tensor) -> Tensor:
    return _atan2(x, 1)


def _atanh(x: Tensor) -> Tensor:
    return (_log1p(x) - _log1p(-x)) / 2


def _exp2(x: Tensor) -> Tensor:
    return _power(x.like(2), x)


FORMULAS: dict[type[hlo.HloOp], Formula] = {
    hlo.AsinOp: _either(_asin, _complex_asin),
    hlo.AcosOp: _either(_acos, _complex_acos),
    hlo.AtanOp: _either(_atan, lambda x, y: _complex_atanh(y, x)[::-1]),
    hlo.SinhOp: _either(_sinh, lambda x, y: (_sinh(x) * _cos(y), _cosh(x) * _sin(y))),
    hlo.CoshOp: _either(_cosh, lambda x, y: (_cosh(x) * _cos(y), _sinh(x) * _sin(y))),
    hlo.AsinhOp: _either(_asinh, lambda x, y: _complex_asin(y, x)[::-1]),
    hlo.AcoshOp: _either(_acosh, _complex_acosh),
    hlo.AtanhOp: _either(_atanh, _complex_atanh),
    hlo.CbrtOp: _either(_function(hlo.CbrtOp), _complex_cbrt),
    hlo.Exp2Op: _either(_exp2, lambda x, y: _polar(_exp2(x), y * log(2))),
    hlo.Log2Op: _either(_log2, lambda x, y: [v / log(2) for v in _parts(_log(_complex(x, y)))]),
    hlo.ErfcOp: _in(F32, _erfc),
    hlo.ErfInvOp: _in(F32, _erf_inv),
    hlo.LgammaOp: _in(F64, _lgamma),
    hlo.DigammaOp: _in(F64, _digamma),
    hlo.ZetaOp: _in(F64, _zeta),
    hlo.PolygammaOp: _in(F64, _polygamma),
    hlo.BesselI1eOp: _in(F64, _bessel_i1e),
    hlo.FmaOp: _in(F64, _fma),
    hlo.MulhiOp: _mulhi,
    hlo.NextAfterOp: _next_after,
}

IN_CHLO = FORMULAS.keys() - {hlo.CbrtOp, hlo.Exp2Op, hlo.Log2Op, hlo.FmaOp, hlo.MulhiOp}
"""Those that XLA takes as ops of CHLO, beside StableHLO."""
