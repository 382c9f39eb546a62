"""Splits Fourier transforms into those that one kernel of the CPU computes in its cache."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from xhlo.analysis.fourier import factors_of, roots, staged_length
from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.types.arrays import count_of
from xhlo.machine.target import Target
from xhlo.passes.expand.fft import ExpandFftPass, Planes

FEWEST, SHORT = 4, 64
"""With fewer transforms to fill the lanes, one that is not short is cut into many."""

LONGEST_TABLE = 1 << 16
"""More twiddle factors than this are the products of two short tables."""


class SplitFftPass(ExpandFftPass):
    """Leaves only transforms of one dimension, whose length is moderate.

        fft(x, length = [64, 96])   =>   dft(dft(x, dimension = 1), dimension = 0)

    A long transform becomes two or, if a prime factor is too long itself, a convolution. A GPU has
    no such kernel, so there this does what `hlo-expand-fft` does.
    """

    name = "hlo-split-fft"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if Target.of(op).is_gpu:
            return ExpandFftPass().apply(ctx, op)
        return super().apply(ctx, op)

    def rule(self, op: hlo.FftOp, x: Tensor) -> Tensor:
        if 0 in x.shape:
            return super().rule(op, x)
        steps = list(enumerate(reversed(op.fft_length)))
        for trailing, n in reversed(steps) if op.is_inverse else steps:
            kind = op.fft_type.replace("R", "") if trailing else op.fft_type
            points = n // 2 if "R" in kind and n % 2 == 0 else n
            x, high = _without_zero_rows(x, len(x.shape) - 1 - trailing)
            if _fits(points, math.prod(x.shape) // x.shape[-1 - trailing]):
                x = _transformed(x, kind, n, trailing)
            else:
                x = self.transform(x, kind, (n,), trailing)
            x = x.pad([0] * len(high), high)
        return x

    def side_by_side(self, transform: Callable[[Planes], Planes], z: Planes) -> Planes:
        return transform(z)  # The kernel does that.

    def dft(self, z: Planes) -> Planes:
        outer, n, inner = z.shape
        if _fits(n, outer * inner):
            return Planes.of(_transformed(z.joined(), "FFT", n, 1))
        if not _fits(factors_of(n)[-1], FEWEST):
            return self.by_convolution(z)
        first, second = _halves(n)
        z = self.dft(z.reshape(outer, first, second * inner)).reshape(outer, first, second, inner)
        z = _twiddled(z).swap(1, 2)
        return self.dft(z.reshape(outer, second, first * inner)).reshape(outer, n, inner)


def _without_zero_rows(x: Tensor, dimension: int) -> tuple[Tensor, list[int]]:
    """Takes off the zeros that pad the ends of other dimensions, as their transforms are zeros."""
    pad, high = x.value.owner, [0] * len(x.shape)
    if isinstance(pad, hlo.PadOp) and count_of(pad.operand) and min(pad.high) >= 0 <= min(pad.low):
        fill = pad.operands[1].owner
        if isinstance(fill, hlo.ConstantOp) and not fill.array.any():
            high = [0 if d == dimension else count for d, count in enumerate(pad.high)]
    return x[*(slice(size - count) for size, count in zip(x.shape, high, strict=True))], high


def _fits(points: int, count: int) -> bool:
    is_full = count >= FEWEST or points < SHORT or len(factors_of(points)) == 1
    return is_full and staged_length(points, points) is not None


def _halves(n: int) -> tuple[int, int]:
    """Two lengths of like size, whose product is `n`."""
    short = long = 1
    for factor in sorted(factors_of(n), reverse=True):
        short, long = sorted((short * factor, long))
    return long, short


def _twiddled(z: Planes) -> Planes:
    outer, first, second, inner = z.shape

    def table(steps: range) -> NDArray[Any]:
        return roots(np.outer(steps, range(second)), first * second)[..., None]

    if first * second <= LONGEST_TABLE:
        return z * table(range(first))
    coarse, fine = _halves(first)
    z = z.reshape(outer, coarse, fine, second, inner) * table(range(0, first, fine))[:, None]
    return (z * table(range(fine))).reshape(outer, first, second, inner)


def _transformed(x: Tensor, kind: str, n: int, trailing: int) -> Tensor:
    dimension = len(x.shape) - 1 - trailing
    return x.builder.emit(hlo.DftOp, x, fft_type=kind, length=n, dimension=dimension)[0]
