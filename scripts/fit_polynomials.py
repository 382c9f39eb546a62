"""Fits the polynomials of the math functions, and writes lowering/math/coefficients.json.

    python scripts/fit_polynomials.py [NAME ...]

Each gets the lowest degree at which it meets its tolerance with coefficients of its own type.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from mpmath import mp, mpf

OUTPUT = Path(__file__).parent.parent / "lowering/math/coefficients.json"
TYPES = {"f32": np.float32, "f64": np.float64}
POINTS = 300

mp.dps = 60
Curve = Callable[[mpf], mpf]


@dataclass
class Fit:
    """A polynomial near `target` on [low, high]."""

    target: Curve
    low: float
    high: float
    weight: Curve | None = None
    """The relative error of the final result for each unit of error here; by default 1 / target."""
    tolerance: float = 0.2
    """In units of the type's largest relative rounding error."""


def of_root(curve: Curve) -> Curve:
    return lambda square: curve(mp.sqrt(square))


def odd_series(f: Curve, high: float, tolerance: float = 0.2) -> Fit:
    """P in f(x) = x + x³ P(x²)."""
    target, weight = lambda x: (f(x) - x) / x**3, lambda x: x**3 / f(x)
    return Fit(of_root(target), 0, high**2, of_root(weight), tolerance)


def even_series(f: Curve, high: float) -> Fit:
    """P in f(x) = 1 + x² P(x²)."""
    return Fit(of_root(lambda x: (f(x) - 1) / x**2), 0, high**2, of_root(lambda x: x**2 / f(x)))


def fits(kind: str) -> dict[str, Fit]:
    is_single = kind == "f32"
    unit = float(np.finfo(TYPES[kind]).epsneg)
    # Reductions round their quotient, so that remainders reach a little beyond the ideal range.
    half_ln2, eighth_turn = 0.3467, 0.79
    s_limit = 0.1716

    def exp_rest(r: mpf) -> mpf:
        return (mp.expm1(r) - r) / r**2

    def erfc_excess(t: mpf) -> mpf:
        a = 3 * t / (1 - t)
        return mp.erfc(a) * (1 + 2 * a) * mp.exp(a * a) - 1

    def erf_inv_ratio(w: mpf) -> mpf:
        x = mp.sqrt(-mp.expm1(-w))
        return mp.erfinv(x) / x

    erfc_end = 10.1 if is_single else 27.3
    erf_inv_end = float(mp.sqrt(-mp.log(2 * unit))) + 0.01
    common = {
        "exp": Fit(exp_rest, -half_ln2, half_ln2, lambda r: r**2 / mp.exp(r)),
        "expm1": Fit(exp_rest, -half_ln2, half_ln2, lambda r: r**2 / mp.expm1(r), 0.3),
        "exp2": Fit(lambda r: (2**r - 1) / r, -0.5, 0.5, lambda r: r / 2**r),
        "tanh": Fit(
            lambda r: 2 * exp_rest(2 * r),
            -half_ln2 / 2,
            half_ln2 / 2,
            lambda r: 2 * r**2 / mp.expm1(2 * r),
            0.3,
        ),
        "sinh": odd_series(mp.sinh, half_ln2),
        "cosh": even_series(mp.cosh, half_ln2),
        "log": Fit(of_root(lambda s: 2 * (mp.atanh(s) - s) / s**3), 0, s_limit**2, lambda z: z / 2),
        "extended_log": Fit(
            of_root(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5),
            0,
            s_limit**2,
            lambda z: z**2 / 2,
            0.2 / (100 if is_single else 700),
        ),
        "sin": odd_series(mp.sin, eighth_turn),
        "cos": even_series(mp.cos, eighth_turn),
        "asin": odd_series(mp.asin, 0.5),
        "atan": odd_series(mp.atan, 1),
        "cbrt": Fit(mp.cbrt, 0.5, 4, tolerance=2**-15 / unit),
        "erfc": Fit(
            lambda u: erfc_excess(u + 0.5) / (u + 0.5),
            -0.5,
            erfc_end / (erfc_end + 3) - 0.5,
            lambda u: u + 0.5,
        ),
        "erf_inv": Fit(lambda u: erf_inv_ratio(u + 2.5), -2.5, 3, tolerance=1),
        "erf_inv_tail": Fit(
            lambda u: erf_inv_ratio((u + 4) ** 2) - (u + 4),
            5.5**0.5 - 4,
            erf_inv_end - 4,
            lambda u: 1 / (u + 4),
            1,
        ),
    }
    return (
        common | erf_fits(is_single, unit) | (fast_fits(half_ln2) if is_single else special_fits())
    )


def erf_fits(is_single: bool, unit: float) -> dict[str, Fit]:
    if not is_single:
        near = of_root(lambda x: mp.erf(x) / x - 1)
        return {
            "erf": Fit(near, 0, 1, of_root(lambda x: x / mp.erf(x)), 0.6),
            "erf_tail": Fit(
                lambda t: mp.erfc(1 + t) ** 0.25,
                0,
                5,
                lambda t: 4 * max(mp.erfc(1 + t), unit) ** 0.75,
                0.4,
            ),
        }
    slope = float(np.float32(2 / np.sqrt(np.pi) - 1))

    def rest(a: mpf) -> mpf:
        return (2 * (1 - mp.sqrt(mp.erfc(a))) / a - 1 - slope) / a

    def weight(a: mpf) -> mpf:
        return a * a * mp.sqrt(max(mp.erfc(a), unit)) / mp.erf(a)

    below = denominator(Fit(rest, 0, 4, weight), 5, 4)
    return {
        "erf_numerator": Fit(lambda a: rest(a) * below(a), 0, 4, lambda a: weight(a) / below(a)),
        "erf_denominator": Fit(below, 0, 4),
    }


def fast_fits(half_ln2: float) -> dict[str, Fit]:
    return {
        "short_exp": Fit(
            lambda r: 2 * mp.expm1(r) / r, -half_ln2, half_ln2, lambda r: r / 2 / mp.exp(r), 60
        ),
        "short_tanh": Fit(
            lambda r: (mp.expm1(2 * r) / 2 - r) / r**2,
            -half_ln2 / 2,
            half_ln2 / 2,
            lambda r: 2 * r**2 / mp.expm1(2 * r),
            400,
        ),
    }


def special_fits() -> dict[str, Fit]:
    def stirling(u: mpf) -> mpf:
        return mp.loggamma(1 / u) - (1 / u - 0.5) * (-mp.log(u) - 1)

    def i1_tail(u: mpf) -> mpf:
        x = 1 / (u + 0.0625)
        return mp.besseli(1, x) * mp.exp(-x) * mp.sqrt(x)

    root = mp.findroot(mp.digamma, 1.5)
    return {
        "lgamma": Fit(lambda t: mp.loggamma(2 + t) / t, -0.5, 0.5),
        "stirling": Fit(stirling, 0, 0.125, lambda u: u),
        "digamma": Fit(lambda u: mp.digamma(1.5 + u) / (1.5 + u - root), -0.5, 0.5),
        "digamma_tail": Fit(lambda u: mp.digamma(1 / u) + mp.log(u), 0, 0.125, lambda u: mpf(0.5)),
        "bessel_i1": Fit(of_root(lambda x: mp.besseli(1, x) / x), 0, 64),
        "bessel_i1_tail": Fit(i1_tail, -0.0625, 0.0625),
    }


def minimax(basis: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Lawson's method: least squares, reweighted until the largest errors are level."""
    emphasis = np.ones(len(values))
    for _ in range(30):
        root = np.sqrt(emphasis / emphasis.max() + 1e-12)
        solution = np.linalg.lstsq(basis * root[:, None], values * root, rcond=1e-15)[0]
        emphasis *= abs(basis @ solution - values) / (abs(values).max() or 1) + 1e-30
        if not emphasis.any():  # The fit is exact.
            break
    return solution


class Problem:
    """A fit on a grid. Errors are found in mpmath, and corrections for them in doubles."""

    def __init__(self, fit: Fit) -> None:
        self.middle, self.radius = (mpf(fit.high) + fit.low) / 2, (mpf(fit.high) - fit.low) / 2
        self.nodes = np.cos(np.pi * (np.arange(POINTS) + 0.5) / POINTS)
        self.points = np.array([self.middle + self.radius * node for node in self.nodes])
        self.values = np.array([fit.target(x) for x in self.points])
        weights = [fit.weight(x) for x in self.points] if fit.weight else 1 / self.values
        self.weights = abs(np.array(weights, float))

    def errors(self, coefficients: np.ndarray) -> np.ndarray:
        residuals = self.values - np.polyval(coefficients[::-1], self.points)
        return residuals.astype(float) * self.weights

    def improve(self, coefficients: np.ndarray, first: int) -> None:
        """Corrects the coefficients from the `first` on, in Chebyshev's well-conditioned basis."""
        count = len(coefficients) - first
        factor = self.weights * self.points.astype(float) ** first
        basis = np.polynomial.chebyshev.chebvander(self.nodes, count - 1) * factor[:, None]
        correction = np.array([mpf(c) for c in minimax(basis, self.errors(coefficients))])
        node = np.array([-self.middle, 1]) / self.radius
        powers = np.zeros(1, object)
        for c in np.polynomial.chebyshev.cheb2poly(correction)[::-1]:
            powers = np.convolve(powers, node)
            powers[0] += c
        coefficients[first : first + len(powers) - 1] += powers[:-1]


def denominator(fit: Fit, above: int, below: int) -> Curve:
    """That of the best quotient of polynomials of two degrees: monic, and rounded to f32.

    Loeb's method: P - target * Q is linear, and is weighted by the last round's Q.
    """
    problem = Problem(fit)
    x, values = problem.points.astype(float), problem.values.astype(float)
    powers = x[:, None] ** np.arange(max(above, below) + 1)
    basis = np.hstack([powers[:, : above + 1], -values[:, None] * powers[:, 1 : below + 1]])
    coefficients = np.eye(below + 1)[0]
    for _ in range(10):
        weights = problem.weights / (powers[:, : below + 1] @ coefficients)
        coefficients[1:] = minimax(basis * weights[:, None], values * weights)[above + 1 :]
    monic = (coefficients / coefficients[-1]).astype(np.float32).tolist()
    return lambda a: mp.polyval(monic[::-1], a)


def solve(fit: Fit, kind: str) -> tuple[list[float], float]:
    """The coefficients, the constant term first, and their error in units of one rounding."""
    problem, unit = Problem(fit), float(np.finfo(TYPES[kind]).epsneg)
    coefficients = np.array([], object)
    for _ in range(60):
        coefficients = np.append(coefficients, mpf(0))
        problem.improve(coefficients, 0)
        if abs(problem.errors(coefficients)).max() > fit.tolerance * unit:
            continue
        # As each coefficient is rounded, the later ones make up for it.
        rounded = coefficients.copy()
        for k in range(len(rounded)):
            problem.improve(rounded, k)
            rounded[k] = mpf(float(TYPES[kind](float(rounded[k]))))
        error = abs(problem.errors(rounded)).max() / unit
        return [float(str(TYPES[kind](float(c)))) for c in rounded], error
    raise SystemExit("no polynomial meets the tolerance")


def main(names: list[str]) -> None:
    table = json.loads(OUTPUT.read_text()) if names else {}
    for kind in TYPES:
        for name, fit in fits(kind).items():
            if not names or name in names:
                coefficients, error = solve(fit, kind)
                print(f"{name}.{kind}: {len(coefficients)} terms, error {error:.3g}", flush=True)
                domain = [fit.low, fit.high]
                table[f"{name}.{kind}"] = {"domain": domain, "coefficients": coefficients}
    rows = [f" {json.dumps(key)}: {json.dumps(table[key])}" for key in sorted(table)]
    OUTPUT.write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    main(sys.argv[1:])
