"""Chooses how a GPU runs a dot or a convolution: as loops, a reduction, cuBLAS or tiles."""

import math

from xhlo.analysis.contraction import suits_tiles
from xhlo.analysis.fusion import Fusion
from xhlo.analysis.split import Split
from xhlo.dialects import hlo
from xhlo.dialects.hlo.fusion import Schedule
from xhlo.dialects.hlo.schedules.gpu import BlockTiled, Cublas
from xhlo.dialects.types.arrays import count_of
from xhlo.dialects.types.counts import ceil_div, power_of_two_above
from xhlo.lowering.nvptx.matmul.cublas import needs_kernels, suits_cublas
from xhlo.lowering.nvptx.matmul.panels import shared_bytes
from xhlo.lowering.nvptx.matmul.product import FlatOperand, FlatProduct
from xhlo.lowering.schedule.gpu.reductions import choose_reduce
from xhlo.runtime.cuda.abi import WARP_SIZE

SMALLEST_MATRIX = 128
"""Elements of a result. A tile of fewer would be mostly padding."""

LONGEST_FUSED = 128
"""Up to this k, what a fusion saves in memory traffic outweighs cuBLAS's faster products.

On an H200, a fused layer of f32 took 0.65 of the time with 64, and the same with 256.
"""

MOST_REPEATED_WORK = 60
"""Instructions for an element. A producer that tiles would repeat for more is computed first."""

LARGEST_SIDE = 128
"""Of a tile with sums of up to 4 bytes. They take half of a thread's registers."""


def choose_product(fusion: Fusion) -> Schedule | None:
    if not suits_tiles(fusion.anchor(hlo.ProductOp)):
        return None
    product = FlatProduct(fusion)
    area = product.left.extent * product.right.extent
    # So few products take no longer than a launch, however they are computed.
    is_brief = product.batch.size * area * product.length < 4 * fusion.target.gpu_launch
    if 1 in (product.left.extent, product.right.extent) or area < SMALLEST_MATRIX or is_brief:
        return choose_reduce(fusion) if product.length >= WARP_SIZE else None
    if suits_cublas(product) and (product.length > LONGEST_FUSED or not needs_kernels(product)):
        return Cublas()
    return _choose_tiles(product)


def _choose_tiles(product: FlatProduct) -> BlockTiled:
    target, length, mma = product.fusion.target, product.length, product.is_narrow
    # Of a split reduction. A shorter part would not pay for storing and adding its sums.
    shortest_part = max(target.gpu_launch // 128, 16)
    operands = product.left, product.right
    largest = LARGEST_SIDE // 2 if product.total.size > 4 else LARGEST_SIDE
    sides = [min(max(power_of_two_above(x.extent), 32 if mma else 16), largest) for x in operands]

    def tiles() -> list[int]:
        return [ceil_div(x.extent, side) for x, side in zip(operands, sides, strict=True)]

    def blocks() -> int:
        return product.batch.size * math.prod(tiles())

    # A long reduction can be split instead, and keep tiles that reuse their loads.
    smallest = 64 if length >= 4 * shortest_part else 32
    while blocks() < target.gpu_processors and max(sides) > smallest:
        sides[sides.index(max(sides))] //= 2
    element, depths = product.panel_element(mma), (64, 32, 16) if mma else (32, 16, 8)
    fitting = [k for k in depths if shared_bytes(sides, k, element) <= target.gpu_shared_bytes]
    k = next((k for k in fitting if k < 2 * length), fitting[-1])
    # Small tiles have few loads in flight, so that more of them should share a processor.
    wanted = target.gpu_processors * (2 if math.prod(sides) > 64 * 64 else 4)
    parts = min(wanted // blocks(), length // shortest_part)
    costly = {x.side: _is_costly(x, uses) for x, uses in zip(operands, tiles()[::-1], strict=True)}
    return BlockTiled(
        tile=(sides[0], sides[1], k),
        mma=mma,
        split=Split.of(length, parts if parts > 2 else 1, k).parts,
        precompute_lhs=costly[0],
        precompute_rhs=costly[1],
    )


def _is_costly(operand: FlatOperand, uses: int) -> bool:
    work = operand.footprint().trace.work
    repeated = work * uses / count_of(operand.value) - work / math.prod(operand.shape)
    return repeated > MOST_REPEATED_WORK and operand.product.fusion.computes(operand.value)
