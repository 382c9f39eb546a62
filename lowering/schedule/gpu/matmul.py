"""Chooses how a GPU runs a dot or a convolution: as loops, a reduction, cuBLAS or tiles."""

import math
from collections.abc import Sequence
from typing import Any

from xhlo.analysis.contraction import GPU_TILE, LONGEST_FUSED, suits_tiles
from xhlo.analysis.fusion import Fusion
from xhlo.analysis.split import Split
from xhlo.dialects import hlo
from xhlo.dialects.hlo.fusion import Schedule
from xhlo.dialects.hlo.schedules.gpu import BlockTiled, Cublas, Sweeps, TensorTiled
from xhlo.dialects.loop import SWIZZLED_BYTES
from xhlo.dialects.types.arrays import count_of, element_of
from xhlo.dialects.types.counts import ceil_div, power_of_two_above
from xhlo.lowering.nvptx.matmul.cublas import needs_kernels, suits_cublas
from xhlo.lowering.nvptx.matmul.panels import Padded
from xhlo.lowering.nvptx.matmul.product import FlatOperand, FlatProduct
from xhlo.lowering.nvptx.matmul.sweep_plan import SweepPlan
from xhlo.lowering.nvptx.matmul.sweeps import SPARE_REGISTERS
from xhlo.lowering.nvptx.matmul.tiled import SCALAR_STAGES
from xhlo.lowering.schedule.gpu.reductions import choose_reduce
from xhlo.machine.target import Target
from xhlo.runtime.cuda.abi import WARP_SIZE

SMALLEST_MATRIX = 128
"""Elements of a result. A tile of fewer would be mostly padding."""

MOST_REPEATED_WORK = 60
"""Instructions for an element. A producer that tiles would repeat for more is computed first."""

MOST_REGISTERS = 256
"""Of a thread."""

SWEPT_STAGES = 2


def choose_product(fusion: Fusion) -> Schedule | None:
    if not suits_tiles(fusion.anchor(hlo.ProductOp)):
        return None
    product = FlatProduct(fusion)
    area = product.left.extent * product.right.extent
    # So few products take no longer than a launch, however they are computed.
    is_brief = product.batch.size * area * product.length < 4 * fusion.target.gpu_launch
    if 1 in (product.left.extent, product.right.extent) or area < SMALLEST_MATRIX or is_brief:
        return choose_reduce(fusion) if product.length >= WARP_SIZE else None
    # cuBLAS is never asked for TF32.
    is_tf32 = product.suits_tensor_cores and not product.is_narrow
    may_call = suits_cublas(product) and not is_tf32
    if may_call and (product.length > LONGEST_FUSED or not needs_kernels(product)):
        return Cublas()
    return _choose_tensor_tiles(product) if product.suits_tensor_cores else _choose_tiles(product)


def _blocks(product: FlatProduct, sides: Sequence[int]) -> int:
    return product.batch.size * math.prod(_tiles(product, sides))


def _tiles(product: FlatProduct, sides: Sequence[int]) -> list[int]:
    return list(map(ceil_div, (product.left.extent, product.right.extent), sides))


def _sides(product: FlatProduct, least: int, most: int, smallest: int) -> list[int]:
    """The largest tile that fills the GPU. It is cut no further than to `smallest` for that."""
    extents = product.left.extent, product.right.extent
    sides = [min(max(power_of_two_above(extent), least), most) for extent in extents]
    while _blocks(product, sides) < product.fusion.target.gpu_processors and max(sides) > smallest:
        sides[sides.index(max(sides))] //= 2
    return sides


def _shortest_part(target: Target) -> int:
    """Of a split reduction. A shorter one would not pay for storing and adding its sums."""
    return max(target.gpu_launch // 128, 16)


def _common(product: FlatProduct, sides: Sequence[int], depth: int) -> Any:
    """The fields that both kinds of tiles have."""
    # Small tiles have few loads in flight, so that more of them should share a processor.
    target = product.fusion.target
    wanted = target.gpu_processors * (2 if math.prod(sides) > 64 * 64 else 4)
    parts = min(wanted // _blocks(product, sides), product.length // _shortest_part(target))
    uses = zip((product.left, product.right), _tiles(product, sides)[::-1], strict=True)
    costly = {operand.side: _is_costly(operand, count) for operand, count in uses}
    split = Split.of(product.length, parts if parts > 2 else 1, depth).parts
    return {"split": split, "precompute_lhs": costly[0], "precompute_rhs": costly[1]}


def _choose_tiles(product: FlatProduct) -> BlockTiled:
    target, length, total = product.fusion.target, product.length, product.total
    # A long reduction can be split instead, and keep tiles that reuse their loads.
    smallest = 64 if length >= 4 * _shortest_part(target) else 32
    sides = _sides(product, 16, GPU_TILE // (2 if total.size > 4 else 1), smallest)

    def fits(k: int) -> bool:
        areas = (Padded(total, side, k, is_along_k=False).area for side in sides)
        return SCALAR_STAGES * sum(areas) * total.size <= target.gpu_shared_bytes

    fitting = list(filter(fits, (32, 16, 8)))
    k = next((k for k in fitting if k < 2 * length), fitting[-1])
    return BlockTiled(tile=(sides[0], sides[1], k), **_common(product, sides, k))


def _choose_tensor_tiles(product: FlatProduct) -> TensorTiled:
    target, depth = product.fusion.target, SWIZZLED_BYTES // element_of(product.left.value).size
    rows, columns = sides = _sides(product, 64, GPU_TILE, 64)
    warps = (rows // 16, 1) if target.has_warp_groups else (2, 2)
    return TensorTiled(
        tile=(rows, columns), warps=warps, stages=3, **_common(product, sides, depth)
    )


def choose_sweeps(fusion: Fusion) -> Sweeps | None:
    plan = SweepPlan(fusion)
    if not (plan.is_whole and (tile := _swept_tile(plan, is_turned=False))):
        return None
    turned = _swept_tile(plan, is_turned=True) if plan.column_sums else tile
    return turned and Sweeps(tile=tile, turned_tile=turned, stages=SWEPT_STAGES)


def _swept_tile(plan: SweepPlan, is_turned: bool) -> tuple[int, int] | None:
    """The largest that fills the GPU, and fits in shared memory and if possible in registers."""
    fusion, target = plan.fusion, plan.fusion.target
    own, batch = plan.swept(not is_turned), fusion.op.rows // fusion.group
    is_full = own >= 128 and batch * own // 128 >= 2 * target.gpu_processors
    # A row that is one tile needs only one sweep.
    is_one_tile = 64 < plan.width <= 128 and not is_turned
    tiles = [
        (lines, columns)
        for columns in [128] * is_one_tile + [64, 32, 16]
        for lines in [128] * is_full + [64]
        if plan.shared_bytes((lines, columns), SWEPT_STAGES, is_turned) <= target.gpu_dynamic_bytes
    ]

    def spilled(tile: tuple[int, int]) -> int:
        return max(plan.registers(tile[1], is_turned) + SPARE_REGISTERS - MOST_REGISTERS, 0)

    return min(tiles, key=spilled, default=None)


def _is_costly(operand: FlatOperand, uses: int) -> bool:
    work = operand.footprint().trace.work
    repeated = work * uses / count_of(operand.value) - work / math.prod(operand.shape)
    return repeated > MOST_REPEATED_WORK and operand.product.fusion.computes(operand.value)
