"""What the passes and the kernels of Fourier transforms share."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.index import Expr, Index, delinearize, reshape_index
from xhlo.dialects.types.arrays import count_of, shape_of

LARGEST_UNROLLED = 7
"""The largest radix whose butterfly is straight code. At 11, a loop is nearly as fast."""

LARGEST_RADIX = 127
"""A stage's work for each point grows with its radix. Beyond this, a convolution takes less."""

LONGEST = 4096
"""Points that a kernel holds of a transform. 256 bits of such lanes take half of a stack."""


def factors_of(n: int) -> list[int]:
    """As many fours as there are, and then the prime factors in ascending order."""
    factors: list[int] = []
    for factor in (4, *range(2, math.isqrt(n) + 1)):
        while n > 1 and n % factor == 0:
            factors.append(factor)
            n //= factor
    return [*factors, n] if n > 1 else factors


def radices_of(n: int, largest: int) -> list[int] | None:
    """The radices whose product is `n`, unless one would exceed the `largest`."""
    factors = factors_of(n)
    return factors if max(factors, default=1) <= largest else None


def staged_length(n: int, wanted: int) -> int | None:
    """The length of the transforms by which a kernel best finds `wanted` of `n` frequencies.

    It is `n` itself, `n - 1` for Rader's algorithm, or more for Bluestein's. None if none fits.
    """

    def cycles(size: int) -> float:
        """Measured on Zen 3, a stage takes about 3 + radix / 2 for each point, and a mix 5."""
        stages = sum(3 + radix / 2 for radix in factors_of(size))
        return size * (stages if size == n else 2 * stages + 3 * 5)

    is_prime = n > LARGEST_UNROLLED and factors_of(n) == [n]
    sizes = n, *[n - 1] * is_prime, padded_length(n + max(wanted, 2) - 1)
    fitting = (
        m for m in sizes if max(m, n) <= LONGEST and radices_of(m, LARGEST_RADIX) is not None
    )
    return min(fitting, key=cycles, default=None)


def padded_length(least: int) -> int:
    """A length from `least` on that is quick to transform."""
    return min(odd << ((least - 1) // odd).bit_length() for odd in (1, 3, 5))


def roots(exponents: NDArray[Any], n: int) -> NDArray[Any]:
    """exp(-2 pi i exponents / n). Reducing to an octant in integers keeps the last bits right."""
    quarters = (8 * exponents + n) // (2 * n)
    angle = (4 * exponents - quarters * n) / n * (math.pi / 2)
    return np.exp(-1j * angle) * np.array([1, -1j, -1, 1j])[quarters % 4]


def bluestein(n: int, wanted: int, size: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Since 2jk = j^2 + k^2 - (k - j)^2, a transform is a convolution, which may be padded.

    Gives the chirp that multiplies the points before and after it, and the spectrum to convolve by.
    """
    chirp, offsets = roots(np.arange(n) ** 2 % (2 * n), 2 * n), np.arange(1 - n, wanted)
    kernel = np.zeros(size, complex)
    kernel[offsets] = chirp[abs(offsets)].conj()
    return chirp, np.fft.fft(kernel) / size


def rader(prime: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """In the order of a generator's powers, all points of a transform but the first convolve.

    Gives those powers, and the spectrum to convolve by.
    """
    size = prime - 1
    divisors = {2 if factor == 4 else factor for factor in factors_of(size)}
    generator = next(
        g for g in range(2, prime) if all(pow(g, size // d, prime) > 1 for d in divisors)
    )
    powers = np.array([pow(generator, k, prime) for k in range(size)])
    return powers, np.fft.fft(roots(powers[-np.arange(size)], prime)) / size


class Transforms:
    """An `hlo.dft` as `count` independent transforms of `length` points.

    A point is a complex number, or in an even number of reals two neighbours.
    """

    def __init__(self, op: hlo.DftOp) -> None:
        shape, dimension = shape_of(op.operand), op.dimension
        self.outer, self.inner = math.prod(shape[:dimension]), math.prod(shape[dimension + 1 :])
        self.count = self.outer * self.inner
        self.is_paired = op.fft_type.endswith("RFFT") and op.length % 2 == 0
        self.length = op.length // (1 + self.is_paired)
        self.wanted = op.length // 2 + 1 if op.fft_type == "RFFT" else self.length
        """The points of a result."""

    @property
    def staged(self) -> int | None:
        return staged_length(self.length, min(self.wanted, self.length))

    @property
    def held(self) -> int:
        """The points that a kernel needs room for. The transform of paired reals has one more."""
        return max(self.length + 1, self.staged or 0)

    def index(self, value: SSAValue, number: Expr, k: Expr) -> Index:
        """Of element `k` of one transform, in the op's operand or result."""
        o, i = delinearize(number, (self.outer, self.inner))
        shape = self.outer, count_of(value) // self.count, self.inner
        return reshape_index((o, k, i), shape, shape_of(value))
