"""The reductions of one fusion, or its product, as a single fold with all their accumulators."""

import math
from typing import TypeAlias

from xhlo.analysis.contraction import product_type
from xhlo.analysis.footprint import elements_at
from xhlo.analysis.fusion import Fusion
from xhlo.dialects import hlo
from xhlo.dialects.index import Expr, Index, delinearize, reshape_index
from xhlo.dialects.types.arrays import element_of, shape_of
from xhlo.lowering.elemental.arithmetic import convert
from xhlo.lowering.elemental.folder import Folder, shares
from xhlo.lowering.elemental.folds import inits_at, product_term
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.kernel.nests import store_elements
from xhlo.lowering.scalar.values import Scalar, Scalars

Anchor: TypeAlias = hlo.ReduceOp | hlo.ProductOp


class JointFold:
    """Results are indexed in the fusion's shape, and the steps of the reduction are numbered."""

    def __init__(self, emit: Kernel, fusion: Fusion) -> None:
        self.emit, self.fusion, self.shape = emit, fusion, fusion.shape
        self.parts = {op: self._folder(op) for op in fusion.anchors if isinstance(op, Anchor)}
        self.length = math.prod(next(iter(self.parts)).reduction_shape)
        self.folder = Folder.side_by_side(list(self.parts.values()))

    def _folder(self, op: Anchor) -> Folder:
        if isinstance(op, hlo.ProductOp):
            return Folder.summing(product_type(op), self.emit)
        return Folder.of(op.combiner, self.emit)

    def _index(self, op: Anchor, at: Index) -> Index:
        return reshape_index(at, self.shape, shape_of(op.results[0]))

    def element(self, at: Index, k: Expr) -> Scalars:
        """What the results at `at` take in at step `k`."""
        return self.element_at(at, delinearize(k, next(iter(self.parts)).reduction_shape))

    def element_at(self, at: Index, step: Index) -> Scalars:
        values: list[Scalar] = []
        for op, part in self.parts.items():
            index = self._index(op, at)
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

    def store(self, at: Index, totals: Scalars) -> None:
        """Gives the kernel an output for each result of the fusion, and stores those at `at`."""
        values = self.fusion.outputs
        self.finish(at, totals)
        outputs = list(map(self.emit.output_like, values))
        store_elements(self.emit, elements_at(values, self.shape), outputs, at)
