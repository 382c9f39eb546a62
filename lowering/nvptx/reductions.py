"""A GPU's skeleton for reductions.

Where each reduction is contiguous, a team of threads takes it. Where the results are, a block takes
a tile of columns. If a reduction is split, a second kernel folds the parts in a fixed order.
"""

import math

from xhlo.analysis.fusion import Fusion
from xhlo.analysis.split import Split
from xhlo.dialects.hlo.schedules.gpu import ColumnReduce, RowReduce
from xhlo.dialects.index import ZERO, Expr, delinearize, variable
from xhlo.dialects.types.arrays import shape_of
from xhlo.dialects.types.counts import ceil_div
from xhlo.lowering.elemental.folder import Folder
from xhlo.lowering.kernel.fusion import FusionLowering, Tensors
from xhlo.lowering.kernel.joint import JointFold
from xhlo.lowering.kernel.records import Records
from xhlo.lowering.nvptx.grid import GpuKernel
from xhlo.lowering.nvptx.serial import before, either, fold_steps
from xhlo.lowering.nvptx.teams import SHARE, SMALLEST_BLOCK, Layout, teams
from xhlo.lowering.scalar.values import Scalars
from xhlo.lowering.schedule.gpu.access import wide_lanes
from xhlo.lowering.schedule.gpu.reductions import choose_combine
from xhlo.runtime.cuda.abi import WARP_SIZE


def reduce_skeleton(fusion: FusionLowering, schedule: RowReduce | ColumnReduce) -> Tensors:
    return Reduction(fusion, fusion).lower(schedule)


def combine(whole: FusionLowering, fusion: Fusion, partials: Tensors) -> Tensors:
    """The results of a fusion or a stage, from a tensor for each accumulator with a row a part."""
    schedule = choose_combine(fusion, shape_of(partials[0])[0], wide_lanes(partials))
    return Reduction(whole, fusion, partials).lower(schedule)


class Reduction:
    """One kernel. It folds the inputs of the anchors, or else their `earlier` partial results."""

    def __init__(self, whole: FusionLowering, fusion: Fusion, earlier: Tensors = ()) -> None:
        self.whole, self.fusion, self.earlier = whole, fusion, earlier
        self.kernel = GpuKernel(whole, "combine" if earlier else "reduce")
        self.joint = JointFold(self.kernel, fusion)
        self.count = math.prod(self.joint.shape)
        self.length = shape_of(earlier[0])[0] if earlier else self.joint.length

    def lower(self, schedule: RowReduce | ColumnReduce) -> Tensors:
        is_by_rows = isinstance(schedule, RowReduce)
        parts = self.by_rows(schedule) if is_by_rows else self.by_columns(schedule)
        tensors = self.kernel.launch()
        return combine(self.whole, self.fusion, tensors) if parts > 1 else tensors

    def element(self, result: Expr, k: Expr) -> Scalars:
        if self.earlier:
            return [self.kernel[each, (k, result)] for each in self.earlier]
        return self.joint.element(delinearize(result, self.joint.shape), k)

    def store(self, totals: Scalars, result: Expr, part: Expr, parts: int) -> None:
        if parts == 1:
            return self.joint.store(delinearize(result, self.joint.shape), totals)
        self.kernel.store_new(totals, (parts, self.count), (part, result))

    def by_rows(self, schedule: RowReduce) -> int:
        """Gives the number of parts."""
        kernel, folder = self.kernel, self.joint.folder
        # The threads of a warp shuffle together, so they must be in the same part.
        size = max(schedule.team, WARP_SIZE) if schedule.split > 1 else schedule.team
        bundle = math.gcd(schedule.bundle, self.count)
        rows = self.count // bundle
        body = Layout.among(variable(None, 0, rows - 1), self.length, schedule.lanes).body
        parts, extent = Split.of(body, schedule.split, size * 2 * SHARE)
        with teams(kernel, rows * parts, size, max(SMALLEST_BLOCK // size, 1)) as team:
            number, part = delinearize(team.row, (rows, parts))

            def elements(k: Expr) -> Scalars:
                return [x for i in range(bundle) for x in self.element(number * bundle + i, k)]

            layout = Layout.among(number, self.length, schedule.lanes)
            folders = Folder.side_by_side([folder] * bundle)
            totals = team.fold(folders, elements, layout, part * extent, extent)
            count = len(folder.accumulators)
            with kernel.when(team.exists + team.leads), kernel.loop(bundle, "unrolled") as i:
                own = totals[:count]
                for k in range(1, bundle):
                    own = either(before(i, k), own, totals[k * count : (k + 1) * count])
                self.store(own, number * bundle + i, part, parts)
        return parts

    def by_columns(self, schedule: ColumnReduce) -> int:
        kernel, folder, length = self.kernel, self.joint.folder, self.length
        (height, width), lanes = schedule.block, math.gcd(schedule.lanes, self.count)
        vectors, (parts, extent) = self.count // lanes, Split.of(length, schedule.split, height * 8)
        tiles = ceil_div(vectors, width)
        steps = ceil_div(extent, height)
        # Where the order matters, each thread takes a span of the steps; else they take turns.
        apart, stride = (1, height) if folder.identities else (steps, 1)
        tile = Records.scratch(kernel, height * width * lanes, folder.accumulators, "shared")

        with kernel.grid(parts * tiles, height * width) as (block, thread):
            part, number = delinearize(block, (parts, tiles))
            y, x = delinearize(thread, (height, width))
            first = kernel.clamped(number * width + x, vectors) * lanes

            def position(y: Expr, k: Expr = ZERO) -> Expr:
                return part * extent + y * apart + k * stride

            with kernel.lanes(lanes) as lane:
                tile[thread * lanes + lane] = fold_steps(
                    folder,
                    steps,
                    8 if lanes == 1 else 4,
                    lambda k: self.element(first + lane, kernel.clamped(position(y, k), length)),
                    lambda k: before(position(y, k), length),
                )
            kernel.barrier()
            is_first = before(y, 1) + before(number * width + x, vectors)
            with kernel.when(is_first), kernel.lanes(lanes) as lane:
                totals = fold_steps(
                    folder,
                    height,
                    8,
                    lambda k: tile[(k * width + x) * lanes + lane],
                    lambda k: before(position(k), length),
                )
                self.store(totals, first + lane, part, parts)
        return parts
