"""Expands Fourier transforms of any length into element-wise stages."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor, concatenate
from xhlo.dialects.types.arrays import Dims
from xhlo.dialects.types.counts import ceil_div
from xhlo.passes.expand.rule import Expansion

RADICES = (4, 2, 3, 5, 7, 11, 13)
"""A stage's code and work grow with its radix. Lengths with other factors go to Bluestein."""

LONG_ROW = 16
"""Stages are arranged to have at least this many contiguous elements: the widest vector of f32."""


class ExpandFftPass(Expansion):
    """Stockham's algorithm, on separate real and imaginary parts.

    fft(x)   becomes stages of   y[q, k, j] = sum(twiddle[p, q, k] * x[k, p, j] for p in radix)
    """

    name = "hlo-expand-fft"
    kind = hlo.FftOp

    def rule(self, op: hlo.FftOp, x: Tensor) -> Tensor:
        if 0 in x.shape:
            return x.builder.zeros(op.result.type)
        *outer, n = op.fft_length
        if op.fft_type == "RFFT":
            z = _real_transform(x)
        else:
            z = _Complex(x.apply(hlo.RealOp), x.apply(hlo.ImagOp))
        is_inverse = op.fft_type in ("IFFT", "IRFFT")
        z = z.exchanged() if is_inverse else z
        for d in range(-len(outer) - 1, -1 if op.fft_type.endswith("RFFT") else 0):
            z = _along(d, _dft, z)
        z = z.exchanged() if is_inverse else z
        scale = 1 / math.prod(op.fft_length)
        if op.fft_type == "IRFFT":
            return _inverse_real_transform(z, n) * scale
        z = z.map(lambda part: part * scale) if is_inverse else z
        return z.real.apply(hlo.ComplexOp, z.imag)


@dataclass(frozen=True)
class _Complex:
    real: Tensor
    imag: Tensor

    @property
    def shape(self) -> Dims:
        return self.real.shape

    def map(self, function: Callable[[Tensor], Tensor]) -> _Complex:
        return _Complex(function(self.real), function(self.imag))

    def reshape(self, *shape: int) -> _Complex:
        return self.map(lambda x: x.reshape(*shape))

    def swap(self, first: int, second: int) -> _Complex:
        return self.map(lambda x: x.swap(first, second))

    def __getitem__(self, subscripts: Any) -> _Complex:
        return self.map(lambda x: x[subscripts])

    def __add__(self, other: _Complex) -> _Complex:
        return _Complex(self.real + other.real, self.imag + other.imag)

    def __mul__(self, table: NDArray[Any]) -> _Complex:
        shape = np.broadcast_shapes(self.shape, table.shape)
        a, b = self.real.broadcast(shape), self.imag.broadcast(shape)
        c = a.like(np.real(table)).broadcast(shape)
        if not np.imag(table).any():
            return _Complex(a * c, b * c)
        d = a.like(np.imag(table)).broadcast(shape)
        return _Complex(a * c - b * d, a * d + b * c)

    def mirrored(self, d: int) -> _Complex:
        """Conjugated, and reversed along a dimension."""
        return _Complex(self.real.reverse(d), -self.imag.reverse(d))

    def exchanged(self) -> _Complex:
        """Exchanging the parts before and after a transform inverts it, but for the scale."""
        return _Complex(self.imag, self.real)

    def followed_by(self, other: _Complex, d: int) -> _Complex:
        real, imag = [self.real, other.real], [self.imag, other.imag]
        return _Complex(concatenate(real, d), concatenate(imag, d))

    def stored(self) -> _Complex:
        """Keeps a stage from fusing with a step of another shape, where it would gather."""
        return _Complex(*self.real.builder.emit(hlo.OptBarrierOp, self.real, self.imag))


def _roots(exponents: NDArray[Any], n: int) -> NDArray[Any]:
    """exp(-2 pi i exponents / n). Reducing to an octant in integers keeps the last bits right."""
    quarters = (8 * exponents + n) // (2 * n)
    angle = (4 * exponents - quarters * n) / n * (math.pi / 2)
    return np.exp(-1j * angle) * np.array([1, -1j, -1, 1j])[quarters % 4]


def _real_transform(x: Tensor) -> _Complex:
    """An even number of reals is transformed as half as many complex numbers, and untangled."""
    n = x.shape[-1]
    if n % 2:
        return _along(-1, _dft, _Complex(x, x.like(0).broadcast(x.shape)))[..., : n // 2 + 1]

    def untangled(z: _Complex) -> _Complex:
        z, turn = _dft(z), 0.5j * _roots(np.arange(n // 2 + 1), n)[:, None]
        mirrored = z[:, :1].mirrored(1).followed_by(z.mirrored(1), 1)
        return z.followed_by(z[:, :1], 1) * (0.5 - turn) + mirrored * (0.5 + turn)

    return _along(-1, untangled, _Complex(x[..., ::2], x[..., 1::2]))


def _inverse_real_transform(z: _Complex, n: int) -> Tensor:
    """Undoes `_real_transform`, but for a factor of n. What must be real is taken to be."""
    k = z.real.builder.iota(z.shape[-1])
    z = _Complex(z.real, z.imag.where((k > 0) & (k < (n + 1) // 2), 0))
    mirrored = z[..., 1:].mirrored(-1)
    if n % 2:
        return _along(-1, _dft, z.followed_by(mirrored, -1).exchanged()).imag
    turn = 1j * _roots(-np.arange(n // 2), n)
    z = z[..., :-1] * (1 + turn) + mirrored * (1 - turn)
    z = _along(-1, _dft, z.exchanged()).exchanged()[..., None]
    return concatenate([z.real, z.imag], -1).reshape(*z.shape[:-2], n)


def _along(d: int, transform: Callable[[_Complex], _Complex], z: _Complex) -> _Complex:
    """Applies a transform of the middle dimension of three to dimension `d`, from the end.

    Where one transform does not fill long rows, several lie side by side.
    """
    before, (n, *after) = z.shape[:d], z.shape[d:]
    outer, inner = math.prod(before), math.prod(after)
    z = z.reshape(outer, n, inner)
    if inner < LONG_ROW <= outer and n * inner % LONG_ROW**2:
        # Padding would keep the transposes from running in tiles.
        abreast = next((k for k in range(LONG_ROW, 3 * LONG_ROW, 8) if outer % k == 0), LONG_ROW)
        groups = ceil_div(outer, abreast)
        z = z.map(lambda x: x.pad([0, 0, 0], [-outer % abreast, 0, 0]))
        z = z.reshape(groups, abreast, n, inner).swap(1, 2).stored()
        z = transform(z.reshape(groups, n, abreast * inner)).stored()
        z = z.reshape(groups, z.shape[1], abreast, inner).swap(1, 2)
        z = z.reshape(groups * abreast, z.shape[2], inner)[:outer]
    else:
        z = transform(z)
    return z.reshape(*before, z.shape[1], *after)


def _dft(z: _Complex) -> _Complex:
    """The forward transform of the middle dimension of three."""
    _, n, inner = z.shape
    radices = _factors(n)
    if math.prod(radices) != n:
        return _bluestein(z)
    if inner < LONG_ROW and n * inner >= LONG_ROW**2:
        return _in_two_halves(z, math.prod(radices[::2]))
    return _stages(z)


def _factors(n: int) -> list[int]:
    """As many of the factors of `n` as are radices."""
    factors: list[int] = []
    for radix in RADICES:
        while n % radix == 0:
            factors.append(radix)
            n //= radix
    return factors


def _stages(z: _Complex) -> _Complex:
    """Each stage joins `radix` transforms into one."""
    (outer, n, inner), done = z.shape, 1
    for radix in _factors(n):
        parts = z.reshape(outer, 1, done, radix, n // (done * radix) * inner)
        frequency = np.arange(radix * done).reshape(radix, done, 1)
        z = parts[..., 0, :]
        for p in range(1, radix):
            z += parts[..., p, :] * _roots(p * frequency, radix * done)
        done *= radix
    return z.stored().reshape(outer, n, inner)


def _in_two_halves(z: _Complex, first: int) -> _Complex:
    """Rows get shorter with each stage, so half-way a transpose makes them long again."""
    outer, n, inner = z.shape
    second = n // first
    z = _stages(z.reshape(outer, first, second * inner))
    z = z.reshape(outer, first, second, inner).swap(1, 2)
    z *= _roots(np.outer(np.arange(second), np.arange(first)), n)[..., None]
    return _stages(z.reshape(outer, second, first * inner)).reshape(outer, n, inner)


def _bluestein(z: _Complex) -> _Complex:
    """Since 2jk = j^2 + k^2 - (k - j)^2, a transform is a convolution, which may be padded."""
    n = z.shape[1]
    size = min(odd << ((2 * n - 2) // odd).bit_length() for odd in (1, 3, 5))
    chirp = _roots(np.arange(n) ** 2 % (2 * n), 2 * n)[:, None]
    kernel = np.zeros((size, 1), complex)
    kernel[np.arange(1 - n, n)] = chirp[abs(np.arange(1 - n, n))].conj()
    z = _dft((z * chirp).map(lambda x: x.pad([0, 0], [size - n, 0])))
    z *= np.fft.fft(kernel, axis=0) / size
    return _dft(z.exchanged()).exchanged()[:, :n] * chirp
