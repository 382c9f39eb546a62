"""Expands Fourier transforms of any length into element-wise stages."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xhlo.analysis.fourier import bluestein, padded_length, radices_of, roots
from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor, concatenate
from xhlo.dialects.types.arrays import Dims
from xhlo.dialects.types.counts import ceil_div
from xhlo.passes.expand.rule import Expansion

LARGEST_RADIX = 13
"""A stage's code and work grow with its radix. Lengths with other factors take a convolution."""

LONG_ROW = 16
"""Stages are arranged to have at least this many contiguous elements: the widest vector of f32."""


class ExpandFftPass(Expansion):
    """Expands an FFT by Stockham's algorithm, on separate real and imaginary parts.

    fft(x)   becomes stages of   y[q, k, j] = sum(twiddle[p, q, k] * x[k, p, j] for p in radix)
    """

    name = "hlo-expand-fft"
    kind = hlo.FftOp

    def rule(self, op: hlo.FftOp, x: Tensor) -> Tensor:
        if 0 in x.shape:
            return x.builder.zeros(op.result.type)
        return self.transform(x, op.fft_type, op.fft_length)

    def transform(self, x: Tensor, kind: str, lengths: Dims, trailing: int = 0) -> Tensor:
        """A complex transform may leave some `trailing` dimensions alone."""
        z = self._real_transform(x) if kind == "RFFT" else Planes.of(x)
        is_inverse = kind in ("IFFT", "IRFFT")
        z = z.exchanged() if is_inverse else z
        for d in range(-len(lengths), -1 if kind.endswith("RFFT") else 0):
            z = self._along(d - trailing, self.dft, z)
        z = z.exchanged() if is_inverse else z
        scale = 1 / math.prod(lengths)
        if kind == "IRFFT":
            return self._inverse_real_transform(z, lengths[-1]) * scale
        return (z.map(lambda part: part * scale) if is_inverse else z).joined()

    def _real_transform(self, x: Tensor) -> Planes:
        """An even number of reals is transformed as half as many complex numbers, and untangled."""
        n = x.shape[-1]
        if n % 2:
            return self._along(-1, self.dft, Planes(x, x.like(0).broadcast(x.shape)))[
                ..., : n // 2 + 1
            ]

        def untangled(z: Planes) -> Planes:
            z, turn = self.dft(z), 0.5j * roots(np.arange(n // 2 + 1), n)[:, None]
            mirrored = z[:, :1].mirrored(1).followed_by(z.mirrored(1), 1)
            return z.followed_by(z[:, :1], 1) * (0.5 - turn) + mirrored * (0.5 + turn)

        return self._along(-1, untangled, Planes(x[..., ::2], x[..., 1::2]))

    def _inverse_real_transform(self, z: Planes, n: int) -> Tensor:
        """Undoes `_real_transform`, but for a factor of n. What must be real is taken to be."""
        k = z.real.builder.iota(z.shape[-1])
        z = Planes(z.real, z.imag.where((k > 0) & (k < (n + 1) // 2), 0))
        mirrored = z[..., 1:].mirrored(-1)
        if n % 2:
            return self._along(-1, self.dft, z.followed_by(mirrored, -1).exchanged()).imag
        turn = 1j * roots(-np.arange(n // 2), n)
        z = z[..., :-1] * (1 + turn) + mirrored * (1 - turn)
        z = self._along(-1, self.dft, z.exchanged()).exchanged()[..., None]
        return concatenate([z.real, z.imag], -1).reshape(*z.shape[:-2], n)

    def _along(self, d: int, transform: Callable[[Planes], Planes], z: Planes) -> Planes:
        """Applies a transform of the middle dimension of three to dimension `d`, from the end."""
        before, (n, *after) = z.shape[:d], z.shape[d:]
        z = self.side_by_side(transform, z.reshape(math.prod(before), n, math.prod(after)))
        return z.reshape(*before, z.shape[1], *after)

    def side_by_side(self, transform: Callable[[Planes], Planes], z: Planes) -> Planes:
        """Where one transform does not fill long rows, several lie side by side."""
        outer, n, inner = z.shape
        if not (inner < LONG_ROW <= outer and n * inner % LONG_ROW**2):
            return transform(z)
        # Padding would keep the transposes from running in tiles.
        abreast = next((k for k in range(LONG_ROW, 3 * LONG_ROW, 8) if outer % k == 0), LONG_ROW)
        groups = ceil_div(outer, abreast)
        z = z.map(lambda x: x.pad([0, 0, 0], [-outer % abreast, 0, 0]))
        z = z.reshape(groups, abreast, n, inner).swap(1, 2).stored()
        z = transform(z.reshape(groups, n, abreast * inner)).stored()
        z = z.reshape(groups, z.shape[1], abreast, inner).swap(1, 2)
        return z.reshape(groups * abreast, z.shape[2], inner)[:outer]

    def dft(self, z: Planes) -> Planes:
        """The forward transform of the middle dimension of three."""
        _, n, inner = z.shape
        if (radices := radices_of(n, LARGEST_RADIX)) is None:
            return self.by_convolution(z)
        if inner < LONG_ROW and n * inner >= LONG_ROW**2:
            return _in_two_halves(z, math.prod(radices[::2]))
        return _stages(z)

    def by_convolution(self, z: Planes) -> Planes:
        size = padded_length(2 * (n := z.shape[1]) - 1)
        chirp, spectrum = (table[:, None] for table in bluestein(n, n, size))
        z = self.dft((z * chirp).map(lambda x: x.pad([0, 0], [size - n, 0]))) * spectrum
        return self.dft(z.exchanged()).exchanged()[:, :n] * chirp


@dataclass(frozen=True)
class Planes:
    """Complex numbers, as a tensor for each part."""

    real: Tensor
    imag: Tensor

    @staticmethod
    def of(z: Tensor) -> Planes:
        return Planes(z.apply(hlo.RealOp), z.apply(hlo.ImagOp))

    def joined(self) -> Tensor:
        return self.real.apply(hlo.ComplexOp, self.imag)

    @property
    def shape(self) -> Dims:
        return self.real.shape

    def map(self, function: Callable[[Tensor], Tensor]) -> Planes:
        return Planes(function(self.real), function(self.imag))

    def reshape(self, *shape: int) -> Planes:
        return self.map(lambda x: x.reshape(*shape))

    def swap(self, first: int, second: int) -> Planes:
        return self.map(lambda x: x.swap(first, second))

    def __getitem__(self, subscripts: Any) -> Planes:
        return self.map(lambda x: x[subscripts])

    def __add__(self, other: Planes) -> Planes:
        return Planes(self.real + other.real, self.imag + other.imag)

    def __mul__(self, table: NDArray[Any]) -> Planes:
        shape = np.broadcast_shapes(self.shape, table.shape)
        a, b = self.real.broadcast(shape), self.imag.broadcast(shape)
        c = a.like(np.real(table)).broadcast(shape)
        if not np.imag(table).any():
            return Planes(a * c, b * c)
        d = a.like(np.imag(table)).broadcast(shape)
        return Planes(a * c - b * d, a * d + b * c)

    def mirrored(self, d: int) -> Planes:
        """Conjugated, and reversed along a dimension."""
        return Planes(self.real.reverse(d), -self.imag.reverse(d))

    def exchanged(self) -> Planes:
        """Exchanging the parts before and after a transform inverts it, but for the scale."""
        return Planes(self.imag, self.real)

    def followed_by(self, other: Planes, d: int) -> Planes:
        real, imag = [self.real, other.real], [self.imag, other.imag]
        return Planes(concatenate(real, d), concatenate(imag, d))

    def stored(self) -> Planes:
        """Keeps a stage from fusing with a step of another shape, where it would gather."""
        return Planes(*self.real.builder.emit(hlo.OptBarrierOp, self.real, self.imag))


def _stages(z: Planes) -> Planes:
    """Each stage joins `radix` transforms into one."""
    (outer, n, inner), done = z.shape, 1
    for radix in radices_of(n, LARGEST_RADIX) or ():
        parts = z.reshape(outer, 1, done, radix, n // (done * radix) * inner)
        frequency = np.arange(radix * done).reshape(radix, done, 1)
        z = parts[..., 0, :]
        for p in range(1, radix):
            z += parts[..., p, :] * roots(p * frequency, radix * done)
        done *= radix
    return z.stored().reshape(outer, n, inner)


def _in_two_halves(z: Planes, first: int) -> Planes:
    """Rows get shorter with each stage, so half-way a transpose makes them long again."""
    outer, n, inner = z.shape
    second = n // first
    z = _stages(z.reshape(outer, first, second * inner))
    z = z.reshape(outer, first, second, inner).swap(1, 2)
    z *= roots(np.outer(np.arange(second), np.arange(first)), n)[..., None]
    return _stages(z.reshape(outer, second, first * inner)).reshape(outer, n, inner)
