"""Moves with the ops that passes expand: transforms, linear algebra, batch norm, random bits."""

import math
from collections.abc import Sequence

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.types.arrays import tensor
from xhlo.dialects.types.elements import C64, C128, F32, F64, PRED, S32, U32, U64, Element, Kind
from xhlo.tools.generator.gaps import Gap
from xhlo.tools.generator.state import SMALL, Generator, Made, move


@move(2)
def fft(g: Generator, x: Tensor) -> Made:
    """In f32 it goes there and back, since its error is too large for `coarse`."""
    if not x.shape or math.prod(x.shape) > 20_000:
        return None
    is_real, is_double = g.chance(0.5), g.chance(0.6)
    x = g.whole(g.convert(x, [[C64, C128], [F32, F64]][is_real][is_double]))
    length = x.shape[-g.rng.randint(1, min(len(x.shape), 2)) :]
    there, back = ("RFFT", "IRFFT") if is_real else g.rng.sample(["FFT", "IFFT"], 2)
    (y,) = g.builder.emit(hlo.FftOp, x, fft_type=there, fft_length=length)
    if is_double:
        y = g.coarse(y)
        if not is_real or g.chance(0.5):
            return y
    return g.coarse(g.builder.emit(hlo.FftOp, y, fft_type=back, fft_length=length)[0])


def lower_triangle(g: Generator, batch: Sequence[int], n: int, element: Element) -> Tensor:
    """Small integers below a diagonal that dominates them, so that systems are well conditioned."""
    index = g.builder.iota(n)
    below = g.whole(g.matching((*batch, n, n), element), 1).where(index[:, None] > index, 0)
    return below.where(~index[:, None].equals(index), 2 * n)


def adjoint(x: Tensor) -> Tensor:
    if x.element.kind is not Kind.COMPLEX:
        return x.swap()
    return x.apply(hlo.RealOp).apply(hlo.ComplexOp, -x.apply(hlo.ImagOp)).swap()


def side_and_type(g: Generator, x: Tensor) -> tuple[list[int], int, Element]:
    n = g.rng.choice([n for n in [*SMALL, 17, 65, 129] if n * n <= max(g.largest, 9)])
    batch = [g.rng.choice(SMALL) for _ in range(g.chance(0.3))]
    return batch, n, x.element if x.element in (F64, C64, C128) else F32


@move(1)
def cholesky(g: Generator, x: Tensor) -> Made:
    factor, is_lower = lower_triangle(g, *side_and_type(g, x)), g.chance(0.5)
    return g.coarse(g.builder.emit(hlo.CholeskyOp, factor @ adjoint(factor), lower=is_lower)[0])


@move(1)
def triangular_solve(g: Generator, x: Tensor) -> Made:
    batch, n, element = side_and_type(g, x)
    is_left, is_lower = g.chance(0.5), g.chance(0.5)
    a = lower_triangle(g, batch, n, element)
    a = a if is_lower else a.swap()
    x = g.whole(g.matching((*batch, n, g.rng.choice([*SMALL, 33])), element))
    form = g.rng.choice(["NO_TRANSPOSE", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"])
    applied = {"NO_TRANSPOSE": a, "TRANSPOSE": a.swap(), "ADJOINT": adjoint(a)}[form]
    b = applied @ x if is_left else x.swap() @ applied
    settings = {"left_side": is_left, "lower": is_lower, "transpose_a": form}
    return g.coarse(g.builder.emit(hlo.TriangularSolveOp, a, b, **settings)[0])


@move(1)
def batch_norm(g: Generator, x: Tensor) -> Made:
    if not x.shape or 0 in x.shape:
        return None
    x, d = g.whole(g.convert(x, F64)), g.rng.randrange(len(x.shape))
    a, b, c, e = (g.whole(g.matching([x.shape[d]], F64)) for _ in range(4))
    kind, operands = g.rng.choice(
        [
            (hlo.BatchNormTrainingOp, (a, b)),
            (hlo.BatchNormInferenceOp, (a, b, c, e * e)),
            (hlo.BatchNormGradOp, (a, b, c * c, g.whole(g.matching(x.shape, F64)))),
        ]
    )
    return list(map(g.coarse, g.builder.emit(kind, x, *operands, epsilon=0.25, feature_index=d)))


@move(1)
def random_numbers(g: Generator, x: Tensor) -> Made:
    if x.element.kind is Kind.COMPLEX or x.element is PRED or g.is_fused:
        return None
    if g.chance(0.3) and g.allows(Gap.RANDOM_NUMBERS):
        low = g.whole(g.matching((), S32) & 7).convert(x.element)
        limits = low, g.builder.constant(9, S32).convert(x.element)
        return g.builder.emit(hlo.RngOp, *limits, types=[x.value.type], distribution="uniform")
    algorithm = g.rng.choice(["default", "three_fry", "philox"])
    may_be_long = algorithm != "three_fry" or g.allows(Gap.RANDOM_NUMBERS)
    state = g.matching([g.rng.choice([2, 2 + may_be_long])], U64)
    types = [state.value.type, tensor(x.shape, g.rng.choice([U32, U32, U64]))]
    return g.builder.emit(hlo.RngBitGeneratorOp, state, types=types, algorithm=algorithm)
