"""The error function, its complement and its inverse."""

from math import inf, pi

from xdsl.dialects import math

from xhlo.dialects.types.elements import F32
from xhlo.lowering.math.exponential import Reduced, far_out
from xhlo.lowering.math.extended import exact_product
from xhlo.lowering.math.floats import at_most, copysign, fma, sqrt, unless
from xhlo.lowering.math.function import function
from xhlo.lowering.math.logarithm import log
from xhlo.lowering.math.polynomials import domain, polynomial
from xhlo.lowering.scalar.values import Scalar, where


@function(math.ErfOp)
def erf(x: Scalar) -> Scalar:
    """In f32, d - d²/4 for d = 2 (1 - sqrt(erfc)). That damps the error of d, and stops at 1."""
    if x.element is not F32:
        return _erf_in_two_pieces(x)
    a = at_most(abs(x), domain("erf_numerator", x)[1])
    rest = polynomial("erf_numerator", a) / polynomial("erf_denominator", a)
    d = fma(a, fma(rest, a, 2 / pi**0.5 - 1), a)
    return copysign(fma(d * -0.25, d, d), x)


def _erf_in_two_pieces(x: Scalar) -> Scalar:
    near = fma(x, polynomial("erf", x * x), x)
    # The fourth root of erfc is much nearer to a polynomial than erfc is, and needs no exp.
    root = polynomial("erf_tail", at_most(abs(x) - 1, domain("erf_tail", x)[1]))
    square = root * root
    return where(abs(x) < 1, near, copysign(fma(-square, square, 1), x))


@function()
def erfc(x: Scalar) -> Scalar:
    """exp(-x²) (1 + g) / (1 + 2x), where g is small, and smooth as a function of x / (x + 3)."""
    a = at_most(abs(x), far_out(x) ** 0.5)
    inverse = 1 / fma(a, 2, 1)
    inverse_error = fma(-inverse, a + a, 1) - inverse
    t = a / (a + 3)
    g = t * polynomial("erfc", t - 0.5)
    square = exact_product(a, -a)
    reduced = Reduced.of(square.high)
    growth = reduced.growth(square.low + inverse_error)
    tail = reduced.scale(fma(inverse, fma(growth, g, growth + g), inverse))
    return where(x < 0, 2 - tail, tail)


@function()
def erf_inv(x: Scalar) -> Scalar:
    """x times a smooth function of w = -log(1 - x²), or in the tails of its root, after Giles."""
    w = -log(fma(-x, x, 1))

    def in_tails() -> Scalar:
        root = sqrt(w)
        return where(w < inf, root + polynomial("erf_inv_tail", root - 4), w)

    middle = polynomial("erf_inv", w - 2.5)
    return x * unless(w > 2.5 + domain("erf_inv", x)[1], in_tails, middle)
