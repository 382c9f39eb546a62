"""The steps that a vector of transforms goes through while it is in cache.

Each is a function of its own that takes its sizes as arguments, so that LLVM compiles it once for
transforms of all lengths.
"""

from collections import Counter
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import SSAValue

from xhlo.analysis.fourier import roots
from xhlo.dialects import hlo
from xhlo.dialects.index import Expr
from xhlo.dialects.types.counts import round_up
from xhlo.dialects.types.elements import S32, Element
from xhlo.lowering.cpu.fourier.butterflies import Point, butterfly
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.scalar.values import Scalar, Scalars
from xhlo.runtime.abi import KERNEL_STACK_BYTES


class Scratch:
    """Two arrays of [point, part, lane]. A step reads the `current` one, and writes the other."""

    def __init__(self, kernel: Kernel, length: int, lanes: int, element: Element) -> None:
        self.kernel, self.length, self.lanes, self.element = kernel, length, lanes, element
        self.pitch = round_up(2 * (length + 1), lanes)
        """The numbers of one transform. That of reals has a point more."""
        self.size = self.pitch * lanes
        self.buffer = kernel.alloc(2 * self.size, element)
        self.current = kernel.constant(0, S32)

    def turn(self) -> tuple[Expr, Expr]:
        """Gives the places of the current array and the other, which then becomes current."""
        source, self.current = self.current, self.size - self.current
        return self._term(source), self._term(self.current)

    @property
    def place(self) -> Expr:
        return self._term(self.current)

    def _term(self, value: Scalar) -> Expr:
        return self.kernel.bound(value, 0, KERNEL_STACK_BYTES)

    def each_lane(self) -> AbstractContextManager[Expr]:
        return self.kernel.loop(self.lanes, "vector", lanes=self.lanes)

    def load(self, origin: Expr, k: Expr | int) -> Point:
        at = origin + k * 2 * self.lanes
        return Point(*(self.kernel.load(self.buffer, at + part) for part in (0, self.lanes)))

    def store(self, z: Point, origin: Expr, k: Expr | int) -> None:
        at = origin + k * 2 * self.lanes
        self.kernel.store(z.real, self.buffer, at)
        self.kernel.store(z.imag, self.buffer, at + self.lanes)

    def _table(self, values: NDArray[Any]) -> SSAValue:
        parts = np.stack([values.real, values.imag], -1).astype(self.element.dtype)
        return self.kernel.reach(self.kernel.fusion.insert(hlo.ConstantOp.holding(parts))[0])

    def _entry(self, table: SSAValue, k: Expr) -> Point:
        return Point(*(self.kernel.load(table, k * 2 + part) for part in (0, 1)))

    def transform(self, radices: list[int]) -> None:
        """Stockham's algorithm. A stage cuts each transform into `radix` interleaved ones."""
        twiddles, one = (
            self._table(roots(np.arange(self.length), self.length)),
            self.current.like(1),
        )
        sizes = [one.like(self.length), one]
        for radix, count in Counter(radices).items():
            stage = partial(self._stage, radix, twiddles)
            self.current, *sizes = self.kernel.fold(count, [self.current, *sizes], stage)

    def _stage(self, radix: int, twiddles: SSAValue, _: Expr, state: Scalars) -> Scalars:
        """So many transforms lie `abreast`, point by point, and each has `length` points."""
        self.current, length, abreast = state
        kernel, (source, target), groups = self.kernel, self.turn(), length / radix
        width, gap, stop = map(self._term, (abreast, groups * abreast, groups))
        with kernel.outlined(), kernel.loop(stop) as j:
            first = self._term(kernel.integer(j) * kernel.integer(width))
            turns = [self._entry(twiddles, first * q) for q in range(1, radix)]
            with kernel.loop(width) as k, self.each_lane() as lane:
                y = butterfly([self.load(source + lane, first + k + gap * p) for p in range(radix)])
                for q, z in enumerate([y[0], *map(Point.__mul__, y[1:], turns)]):
                    self.store(z, target + lane, first * radix + k + width * q)
        return [self.current, groups, abreast * radix]

    def tangle(self, own: NDArray[Any], opposite: NDArray[Any]) -> None:
        """y[k] = own[k] * x[k] + opposite[k] * conj(x[length - k])"""
        kernel, (source, target) = self.kernel, self.turn()
        table = self._table(np.stack([own, opposite], -1))
        last = self._term(self.current.like(self.length) + 0)
        with kernel.outlined(), kernel.loop(last + 1) as k, self.each_lane() as lane:
            a, b = self.load(source + lane, k), self.load(source + lane, last - k)
            u, v = self._entry(table, k * 2), self._entry(table, k * 2 + 1)
            self.store(a * u + Point(b.real, -b.imag) * v, target + lane, k)
