"""Where a tile gets its factors: from the operands themselves, or from packed blocks of them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

from xdsl.ir import SSAValue

from xhlo.dialects.index import ZERO, Expr, Guard
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.counts import round_up
from xhlo.dialects.types.elements import Element
from xhlo.lowering.cpu.matmul.axes import Moves, Place
from xhlo.lowering.cpu.matmul.plan import LINE_BYTES
from xhlo.lowering.cpu.matmul.product import Product, parts_of
from xhlo.lowering.elemental.arithmetic import convert
from xhlo.lowering.elemental.folds import factor, product_type
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.scalar.builder import Scalars

ROWS_AHEAD = 8


def pitch_for(count: int, element: Element) -> int:
    """Room for a row. A long one takes an odd number of lines, to spread over the cache's sets."""
    line = LINE_BYTES // element.part.size
    return count if count <= 4 * line else round_up(count, line) // line // 2 * 2 * line + line


class Factor(Protocol):
    def read(self, free: Place, depth: Place, /) -> Scalars: ...


class InPlace(NamedTuple):
    kernel: Kernel
    product: Product
    side: int
    batch: Moves

    def guards(self, free: Place, depth: Place) -> Sequence[Guard]:
        return self.product.factor(self.side, self.batch + free.moves + depth.moves).guards

    def read(self, free: Place, depth: Place, /, known: Collection[Guard] = ()) -> Scalars:
        product = self.product
        read = product.factor(self.side, self.batch + free.moves + depth.moves)
        read = read._replace(guards=tuple(guard for guard in read.guards if guard not in known))
        direct = product.element if product.exact_depth else product_type(product.op)
        value = convert(factor(read, direct, self.kernel), product.element)
        return [value.real, value.imag] if parts_of(value.element) > 1 else [value]


class Layout(NamedTuple):
    """Of a packed block, in elements. Imaginary parts lie a `plane` after the real ones."""

    free_stride: int
    depth_stride: int
    plane: int
    parts: int
    panel: int = 0
    """If not 0, each run of this many free positions has all its depth in one piece of memory."""

    @staticmethod
    def of(free: int, depth: int, is_depth_first: bool, element: Element) -> Layout:
        if is_depth_first:
            pitch = pitch_for(depth, element)
            return Layout(pitch, 1, free * pitch, parts_of(element))
        pitch = pitch_for(free, element)
        return Layout(1, pitch, depth * pitch, parts_of(element))

    @property
    def size(self) -> int:
        return self.plane * self.parts


class Packed(NamedTuple):
    kernel: Kernel
    buffer: SSAValue
    layout: Layout
    origin: Expr = ZERO

    def offsets(self, free: Expr, depth: Expr) -> list[Expr]:
        free_stride, depth_stride, plane, parts, panel = self.layout
        across = free // panel * free_stride + free % panel if panel else free * free_stride
        return [self.origin + across + depth * depth_stride + k * plane for k in range(parts)]

    def load(self, free: Expr, depth: Expr) -> Scalars:
        return [self.kernel.load(self.buffer, at) for at in self.offsets(free, depth)]

    def store(self, values: Scalars, free: Expr, depth: Expr) -> None:
        for value, at in zip(values, self.offsets(free, depth), strict=True):
            self.kernel.store(value, self.buffer, at)

    def read(self, free: Place, depth: Place, /) -> Scalars:
        return self.load(free.position, depth.position)

    def clear(self, lanes: int) -> None:
        with self.kernel.loop(self.layout.size, "vector", lanes=lanes) as k:
            self.kernel.store(self.kernel.constant(0, element_of(self.buffer)), self.buffer, k)

    def prefetch(self, first: Expr, count: int, depth: Expr) -> None:
        """Asks for a coming row of a tile, unless the rows are adjacent, which needs no hint."""
        if self.layout.depth_stride > count:
            for k in range(0, count, LINE_BYTES // element_of(self.buffer).size):
                for at in self.offsets(first + k, depth + ROWS_AHEAD):
                    self.kernel.prefetch(self.buffer, at)
