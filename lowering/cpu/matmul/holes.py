"""What a convolution's weights add where they meet the holes of a dilated input.

The tiles step over the holes. But a hole is a zero, and zero times an infinite or NaN weight is
NaN. So a small table holds the sum of the skipped products, for each output feature and phase.
"""

from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.index import Index
from xhlo.dialects.types.elements import PRED, Kind
from xhlo.lowering.cpu.matmul.product import Product
from xhlo.lowering.kernel.fusion import FusionLowering
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.scalar.values import Scalar


class Holes(NamedTuple):
    op: hlo.ConvolutionOp
    spacings: dict[int, int]
    table: SSAValue

    @staticmethod
    def of(fusion: FusionLowering, product: Product) -> "Holes | None":
        """Launches the kernels that fill the table, if the product needs one."""
        op, spacings = product.op, product.spacings
        if not (isinstance(op, hlo.ConvolutionOp) and spacings):
            return None
        if product.total.kind not in Kind.INEXACT:
            return None
        builder = Builder.before(op)
        weights = Tensor(builder, op.rhs).convert(product.total)
        summed = [d for k, d in enumerate(op.rhs_dims[2:]) if k not in spacings] + [op.rhs_dims[1]]
        by_tap = (weights * 0).sum(summed)

        # The table is summed from an array of [output feature, *phases, *taps].
        kept = [op.rhs_dims[0], *(op.rhs_dims[2 + k] for k in spacings)]
        taps = [weights.shape[d] for d in kept[1:]]
        shape = weights.shape[kept[0]], *spacings.values(), *taps
        places = [0, *range(len(kept), len(shape))]
        is_met = builder.constant(True, PRED, shape)
        for n, (k, spacing) in enumerate(spacings.items()):
            phase, tap = np.ogrid[:spacing, : taps[n]]
            step = taps[n] - 1 - tap if k in op.reversed else tap
            meets = builder.constant((phase + step - op.low[k]) % spacing == 0, PRED)
            is_met &= meets.broadcast(shape, [1 + n, places[1 + n]])
        terms = by_tap.transpose([sorted(kept).index(d) for d in kept]).broadcast(shape, places)
        table = terms.where(~is_met, 0).sum(places[1:])

        fusion.precompute(by_tap.value)
        return Holes(op, spacings, *fusion.compute([table.value]))

    def at(self, kernel: Kernel, at: Index) -> Scalar:
        """What to add to an element of the result."""
        feature, *space = (at[d] for d in self.op.result_dims[1:])
        phases = (space[k] % spacing for k, spacing in self.spacings.items())
        return kernel[self.table, (feature, *phases)]
