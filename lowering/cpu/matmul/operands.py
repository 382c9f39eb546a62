"""Where a tile reads its operands: in place, or from packed blocks."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

from xdsl.ir import Operation, SSAValue

from xhlo.analysis.contraction import Moves, product_type
from xhlo.dialects import hlo
from xhlo.dialects.index import ZERO, Expr, Guard
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.counts import ceil_div, round_up
from xhlo.dialects.types.elements import Element
from xhlo.lowering.cpu.matmul.blocks import Place
from xhlo.lowering.cpu.matmul.product import Product
from xhlo.lowering.elemental.arithmetic import convert
from xhlo.lowering.elemental.folds import multiplicand
from xhlo.lowering.kernel.kernel import Kernel, Location
from xhlo.lowering.scalar.builder import Scalars
from xhlo.lowering.scalar.values import Scalar

ROWS_AHEAD = 8


def pitch_for(count: int, element: Element, line_bytes: int) -> int:
    """Room for a row. A long one takes an odd number of lines, to spread over the cache's sets."""
    line = max(line_bytes // element.part.size, 1)
    return count if count <= 4 * line else round_up(count, line) // line // 2 * 2 * line + line


class Operand(Protocol):
    def read(self, free: Place, reduction: Place, /) -> Scalars: ...


class InPlace(NamedTuple):
    kernel: Kernel
    product: Product
    side: int
    batch: Moves
    op: Operation
    """Of the fusion's products, the one whose operand this is."""

    def element(self, moves: Moves) -> hlo.Read:
        read = self.product.operand(self.side, moves)
        is_first = self.op is self.product.op
        return read if is_first else read._replace(operand=self.op.operands[self.side])

    def guards(self, free: Place, reduction: Place) -> Sequence[Guard]:
        return self.element(self.batch + free.moves + reduction.moves).guards

    def read(self, free: Place, reduction: Place, /, known: Collection[Guard] = ()) -> Scalars:
        moves, fields = self.batch + free.moves + reduction.moves, self.product.fields
        values = [self._value(moves + field, known) for field in fields]
        if len(values) > 1:
            bits = 32 // len(values)
            shifted = ((value & (1 << bits) - 1) << k * bits for k, value in enumerate(values))
            return [functools.reduce(Scalar.__or__, shifted)]
        return [values[0].real, values[0].imag] if self.product.parts > 1 else values

    def locate(self, free: Place, reduction: Place) -> Location | None:
        """Where an element lies, if it is read just as it is."""
        value, at, guards = self.element(self.batch + free.moves + reduction.moves)
        is_plain = element_of(value) is self.product.element and len(self.product.fields) == 1
        return self.kernel.locate(value, at) if is_plain and not guards else None

    def _value(self, moves: Moves, known: Collection[Guard]) -> Scalar:
        product, read = self.product, self.element(moves)
        read = read._replace(guards=tuple(guard for guard in read.guards if guard not in known))
        direct = product.element if product.exact_steps else product_type(product.op)
        return convert(multiplicand(read, direct, self.kernel), product.element)


class Layout(NamedTuple):
    """A packed block's strides, in elements. Imaginary parts lie a `plane` after real ones."""

    free_stride: int
    k_stride: int
    plane: int
    parts: int
    panel: int = 0
    """If not 0, it is packed: each run of this many rows or columns is one piece of memory."""

    @staticmethod
    def of(free: int, reduction: int, is_k_first: bool, product: Product) -> Layout:
        length = reduction if is_k_first else free
        pitch = pitch_for(length, product.element, product.target.line_bytes)
        if is_k_first:
            return Layout(pitch, 1, free * pitch, product.parts)
        return Layout(1, pitch, reduction * pitch, product.parts)

    @property
    def size(self) -> int:
        return self.plane * self.parts


class Packed(NamedTuple):
    kernel: Kernel
    buffer: SSAValue
    layout: Layout
    origin: Expr = ZERO

    def offsets(self, free: Expr, reduction: Expr) -> list[Expr]:
        free_stride, k_stride, plane, parts, panel = self.layout
        across = free // panel * free_stride + free % panel if panel else free * free_stride
        return [self.origin + across + reduction * k_stride + k * plane for k in range(parts)]

    def load(self, free: Expr, reduction: Expr) -> Scalars:
        return [self.kernel.load(self.buffer, at) for at in self.offsets(free, reduction)]

    def store(self, values: Scalars, free: Expr, reduction: Expr) -> None:
        for value, at in zip(values, self.offsets(free, reduction), strict=True):
            self.kernel.store(value, self.buffer, at)

    def read(self, free: Place, reduction: Place, /) -> Scalars:
        return self.load(free.position, reduction.position)

    def clear(self, lanes: int) -> None:
        with self.kernel.loop(self.layout.size, "vector", lanes=lanes) as k:
            self.kernel.store(self.kernel.constant(0, element_of(self.buffer)), self.buffer, k)

    def prefetch(self, first: Expr, count: int, reduction: Expr) -> None:
        """Asks for a coming row of a tile, unless the rows are adjacent, which needs no hint."""
        if self.layout.k_stride > count:
            for k in range(
                0, count, ceil_div(self.kernel.target.line_bytes, element_of(self.buffer).size)
            ):
                for at in self.offsets(first + k, reduction + ROWS_AHEAD):
                    self.kernel.prefetch(self.buffer, at)
