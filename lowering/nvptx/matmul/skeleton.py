"""A GPU's skeleton for dots and convolutions: plain loops, a reduction, cuBLAS or tiles."""

import math
from collections.abc import Sequence

from xdsl.ir import SSAValue

from xhlo.dialects.types.arrays import count_of, element_of
from xhlo.dialects.types.elements import PRED
from xhlo.lowering.kernel.kernel import FusionLowering
from xhlo.lowering.nvptx.loops import compute
from xhlo.lowering.nvptx.matmul.cublas import call_cublas, needs_kernels, suits_cublas
from xhlo.lowering.nvptx.matmul.matrices import Factor, Matrices
from xhlo.lowering.nvptx.matmul.tiled import TiledProduct
from xhlo.lowering.nvptx.reductions import reduce
from xhlo.runtime.cuda.abi import WARP_SIZE

SMALLEST_MATRIX = 128
"""Elements of a result. A tile of fewer would be mostly padding."""

FEWEST_PRODUCTS = 1 << 17
"""In all. Fewer take no longer than a launch, however they are computed."""

DEEPEST_FUSED = 128
"""Up to this depth, what a fusion saves in memory traffic outweighs cuBLAS's faster products.

On an H200, a fused layer of f32 took 0.65 of the time at a depth of 64, and the same at 256.
"""

MOST_REPEATED_WORK = 60
"""Instructions for an element. A producer that tiles would repeat for more is stored first."""


def dot_skeleton(fusion: FusionLowering) -> Sequence[SSAValue] | None:
    (op,) = fusion.anchors
    if element_of(op.results[0]) is PRED or not all(map(count_of, (*op.operands, *op.results))):
        return None
    matrices = Matrices(fusion)
    extents = matrices.left.extent, matrices.right.extent
    products = matrices.batch * math.prod(extents) * matrices.depth
    if 1 in extents or math.prod(extents) < SMALLEST_MATRIX or products < FEWEST_PRODUCTS:
        return (
            reduce(fusion, fusion.anchors, fusion.outputs) if matrices.depth >= WARP_SIZE else None
        )
    if suits_cublas(matrices) and (matrices.depth > DEEPEST_FUSED or not needs_kernels(matrices)):
        return call_cublas(matrices)
    product = TiledProduct(matrices)
    for factor, uses in zip(product.factors, reversed(product.tiles), strict=True):
        _store_if_costly(factor, uses)
    return product.lower()


def _store_if_costly(factor: Factor, uses: int) -> None:
    fusion, operand = factor.matrices.fusion, factor.operand
    work = factor.footprint().trace.work
    repeated = work * uses / count_of(operand) - work / math.prod(factor.shape)
    if repeated > MOST_REPEATED_WORK and fusion.is_inside(operand):
        (fusion.computed[operand],) = compute(fusion, [operand])
