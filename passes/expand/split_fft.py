"""Splits Fourier transforms into those that one kernel of the CPU computes in its cache."""

import math
from collections.abc import Callable

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from xhlo.analysis.fourier import radices_of, roots
from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.machine.target import Target
from xhlo.passes.expand.fft import ExpandFftPass, Planes

LONGEST = 2048
"""Points of a transform. A vector of such transforms takes up to half of a thread's stack."""

FEWEST, SHORT = 4, 64
"""With fewer transforms to fill the lanes, one that is not short is cut into many."""


class SplitFftPass(ExpandFftPass):
    """Leaves only transforms of one dimension, whose length is moderate and has small factors.

        fft(x, length = [64, 96])   =>   dft(dft(x, dimension = 1), dimension = 0)

    A long transform becomes two, and one with a large prime factor a convolution. A GPU has no such
    kernel, so there this does what `hlo-expand-fft` does.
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
            points, odd = divmod(n, 2 if "R" in kind else 1)
            if not odd and _fits(points, math.prod(x.shape) // x.shape[-1 - trailing]):
                x = _transformed(x, kind, n, trailing)
            else:
                x = self.transform(x, kind, (n,), trailing)
        return x

    def side_by_side(self, transform: Callable[[Planes], Planes], z: Planes) -> Planes:
        return transform(z)  # The kernel does that.

    def of_small_factors(self, z: Planes, radices: list[int]) -> Planes:
        outer, n, inner = z.shape
        if _fits(n, outer * inner):
            return Planes.of(_transformed(z.joined(), "FFT", n, 1))
        first = math.prod(radices[::2])
        second = n // first
        z = self.dft(z.reshape(outer, first, second * inner)).reshape(outer, first, second, inner)
        z *= roots(np.outer(np.arange(first), np.arange(second)), n)[..., None]
        return self.dft(z.swap(1, 2).reshape(outer, second, first * inner)).reshape(outer, n, inner)


def _fits(points: int, count: int) -> bool:
    is_full = count >= FEWEST or points < SHORT
    return is_full and points <= LONGEST and radices_of(points) is not None


def _transformed(x: Tensor, kind: str, n: int, trailing: int) -> Tensor:
    dimension = len(x.shape) - 1 - trailing
    return x.builder.emit(hlo.DftOp, x, fft_type=kind, length=n, dimension=dimension)[0]
