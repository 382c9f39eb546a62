"""Running sums of a radix sort's counts, which tell where the items of each digit go."""

from functools import partial

from xdsl.ir import SSAValue

from xhlo.dialects.index import Expr, delinearize
from xhlo.dialects.types.arrays import shape_of
from xhlo.dialects.types.counts import ceil_div, power_of_two_above
from xhlo.dialects.types.elements import S32
from xhlo.lowering.kernel.fusion import FusionLowering, Tensors
from xhlo.lowering.kernel.records import Records
from xhlo.lowering.nvptx.grid import GpuKernel
from xhlo.lowering.nvptx.serial import before, either
from xhlo.lowering.scalar.values import Scalars, where_each
from xhlo.runtime.cuda.abi import SECTOR_BYTES, WARP_SIZE

SECTOR = SECTOR_BYTES // S32.size
"""The counts that memory moves at once."""

IN_FLIGHT = 16


def find_offsets(fusion: FusionLowering, counts: SSAValue) -> Tensors:
    """Gives how often each digit occurs in a row before each tile, and in the whole row.

    `counts` goes by row, tile and digit. A thread takes one digit over a span of the tiles: it sums
    the span, learns the sum of the spans before, and goes through its own again.
    """
    kernel, (rows, tiles, digits) = GpuKernel(fusion, "offsets"), shape_of(counts)
    spans = min(power_of_two_above(ceil_div(tiles, 8)), 1024 // SECTOR)
    span, width = ceil_div(tiles, spans), max(SECTOR, WARP_SIZE // spans)
    unrolled = min(span, IN_FLIGHT)
    with kernel.grid(rows * digits // width, spans * width) as (block, thread):
        row, digit = delinearize(block * width + thread % width, (rows, digits))

        def add(stores: bool, first: Expr, k: Expr, total: Scalars) -> Scalars:
            tile = thread // width * span + first + k
            at = row, kernel.clamped(tile, tiles), digit
            is_mine = before(first + k, span) + before(tile, tiles)
            if stores:
                with kernel.when(is_mine):
                    kernel.store_new(total, shape_of(counts), at)
            return either(is_mine, [total[0] + kernel[counts, at]], total)

        def add_all(start: Scalars, stores: bool) -> Scalars:
            def add_some(group: Expr, total: Scalars) -> Scalars:
                step = partial(add, stores, group * unrolled)
                return kernel.fold(unrolled, total, step, "unrolled")

            return kernel.fold(ceil_div(span, unrolled), start, add_some)

        own = add_all([kernel.constant(0, S32)], stores=False)
        total = add_all(sums_before(kernel, thread, own, width), stores=True)
        with kernel.when(before(spans - 1 - thread // width, 1)):
            kernel.store_new(total, (rows, digits), (row, digit))
    return kernel.launch()


def sums_before(kernel: GpuKernel, thread: Expr, values: Scalars, apart: int) -> Scalars:
    """Sums each value over the earlier threads of the block that are a multiple of `apart` away."""
    warps, warp, lane = thread.high // WARP_SIZE + 1, thread // WARP_SIZE, thread % WARP_SIZE
    sums, distance = values, apart
    while distance < WARP_SIZE:
        more = [x + kernel.shuffle(x, "up", Expr(distance)) for x in sums]
        sums, distance = either(before(lane, distance), sums, more), 2 * distance
    totals = Records.scratch(kernel, warps * apart, [S32] * len(values), "shared")
    with kernel.when(before(WARP_SIZE - 1 - lane, apart)):
        totals[warp * apart + lane % apart] = sums
    kernel.barrier()

    def add(k: Expr, so_far: Scalars) -> Scalars:
        more = [x + y for x, y in zip(so_far, totals[k * apart + lane % apart], strict=True)]
        return where_each(kernel.integer(k) < kernel.integer(warp), more, so_far)

    return kernel.fold(warps, [x - y for x, y in zip(sums, values, strict=True)], add, "unrolled")
