"""The CPU's skeleton for a `nest`.

for tile, in parallel:
    for each loop of the order, the last in vector lanes:
        for each unrolled point: compute and store an element of each result
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise, product
from typing import Any

from xdsl.ir import SSAValue

from xhlo.analysis.footprint import Footprint
from xhlo.analysis.fusion import Fusion
from xhlo.analysis.split import Split
from xhlo.dialects import hlo
from xhlo.dialects.hlo.schedules.cpu import Nest
from xhlo.dialects.index import ZERO, Expr, Index, Var, reshape_index
from xhlo.dialects.types.arrays import shape_of
from xhlo.dialects.types.counts import ceil_div, power_of_two_above
from xhlo.lowering.cpu.spread import Span, spread
from xhlo.lowering.cpu.transposing import transpose_tiles
from xhlo.lowering.elemental.folder import Folder, Guarded, shares
from xhlo.lowering.elemental.folds import fold
from xhlo.lowering.kernel.fusion import FusionLowering
from xhlo.lowering.kernel.joint import JointFold
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.kernel.nests import launch_nest, nest_body

VECTOR_RUN = 32
"""A vector loop is cut among tasks at multiples of this, so only the last piece is ragged."""

MOST_COPIED_OPS = 600
"""Cutting a loop into pieces copies its body. This bounds the ops of all copies."""


def nest_skeleton(fusion: FusionLowering, schedule: Nest) -> Sequence[SSAValue]:
    kernel, nest = Kernel(fusion), LoopNest(fusion, schedule)
    nest.emit(kernel, nest_body(kernel, nest.footprint))
    return launch_nest(kernel)


class LoopNest:
    def __init__(self, fusion: Fusion, schedule: Nest) -> None:
        self.fusion, self.schedule, self.loops = fusion, schedule, schedule.loops
        self.footprint: Footprint = fusion.footprint(schedule.loops)
        self.vector = schedule.order[-1] if schedule.vector else None

    def _fold(self, kernel: Kernel, points: Sequence[Index]) -> None:
        """Gives the kernel the fusion's reductions at the points, with lanes along them."""
        reductions = [op for op in self.fusion.anchors if isinstance(op, hlo.ReduceOp)]
        if reductions and len(points) > 1 and (joint := JointFold(kernel, self.fusion)).length:
            folders = [joint.folder] * len(points)
            folder = replace(Folder.side_by_side(folders), lanes=self.schedule.lanes)

            def source(step: Index) -> Guarded:
                return (), lambda: [x for at in points for x in joint.element_at(at, step)]

            # One loop for all reads each line of an interleaved input once.
            if folder.identities:
                totals = folder.over(reductions[0].reduction_shape, folder.identities, source)
                for at, (_, own) in zip(points, shares(folders, totals), strict=True):
                    joint.finish(at, own)
                return
        for at, op in product(points, reductions):
            index = reshape_index(at, self.fusion.shape, shape_of(op.results[0]))
            totals = fold(op, index, kernel, self.schedule.lanes)
            for result, value in zip(op.results, totals, strict=True):
                kernel.cache(result, value, index)

    def emit(
        self,
        kernel: Kernel,
        body: Callable[[Index], None],
        first: Span | None = None,
        folds: bool = True,
    ) -> None:
        """Calls `body` at each point, or at those in a span of the `first` loop.

        If it `folds` and has no vector loop, the fusion's reductions come first.
        """

        def at_points(points: Sequence[Index]) -> None:
            if folds and not self.schedule.vector:
                self._fold(kernel, points)
            for at in points:
                body(at)

        order, tiles = self.schedule.order, self.schedule.tiles or self.loops
        counts = [ceil_div(self.loops[d], tiles[d]) for d in order]
        with spread(kernel, counts, self.schedule.threads) as numbers:
            pieces = {d: self._pieces(d) for d in order}
            for d, count, number in zip(order, counts, numbers, strict=True):
                if count > 1 and len(pieces[d]) == 1:
                    pieces[d] = [pieces[d][0].tile(number, tiles[d])]
                elif count > 1:
                    sizes = (Split.of(piece.longest, count, VECTOR_RUN).size for piece in pieces[d])
                    pieces[d] = [p.tile(number, n) for p, n in zip(pieces[d], sizes, strict=True)]
            self._emit_tile(kernel, at_points, pieces if first is None else pieces | {0: [first]})

    def _pieces(self, d: int) -> list[Span]:
        """Cuts the vector loop where guards change, so that they vanish from each piece."""
        size, cuts = self.loops[d], set[int]()
        for expr, low, high in self.footprint.guards if d == self.vector else ():
            stride = expr.stride(self.footprint.counters[d]) or 0
            rest = expr - self.footprint.at[d] * stride
            if stride > 0 and all(map(_is_window_step, rest.variables())):
                cuts |= {-((rest.low - low) // stride), (high - rest.high) // stride + 1}
        edges = [0, *sorted(cut for cut in cuts if 0 < cut < size), size]
        if len(edges) - 1 > max(4, MOST_COPIED_OPS // max(len(self.footprint.ops), 8)):
            edges = [0, size]
        return [Span(a, (b,)) for a, b in pairwise(edges)]

    def _emit_tile(
        self, kernel: Kernel, body: Callable[[Sequence[Index]], None], pieces: dict[int, list[Span]]
    ) -> None:
        schedule, vector, at = self.schedule, self.vector, [ZERO] * len(self.loops)
        across, unrolled = schedule.transposed, schedule.unrolled

        def points() -> None:
            found: list[Index] = []
            for point in product(*(range(self.loops[d]) for d in unrolled)):
                for d, i in zip(unrolled, point, strict=True):
                    at[d] = Expr(i)
                found.append(self.footprint.point(at))
            body(found)

        with ExitStack() as loops:
            for d in schedule.order:
                if d not in (vector, across):
                    at[d] = loops.enter_context(pieces[d][0].loop(kernel))
            if vector is None:
                return points()
            read_back = None
            if across is not None:
                spans = pieces[across][0], pieces[vector][0]
                read_back = transpose_tiles(kernel, self.footprint, schedule, at, *spans)
                at[across] = loops.enter_context(spans[0].loop(kernel))
            for piece in pieces[vector]:
                lanes = min(schedule.lanes, power_of_two_above(piece.longest))
                with piece.loop(kernel, "vector", lanes) as at[vector]:
                    if read_back:
                        read_back()
                    points()


def _is_window_step(var: Var) -> bool:
    symbol: Any = var.key
    return isinstance(symbol.name[0], hlo.ReduceWindowOp)
