"""A GPU's skeleton for reductions.

Where the sweep is contiguous, a team of threads takes each result. Where the results are, a block
takes a tile of columns. If either leaves the GPU idle, the sweep is split, and a second kernel
folds the partial results in a fixed order.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from xhlo.analysis.demand import squeezed
from xhlo.analysis.footprint import Footprint, elements_at
from xhlo.dialects.index import ZERO, Expr, delinearize
from xhlo.dialects.types.arrays import count_of, shape_of
from xhlo.dialects.types.counts import ceil_div, power_of_two_above, power_of_two_below
from xhlo.lowering.elemental.folder import Folder
from xhlo.lowering.kernel.kernel import FusionLowering
from xhlo.lowering.kernel.nests import store_elements
from xhlo.lowering.nvptx.access import bundle_size, column_run, lanes_for
from xhlo.lowering.nvptx.grid import BLOCK, FULL_DEVICE, SHARED_BYTES, GpuKernel
from xhlo.lowering.nvptx.joint import JointFold
from xhlo.lowering.nvptx.serial import before, either, fold_steps
from xhlo.lowering.nvptx.teams import SHARE, Row, team_size, teams
from xhlo.lowering.scalar.builder import Scalars
from xhlo.runtime.cuda.abi import WARP_SIZE

BLOCKS = 2 * FULL_DEVICE // BLOCK
"""What a sweep is split for."""

SHORTEST_SPLIT = 1 << 15
"""A block folds this many elements in about the time that one more launch takes."""

SMALL = 1 << 20
"""Elements. A kernel with no more is bound by latency, and not by bandwidth."""


def reduce_skeleton(fusion: FusionLowering) -> Sequence[SSAValue] | None:
    return reduce(fusion, fusion.anchors, fusion.outputs) if count_of(fusion.outputs[0]) else None


def reduce(
    fusion: FusionLowering, anchors: Sequence[Operation], values: Sequence[SSAValue]
) -> Sequence[SSAValue]:
    """Computes `values`, which follow element by element from the reductions `anchors`."""
    shape = squeezed(shape_of(values[0]))
    footprint = Footprint(shape, elements_at(values, shape), fusion.ops)
    lanes, run = lanes_for(load.value for load in footprint.loads), column_run(footprint)
    return Reduction(fusion, anchors, values).lower(lanes, run, bundle_size(footprint))


def combine(
    fusion: FusionLowering,
    anchors: Sequence[Operation],
    values: Sequence[SSAValue],
    parts: Sequence[SSAValue],
) -> Sequence[SSAValue]:
    """Finishes `values` from partial results: a tensor for each accumulator, with a row a part."""
    count = count_of(values[0])
    lanes = lanes_for(parts) if count_of(parts[0]) > SMALL else 1
    return Reduction(fusion, anchors, values, parts).lower(
        lanes, count if count >= WARP_SIZE else 1
    )


class Reduction:
    """One kernel. It folds the inputs of `anchors`, or else their `earlier` partial results."""

    def __init__(
        self,
        fusion: FusionLowering,
        anchors: Sequence[Operation],
        values: Sequence[SSAValue],
        earlier: Sequence[SSAValue] = (),
    ) -> None:
        self.fusion, self.anchors, self.values, self.earlier = fusion, anchors, values, earlier
        self.kernel = GpuKernel(fusion, "combine" if earlier else "reduce")
        self.joint = JointFold(self.kernel, anchors)
        self.count = math.prod(self.joint.shape)
        self.length = shape_of(earlier[0])[0] if earlier else self.joint.length
        self.is_split = False

    def lower(self, lanes: int, run: int, bundle: int = 1) -> Sequence[SSAValue]:
        """`run` results in a row are neighbours in the input, or a `bundle` of them share it."""
        if run > 1:
            self.by_columns(math.gcd(lanes, run), run)
        else:
            self.by_rows(math.gcd(lanes, self.length), bundle)
        tensors = self.kernel.launch()
        return (
            combine(self.fusion, self.anchors, self.values, tensors) if self.is_split else tensors
        )

    def element(self, result: Expr, k: Expr) -> Scalars:
        if self.earlier:
            return [self.kernel[each, (k, result)] for each in self.earlier]
        return self.joint.element(delinearize(result, self.joint.shape), k)

    def split(self, blocks: int, width: int, unit: int) -> tuple[int, int]:
        """Into how many parts to cut the sweep, and their length, a multiple of `unit`.

        Unsplit, there would be that many `blocks`, each with `width` results.
        """
        if 2 * blocks > BLOCKS or self.length * width <= SHORTEST_SPLIT:
            return 1, self.length
        extent = ceil_div(self.length, BLOCKS // blocks * unit) * unit
        return ceil_div(self.length, extent), min(extent, self.length)

    def store(self, totals: Scalars, result: Expr, part: Expr, parts: int) -> None:
        kernel, shape, values = self.kernel, self.joint.shape, self.values
        self.is_split = parts > 1
        if self.is_split:
            for total in totals:
                output = kernel.output([parts, self.count], total.element)
                kernel.store(total, output, (part, result))
        else:
            at, outputs = delinearize(result, shape), list(map(kernel.output_like, values))
            self.joint.finish(at, totals)
            store_elements(kernel, elements_at(values, shape), outputs, at)

    def by_rows(self, lanes: int, bundle: int) -> None:
        """A team takes a `bundle` of results in one sweep."""
        kernel, folder, rows = self.kernel, self.joint.folder, self.count // bundle
        parts, extent = self.split(rows, 1, BLOCK * 2 * SHARE)
        size = BLOCK if parts > 1 else team_size(rows, extent, lanes, BLOCK)
        with teams(kernel, rows * parts, size) as team:
            number, part = delinearize(team.row, (rows, parts))

            def elements(k: Expr) -> Scalars:
                return [x for i in range(bundle) for x in self.element(number * bundle + i, k)]

            row = Row(elements, self.length, lanes, part * extent, extent)
            totals = team.fold(Folder.side_by_side([folder] * bundle), row)
            count = len(folder.accumulators)
            with kernel.when(team.exists + team.leads), kernel.loop(bundle, "unrolled") as i:
                own = totals[:count]
                for k in range(1, bundle):
                    own = either(before(i, k), own, totals[k * count : (k + 1) * count])
                self.store(own, number * bundle + i, part, parts)

    def by_columns(self, lanes: int, run: int) -> None:
        """A block is `height` rows of `width` threads."""
        kernel, folder, length = self.kernel, self.joint.folder, self.length
        room = power_of_two_below(SHARED_BYTES // sum(each.size for each in folder.accumulators))
        threads = min(BLOCK, room)
        lanes = min(lanes, room // threads)
        vectors = self.count // lanes
        # With few results, narrow tiles give more blocks and shorter loops.
        is_small = self.count * length <= SMALL
        width = min(8 if is_small else WARP_SIZE, power_of_two_above(run // lanes))
        height = min(ceil_div(threads, width), power_of_two_above(ceil_div(length, 8)))
        width = min(threads // height, power_of_two_above(vectors))
        tiles = ceil_div(vectors, width)
        parts, extent = self.split(tiles, width * lanes, height * 8)
        steps = ceil_div(extent, height)
        # Where the order matters, each thread takes a span of the sweep; else they take turns.
        apart, stride = (1, height) if folder.identities else (steps, 1)
        tile = [kernel.alloc(height * width * lanes, e, "shared") for e in folder.accumulators]

        with kernel.grid(parts * tiles, height * width) as (block, thread):
            part, number = delinearize(block, (parts, tiles))
            y, x = delinearize(thread, (height, width))
            first = kernel.clamped(number * width + x, vectors) * lanes

            def position(y: Expr, k: Expr = ZERO) -> Expr:
                return part * extent + y * apart + k * stride

            with kernel.lanes(lanes) as lane:
                totals = fold_steps(
                    folder,
                    steps,
                    8 if lanes == 1 else 4,
                    lambda k: self.element(first + lane, kernel.clamped(position(y, k), length)),
                    lambda k: before(position(y, k), length),
                )
                for total, buffer in zip(totals, tile, strict=True):
                    kernel.store(total, buffer, thread * lanes + lane)
            kernel.barrier()
            is_first = before(y, 1) + before(number * width + x, vectors)
            with kernel.when(is_first), kernel.lanes(lanes) as lane:
                totals = fold_steps(
                    folder,
                    height,
                    8,
                    lambda k: [kernel.load(b, (k * width + x) * lanes + lane) for b in tile],
                    lambda k: before(position(k), length),
                )
                self.store(totals, first + lane, part, parts)
