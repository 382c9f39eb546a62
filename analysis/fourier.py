"""What the passes and the kernels of Fourier transforms share."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.index import Expr, Index, delinearize, reshape_index
from xhlo.dialects.types.arrays import count_of, shape_of

RADICES = (4, 2, 3, 5, 7, 11, 13)
"""A stage's code and work grow with its radix. Lengths with other factors go to Bluestein."""


def radices_of(n: int) -> list[int] | None:
    """The radices whose product is `n`, if there are such."""
    factors: list[int] = []
    for radix in RADICES:
        while n > 1 and n % radix == 0:
            factors.append(radix)
            n //= radix
    return factors if n == 1 else None


def roots(exponents: NDArray[Any], n: int) -> NDArray[Any]:
    """exp(-2 pi i exponents / n). Reducing to an octant in integers keeps the last bits right."""
    quarters = (8 * exponents + n) // (2 * n)
    angle = (4 * exponents - quarters * n) / n * (math.pi / 2)
    return np.exp(-1j * angle) * np.array([1, -1j, -1, 1j])[quarters % 4]


class Transforms:
    """An `hlo.dft` as `count` independent transforms of `length` points.

    A point is a complex number, or two neighbouring reals.
    """

    def __init__(self, op: hlo.DftOp) -> None:
        shape, dimension = shape_of(op.operand), op.dimension
        self.outer, self.inner = math.prod(shape[:dimension]), math.prod(shape[dimension + 1 :])
        self.count = self.outer * self.inner
        self.length = op.length // (2 if op.fft_type.endswith("RFFT") else 1)

    def index(self, value: SSAValue, number: Expr, k: Expr) -> Index:
        """Of element `k` of one transform, in the op's operand or result."""
        o, i = delinearize(number, (self.outer, self.inner))
        shape = self.outer, count_of(value) // self.count, self.inner
        return reshape_index((o, k, i), shape, shape_of(value))
