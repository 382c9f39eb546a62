"""The sum of a segment whose ends come from data, as both platforms write it."""

from dataclasses import replace

from xhlo.dialects import hlo
from xhlo.dialects.index import Expr, Index
from xhlo.dialects.types.arrays import element_of, shape_of
from xhlo.lowering.elemental.folder import Folder
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.scalar.values import Scalar, Scalars


class Segment:
    """Its ends are clamped, so that no data can lead it out of its array."""

    def __init__(self, kernel: Kernel, number: Expr) -> None:
        self.kernel, self.op = kernel, kernel.fusion.anchor(hlo.SegmentSumOp)
        size = shape_of(self.op.terms)[0]
        self.start, stop = (kernel.lookup(self.op.starts, (number + k,), 0, size) for k in (0, 1))
        self.length = kernel.bound(kernel.integer(stop - self.start).maximum(0), 0, size)

    def sum(self, column: Index, lanes: int = 1) -> Scalar:
        """With `lanes`, these run along the segment."""
        kernel, terms = self.kernel, self.op.terms
        folder = replace(Folder.summing(element_of(terms), kernel), lanes=lanes)

        def term(k: Expr) -> Scalars:
            return folder.widen([kernel[terms, (self.start + k, *column)]])

        zero, kind = [kernel.constant(0, *folder.accumulators)], "vector" if lanes > 1 else "serial"
        return folder.narrow(folder.along(self.length, zero, term, kind))[0]
