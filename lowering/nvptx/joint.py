"""The reductions of one fusion, or its product, as a single fold with all their accumulators."""

import math
from collections.abc import Sequence
from typing import TypeAlias

from xdsl.ir import Operation

from xhlo.analysis.demand import squeezed
from xhlo.dialects import hlo
from xhlo.dialects.index import Expr, Index, delinearize, reshape_index
from xhlo.dialects.types.arrays import element_of, shape_of
from xhlo.lowering.elemental.arithmetic import convert
from xhlo.lowering.elemental.emitter import Emitter
from xhlo.lowering.elemental.folder import Folder, shares
from xhlo.lowering.elemental.folds import inits_at, product_term, product_type
from xhlo.lowering.scalar.builder import Scalars
from xhlo.lowering.scalar.values import Scalar

Anchor: TypeAlias = hlo.ReduceOp | hlo.ProductOp


class JointFold:
    """Results are indexed in their shape without dimensions of size 1, and sweeps are flat."""

    def __init__(self, emit: Emitter, anchors: Sequence[Operation]) -> None:
        self.emit = emit
        self.parts = {op: self._folder(op) for op in anchors if isinstance(op, Anchor)}
        first = next(iter(self.parts))
        self.shape, self.length = (
            squeezed(shape_of(first.results[0])),
            math.prod(first.reduction_shape),
        )
        self.folder = Folder.side_by_side(list(self.parts.values()))

    def _folder(self, op: Anchor) -> Folder:
        if isinstance(op, hlo.ProductOp):
            return Folder.summing(product_type(op), self.emit)
        return Folder.of(op.combiner, self.emit)

    def _index(self, op: Anchor, at: Index) -> Index:
        return reshape_index(at, self.shape, shape_of(op.results[0]))

    def element(self, at: Index, k: Expr) -> Scalars:
        """What the results at `at` take in at step `k`."""
        values: list[Scalar] = []
        for op, part in self.parts.items():
            index, step = self._index(op, at), delinearize(k, op.reduction_shape)
            if isinstance(op, hlo.ProductOp):
                values.append(product_term(op, index, step, self.emit))
            else:
                source = op.source(index, step).at
                values += part.widen([self.emit[operand, source] for operand in op.inputs])
        return values

    def finish(self, at: Index, totals: Scalars) -> None:
        """Brings in the init values, once, and makes the results known to their consumers."""
        for op, (part, own) in zip(self.parts, shares(self.parts.values(), totals), strict=True):
            index = self._index(op, at)
            is_product = isinstance(op, hlo.ProductOp)
            inits = [own[0].like(0)] if is_product else inits_at(op, index, self.emit)
            values = part.narrow(part.combine(part.widen(inits), own))
            for result, value in zip(op.results, values, strict=True):
                self.emit.cache(result, convert(value, element_of(result)), index)
