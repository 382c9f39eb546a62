"""Measures the errors of the compiled math functions.

    python tests/accuracy.py f32 [--stride N] [OPCODE ...]     every f32 input, or every Nth
    python tests/accuracy.py f64 [--samples N] [OPCODE ...]    samples, against mpmath

c64 and c128 are sampled too, and so are the functions of two f32 operands.
"""

import argparse
import ctypes.util
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from mpmath import mp
from numpy.typing import NDArray
from scipy import special

import xhlo
from xhlo.dialects.types.elements import BY_DTYPE, BY_NAME

Array = NDArray[Any]


class Truth(NamedTuple):
    in_numpy: Callable[..., Array]
    in_mpmath: Callable[..., Any]
    ulps: float = 2
    """The bound in f32 and f64."""


def _odd(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """SciPy loses the sign of a zero."""
    return lambda x: np.copysign(function(x), x)


def from_c(name: str, count: int = 1, type: Any = ctypes.c_double) -> Callable[..., Array]:
    """A function of C's math library, for arrays."""
    library = ctypes.CDLL(ctypes.util.find_library("m"))
    return np.vectorize(ctypes.CFUNCTYPE(type, *[type] * count)((name, library)), [float])


def _digamma(x: Array) -> Array:
    """SciPy is far off just above -1."""
    return np.where((x > -1) & (x < 0), special.digamma(x + 1) - 1 / x, special.digamma(x))


def _erfc(x: Any) -> Any:
    return mp.erfc(min(max(x, -50), 50))


def _exp2(x: Any) -> Any:
    with mp.extraprec(1100):
        return mp.exp(x * mp.ln2)


def _rsqrt(x: Array) -> Array:
    return 1 / np.sqrt(x)


def _logistic(x: Array) -> Array:
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x)))


def _remainder(x: Any, y: Any) -> Any:
    with mp.workprec(2200):
        return mp.sign(x) * mp.fmod(abs(x), abs(y))


UNARY = {
    "sqrt": Truth(np.sqrt, mp.sqrt, 0.5),
    "rsqrt": Truth(_rsqrt, lambda x: 1 / mp.sqrt(x)),
    "cbrt": Truth(np.cbrt, lambda x: mp.cbrt(x) if x.imag else mp.sign(x) * mp.cbrt(abs(x))),
    "exponential": Truth(np.exp, mp.exp),
    "exponential-minus-one": Truth(np.expm1, mp.expm1),
    "exp2": Truth(np.exp2, _exp2),
    "logistic": Truth(_logistic, mp.sigmoid),
    "log": Truth(np.log, mp.log),
    "log-plus-one": Truth(np.log1p, mp.log1p),
    "log2": Truth(np.log2, lambda x: mp.log(x) / mp.ln2),
    "sine": Truth(np.sin, mp.sin),
    "cosine": Truth(np.cos, mp.cos),
    "tan": Truth(np.tan, mp.tan, 4),
    "asin": Truth(np.arcsin, mp.asin),
    "acos": Truth(np.arccos, mp.acos),
    "atan": Truth(np.arctan, mp.atan),
    "sinh": Truth(np.sinh, mp.sinh),
    "cosh": Truth(np.cosh, mp.cosh),
    "tanh": Truth(np.tanh, mp.tanh),
    "asinh": Truth(np.arcsinh, mp.asinh),
    "acosh": Truth(np.arccosh, mp.acosh),
    "atanh": Truth(np.arctanh, mp.atanh),
    "erf": Truth(special.erf, mp.erf),
    "erfc": Truth(special.erfc, _erfc),
    "erf-inv": Truth(_odd(special.erfinv), mp.erfinv, 4),
    "lgamma": Truth(from_c("lgamma"), lambda x: mp.loggamma(x).real, 8),
    "digamma": Truth(_digamma, mp.digamma, 8),
    "bessel-i1e": Truth(_odd(special.i1e), lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), 8),
}
BINARY = {
    "power": Truth(np.power, mp.power, 4),
    "atan2": Truth(np.arctan2, mp.atan2),
    "remainder": Truth(np.fmod, _remainder, 0),
}
REAL_ONLY = ("erf", "erfc", "erf-inv", "lgamma", "digamma", "bessel-i1e")
COMPLEX = {name: truth.in_mpmath for name, truth in UNARY.items() if name not in REAL_ONLY} | {
    "abs": abs,
    "sign": mp.sign,
    "divide": lambda a, b: a / b,
}


def apply(opcodes: Sequence[str], *operands: Array, **options: Any) -> dict[str, Array]:
    """Each op's result, from one compiled module."""
    element, count = BY_DTYPE[operands[0].dtype], len(operands[0])
    lines = [f"x{k} = {element}[{count}] parameter({k})" for k in range(len(operands))]
    names = ", ".join(f"x{k}" for k in range(len(operands)))
    lines += [f"y{k} = {opcode}({names})" for k, opcode in enumerate(opcodes)]
    lines += [f"ROOT all = tuple({', '.join(f'y{k}' for k in range(len(opcodes)))})"]
    run = xhlo.compile("\n".join(["ENTRY main {", *lines, "}"]), cache=False, **options)
    return dict(zip(opcodes, run(*operands), strict=True))


def edge_values(dtype: Any) -> Array:
    info = ml_dtypes.finfo(dtype)
    tiny, large = (info.smallest_subnormal, info.smallest_normal), (info.max, np.inf, np.nan)
    sizes = np.array(
        [0, *tiny, info.eps, 0.5, 1 - info.epsneg, 1, 1 + info.eps, 2, 3, *large], dtype
    )
    return np.concatenate([sizes, -sizes])


def sample(dtype: Any, count: int, seed: int = 0) -> Array:
    """Finite numbers: of every size, of ordinary sizes, near ±1, and near multiples of pi / 2."""
    if np.dtype(dtype).kind == "c":
        part = np.finfo(dtype).dtype
        return (sample(part, count, seed) + 1j * sample(part, count, seed + 100)).astype(dtype)
    random, info = np.random.default_rng(seed), np.finfo(dtype)

    def sized(low: float, high: float) -> Array:
        return random.choice([-1, 1], count) * 2 ** random.uniform(low, high, count)

    kinds = [
        sized(info.minexp - info.nmant, info.maxexp - 0.001),
        sized(-info.nmant - 4, info.nmant + 4),
        sized(-4, 4),
        sized(-2, 1),
        random.uniform(-0.75, 0.75, count) * info.maxexp,
        sized(0, 0) + sized(-info.nmant, 0),
        np.rint(sized(0, info.nmant)) * (np.pi / 2),
    ]
    return np.choose(random.integers(len(kinds), size=count), kinds).astype(dtype)


def ulps(got: Array, exact: Array, floor: Array | float = 0) -> Array:
    """Errors against f64 values, in units of the last place of `max(|exact|, floor)`.

    A NaN, an infinity or a signed zero in the wrong place is an infinite error.
    """
    info = ml_dtypes.finfo(got.dtype)
    with np.errstate(all="ignore"):
        # An infinity counts as the number after the largest.
        beyond = 2.0**info.maxexp
        got, exact = (np.clip(x.astype(np.float64), -beyond, beyond) for x in (got, exact))
        size = np.clip(np.maximum(abs(exact), floor), float(info.smallest_normal), float(info.max))
        errors = np.ldexp(abs(got - exact), info.nmant + 1 - np.frexp(size)[1])
    errors[got == exact] = 0
    errors[
        np.isnan(errors) | (got == 0) & (exact == 0) & (np.signbit(got) != np.signbit(exact))
    ] = np.inf
    return np.where(np.isnan(got) & np.isnan(exact), 0, errors)


def ulps_from_mpmath(
    got: Array, truth: Callable[..., Any], *operands: Array, floor: Array | float = 0
) -> Array:
    """Errors in units of the last place of the magnitude; 0 where there is no finite true value."""
    info, errors = np.finfo(got.dtype), np.zeros(len(got))
    floors = np.broadcast_to(floor, len(got))
    for k, result in enumerate(got.tolist()):
        arguments = [operand[k].item() for operand in operands]
        # Some of mpmath's complex functions lose as many bits as a part is small.
        smallest = min(abs(part) or 1 for z in arguments for part in (z.real, z.imag))
        with mp.workprec(120 + max(0, -np.frexp(smallest)[1]) * (operands[0].dtype.kind == "c")):
            try:
                exact = truth(*map(mp.mpmathify, arguments))
            except (ValueError, ZeroDivisionError, OverflowError):
                continue
            if abs(exact) < float(info.max) and (got.dtype.kind == "c" or not exact.imag):
                size = max(float(abs(exact)), float(info.smallest_normal), floors[k])
                errors[k] = mp.ldexp(abs(result - exact), info.nmant + 1 - int(np.frexp(size)[1]))
    return np.nan_to_num(errors, nan=np.inf, posinf=np.inf)


def floor_of(opcode: str, x: Array) -> Array | float:
    """Below 0, the errors of lgamma and digamma are relative to the terms that cancel."""
    if opcode not in ("lgamma", "digamma"):
        return 0
    with np.errstate(all="ignore"):
        terms = abs(UNARY[opcode].in_numpy(1 - x.astype(np.float64)))
        return np.where((x < 0) & np.isfinite(terms), np.maximum(terms, 1), 0)


SWEEP = """
ENTRY main {{
  first = u32[] parameter(0)
  steps = u32[{count}] iota(), iota_dimension=0
  stride = u32[{count}] broadcast(u32[] constant({stride})), dimensions={{}}
  firsts = u32[{count}] broadcast(first), dimensions={{}}
  x = f32[{count}] bitcast-convert(add(firsts, multiply(steps, stride)))
  got = f64[{count}] convert({opcode}(x))
  exact = {opcode}(f64[{count}] convert(x))
  rounded = f64[{count}] convert(f32[{count}] convert(exact))
  least = f64[{count}] broadcast(f64[] constant({least})), dimensions={{}}
  mask = u64[{count}] broadcast(u64[] constant({mask})), dimensions={{}}
  bits = u64[{count}] bitcast-convert(maximum(abs(exact), least))
  binade = f64[{count}] bitcast-convert(and(bits, mask))
  error = f32[{count}] convert(divide(abs(subtract(got, exact)), binade))
  zero = f32[{count}] broadcast(f32[] constant(0)), dimensions={{}}
  got_nan = compare(got, got), direction=NE
  exact_nan = compare(exact, exact), direction=NE
  both_nan = and(got_nan, exact_nan)
  same = compare(got, rounded), direction=EQ
  both_infinite = and(not(is-finite(got)), same)
  ROOT errors = select(or(both_nan, both_infinite), zero, error)
}}
"""


def sweep_f32(opcode: str, stride: int, **options: Any) -> tuple[float, np.float32]:
    """The worst error and its argument, against the compiled f64 function, which samples check."""
    count = min(1 << 16, (1 << 32) // stride)
    text = SWEEP.format(
        opcode=opcode, count=count, stride=stride, least=2.0**-126, mask=0x7FF << 52
    )
    run, worst = xhlo.compile(text, cache=False, **options), (0.0, 0)
    for first in range(0, 1 << 32, count * stride):
        errors = run(np.uint32(first))
        k = int(errors.argmax())
        error = np.inf if np.isnan(errors[k]) else float(errors[k]) * 2**23
        worst = max(worst, (error, (first + k * stride) % (1 << 32)))
    return worst[0], np.uint32(worst[1]).view(np.float32)


def operands_for(opcode: str, dtype: Any, count: int) -> list[Array]:
    x, y = sample(dtype, count), sample(dtype, count, seed=1)
    if opcode == "power":
        # Exponents that take the result over its whole range.
        reach = np.random.default_rng(2).uniform(-1.05, 1.05, count) * np.finfo(dtype).maxexp
        with np.errstate(all="ignore"):
            y = np.nan_to_num(reach / np.log2(abs(x)), posinf=1, neginf=1).astype(dtype)
        y = np.where(x < 0, np.rint(y), y)
    return [x, y] if opcode in (*BINARY, "divide") else [x]


def sampled_errors(opcode: str, got: Array, *operands: Array) -> Array:
    is_complex = operands[0].dtype.kind == "c"
    truth = COMPLEX[opcode] if is_complex else (UNARY | BINARY)[opcode].in_mpmath
    return ulps_from_mpmath(got, truth, *operands, floor=floor_of(opcode, operands[0]))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("type", choices=["f32", "f64", "c64", "c128"])
    parser.add_argument("opcodes", nargs="*")
    parser.add_argument("--stride", type=int, default=1)
    parser.add_argument("--samples", type=int, default=20_000)
    parser.add_argument("--cpu", help="LLVM's name of a processor; x86-64-v2 has no FMA")
    parser.add_argument("--platform", default="cpu")
    flags = parser.parse_intermixed_args()
    dtype, options = BY_NAME[flags.type].dtype, {"cpu": flags.cpu, "platform": flags.platform}
    for opcode in flags.opcodes or (COMPLEX if dtype.kind == "c" else UNARY | BINARY):
        if flags.type == "f32" and opcode in UNARY:
            error, *at = sweep_f32(opcode, flags.stride, **options)
        else:
            operands = operands_for(opcode, dtype, flags.samples)
            errors = sampled_errors(
                opcode, apply([opcode], *operands, **options)[opcode], *operands
            )
            error, at = errors.max(), [operand[errors.argmax()] for operand in operands]
        print(f"{opcode:22} {error:8.3f} ulp at {', '.join(map(str, at))}", flush=True)


if __name__ == "__main__":
    main()
