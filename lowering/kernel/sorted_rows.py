"""What is to be sorted: the rows of records along one dimension of a shape."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xhlo.analysis.fusion import Fusion
from xhlo.dialects import hlo
from xhlo.dialects.index import Expr, Index, delinearize, linearize
from xhlo.dialects.types.arrays import Dims, element_of, shape_of
from xhlo.dialects.types.elements import S32, Element
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.kernel.orders import Key, Order
from xhlo.lowering.scalar.values import Scalars


@dataclass(frozen=True)
class SortedRows:
    shape: Dims
    dimension: int
    elements: Sequence[Element]
    record: Callable[[Kernel, Index], Scalars]
    order: Order
    kept: int
    """How many records of each sorted row are wanted."""

    @staticmethod
    def of(fusion: Fusion) -> "SortedRows":
        """The rows of a sort, or of a top-k, whose records are elements with their places."""
        (op,) = fusion.anchors
        shape, elements = shape_of(op.operands[0]), [element_of(value) for value in op.results]

        def record(kernel: Kernel, at: Index) -> Scalars:
            place = [kernel.integer(at[-1]).cast(S32)] if isinstance(op, hlo.TopKOp) else []
            return [*(kernel[value, at] for value in op.operands), *place]

        if isinstance(op, hlo.TopKOp):
            order = Order([Key(elements[0], descends=op.largest)])
            return SortedRows(shape, len(shape) - 1, elements, record, order, op.k)
        assert isinstance(op, hlo.SortOp)
        order = Order.of(op.comparator)
        return SortedRows(shape, op.dimension, elements, record, order, shape[op.dimension])

    @property
    def length(self) -> int:
        return self.shape[self.dimension]

    @property
    def grid(self) -> Dims:
        """The rows are numbered by the dimensions before theirs, and by those after it."""
        return math.prod(self.shape[: self.dimension]), math.prod(self.shape[self.dimension + 1 :])

    @property
    def count(self) -> int:
        return math.prod(self.grid)

    @property
    def result_shape(self) -> Dims:
        return *self.shape[: self.dimension], self.kept, *self.shape[self.dimension + 1 :]

    @property
    def coded(self) -> Sequence[Element]:
        """The elements of what `order.codes` makes of a record."""
        return [key.integer for key in self.order.keys] or self.elements

    def index(self, row: Sequence[Expr], i: Expr) -> Index:
        before, after = self.shape[: self.dimension], self.shape[self.dimension + 1 :]
        return *delinearize(row[0], before), i, *delinearize(row[1], after)

    def read(self, kernel: Kernel, row: Sequence[Expr], i: Expr) -> Scalars:
        return self.record(kernel, self.index(row, i))

    def place(self, row: Sequence[Expr], i: Expr) -> Expr:
        """The row-major position of a record in the result."""
        return linearize((row[0], i, row[1]), (self.grid[0], self.kept, self.grid[1]))
