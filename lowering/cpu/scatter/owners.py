"""A scatter in which each task owns a slab of the result, and applies the windows that fall in it.

A stable sort of the index vectors by slab comes first, so colliding updates stay in order.
"""

import math

from xhlo.dialects.hlo.schedules.cpu import Scatter
from xhlo.dialects.index import Expr, delinearize
from xhlo.dialects.types.counts import ceil_div
from xhlo.dialects.types.elements import U16
from xhlo.lowering.cpu.counting import CountingSort
from xhlo.lowering.cpu.scatter.updates import Updates, Writer
from xhlo.lowering.cpu.spread import least, piece_of, spread
from xhlo.lowering.kernel.fusion import FusionLowering, Tensors
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.kernel.records import Records
from xhlo.lowering.scalar.values import Scalar


def _chunk_size(fusion: FusionLowering) -> int:
    """The index vectors that one task sorts. Their numbers, two bytes each, fill the L1 cache."""
    return min(max(fusion.target.l1_bytes // 2, 1), 1 << 14)


def scatter_by_owner(fusion: FusionLowering, updates: Updates, schedule: Scatter) -> Tensors:
    op, shape, d, size = updates.op, updates.target, min(updates.picked), _chunk_size(fusion)
    height = ceil_div(shape[d], schedule.split)
    numbers, starts = _sort_by_slab(fusion, updates, d, height, schedule.threads)

    kernel, firsts = Kernel(fusion), [fusion.in_memory(fill) for fill in op.inputs]
    results = Records(kernel, list(map(kernel.output_like, op.results, firsts)))
    plane, share = math.prod(shape[d:]), height * math.prod(shape[d + 1 :])
    with spread(kernel, [ceil_div(shape[d], height)], schedule.threads) as (slab,):
        # A slab that is filled just before its updates is still in cache for them.
        for fill, first, result in zip(op.inputs, firsts, results.arrays, strict=True):
            if first is None:
                planes, length = math.prod(shape[:d]), piece_of(plane, share, slab)
                with kernel.loop(planes) as k, kernel.loop(length, "vector") as i:
                    at = delinearize(k * plane + slab * share + i, shape)
                    kernel.store(kernel[fill, at], result, at)
        with kernel.loop(ceil_div(updates.vectors, size)) as chunk:
            start, stop = (kernel.lookup(starts, (chunk, slab + k), 0, size) for k in (0, 1))
            with kernel.loop(stop, start=start) as i:
                number = kernel.load(kernel.reach(numbers), chunk * size + i)
                within = kernel.bound(number, 0, min(size, updates.vectors) - 1)
                Writer(updates, results).apply_window(chunk * size + within)
    return kernel.launch()


def _sort_by_slab(
    fusion: FusionLowering, updates: Updates, d: int, height: int, threads: bool
) -> Tensors:
    """Sorts each chunk's index vectors by slab. Gives their numbers, and each slab's start."""
    kernel, size = Kernel(fusion, "owners"), _chunk_size(fusion)
    chunks = ceil_div(updates.vectors, size)
    edges = ceil_div(updates.target[d], height) + 1
    numbers = Records.outputs(kernel, [updates.vectors], [U16])
    counting = CountingSort(kernel, size, edges, size)
    with spread(kernel, [chunks], threads) as (chunk,):

        def slab_of(i: Expr) -> Scalar:
            """A stray goes to the nearest slab, whose task skips it."""
            return kernel.integer(updates.row(kernel, chunk * size + i) // height)

        count = least(kernel, *piece_of(updates.vectors, size, chunk))
        counting.label(count, slab_of)
        counting.count(count)
        counting.start_in_order()
        with kernel.loop(edges) as slab:
            kernel.store_new(counting.cursors[slab], (chunks, edges), (chunk, slab))
        counting.move(count, lambda i: [kernel.integer(i).cast(U16)], numbers, chunk * size)
    return kernel.launch()
