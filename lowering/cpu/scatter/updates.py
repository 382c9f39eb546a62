"""The loops over a scatter's updates."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from xhlo.analysis.split import Split
from xhlo.dialects import hlo
from xhlo.dialects.index import ZERO, Expr, Index, delinearize, linearize
from xhlo.dialects.types.arrays import Dims, element_of, shape_of
from xhlo.lowering.cpu.spread import groups, least, piece_of
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.kernel.records import Records
from xhlo.lowering.scalar.builder import Stop
from xhlo.lowering.scalar.values import Scalar, Scalars, where

STAGED = 256
"""Single elements whose places and values are computed in vectors, before they are applied."""

SHORTEST_VECTOR = 16


class Updates:
    """A scatter's updates. Their dimensions fall in three groups, which nest in this order.

    Along the `outer` ones nothing collides, the `listed` ones go from index vector to index vector,
    and the `inner` ones run within a window.
    """

    def __init__(self, op: hlo.ScatterOp) -> None:
        self.op, self.elements = op, [element_of(result) for result in op.results]
        self.shape, self.target, slices = shape_of(op.updates[0]), shape_of(op.inputs[0]), op.slices
        stacked = dict(zip(slices.batch_dims, slices.stacking_dims, strict=True))
        spans = dict(zip(slices.window_dims, slices.spanned_dims, strict=True))
        batching = [stacked[d] for d in slices.indices_batching_dims]
        long = [d for d, size in enumerate(self.shape) if size > 1]
        self.listed = [d for d in long if d not in batching and d not in spans]
        self.unmoved = [d for d in spans if spans[d] not in slices.indexed_dims]
        """The dimensions of the window along which all windows start at 0."""
        leading = [d for d in self.unmoved if d < max(self.listed, default=0)]
        self.outer = [d for d in long if d in batching or d in leading]
        self.inner = [d for d in long if d in spans and d not in leading]
        spanned = [spans[d] for d in self.inner]
        self.picked = [d for d in slices.indexed_dims if d not in spanned and self.target[d] > 1]
        """The dimensions of the result along which an index vector picks just one place."""

        self.batches, self.vectors, self.window = (
            math.prod(self.sizes(dims)) for dims in (self.outer, self.listed, self.inner)
        )
        self.has_columns = bool(self.inner) and self.inner[0] in self.unmoved
        """Whether tasks can share out the window's first dimension, and never meet."""
        self.has_slabs = bool(self.picked) and self.batches == 1
        """Whether the result can be cut so that each window lies in one piece."""
        last = self.shape[self.listed[-1]] if len(self.listed) > 1 else 0
        self.run = last if last >= SHORTEST_VECTOR else 0
        """Index vectors in a row of their own, if there are several rows and lanes suit them."""

    def sizes(self, dims: Sequence[int]) -> Dims:
        return tuple(self.shape[d] for d in dims)

    def part_size(self, parts: int) -> int:
        return Split.of(self.vectors, parts, self.run or STAGED).size

    def index(self, outer: Sequence[Expr], vector: Expr, inner: Sequence[Expr]) -> Index:
        """The index of an update in the window of index vector number `vector`."""
        places = *outer, *delinearize(vector, self.sizes(self.listed)), *inner
        known = dict(zip(self.outer + self.listed + self.inner, places, strict=True))
        return tuple(known.get(d, ZERO) for d in range(len(self.shape)))

    def row(self, kernel: Kernel, vector: Expr) -> Expr:
        """The place that an index vector picks along the first such dimension, or the nearest."""
        at, slices = self.index((), vector, [ZERO] * len(self.inner)), self.op.slices
        limits = [(0, size - 1) for size in self.target]
        return slices.corner(slices.batch_of(at), limits, kernel.lookup)[min(self.picked)]


@dataclass
class Writer:
    """Applies one task's updates, in order, to the results that lie from `origin` on."""

    updates: Updates
    results: Records
    origin: Expr = ZERO
    outer: Sequence[Expr] = ()
    columns: tuple[Expr, Stop] | None = None
    """The start and the length of the task's share of the window's first dimension."""
    has_runs: Scalar | None = None
    """Whether neighbouring updates tend to meet one element, which then stays in a register."""

    def apply_part(self, size: int, part: Expr) -> None:
        """Applies one of the parts, of `size` index vectors each."""
        updates, kernel, run = self.updates, self.results.kernel, self.updates.run
        if updates.window > 1 or updates.vectors < SHORTEST_VECTOR:
            with kernel.loop(piece_of(updates.vectors, size, part)) as i:
                self.apply_window(part * size + i)
        elif run:
            with kernel.loop(piece_of(updates.vectors // run, size // run, part)) as row:
                self._apply_points(part * size + row * run, Expr(run))
        else:
            self._apply_points(part * size, least(kernel, *piece_of(updates.vectors, size, part)))

    def apply_span(self, first: Expr, count: Expr) -> None:
        if self.updates.window == 1:
            return self._apply_points(first, count)
        with self.results.kernel.loop(count) as i:
            return self.apply_window(first + i)

    def apply_window(self, vector: Expr) -> None:
        updates, kernel = self.updates, self.results.kernel
        with ExitStack() as loops:
            inner: list[Expr] = []
            for d in updates.inner:
                first, count = (not inner and self.columns) or (ZERO, updates.shape[d])
                kind = "vector" if d == updates.inner[-1] else "serial"
                inner.append(first + loops.enter_context(kernel.loop(count, kind)))
            at = updates.index(self.outer, vector, inner)
            # Outside the branch, what the update looks up can leave the loops.
            update = [kernel[value, at] for value in updates.op.updates]
            _, index, guards = updates.op.target(at, kernel.lookup)
            with kernel.when(guards):
                self._combine(linearize(index, updates.target), update)

    def _apply_points(self, first: Expr, count: Expr) -> None:
        updates, kernel, op = self.updates, self.results.kernel, self.updates.op
        size = math.prod(updates.target)
        outside = kernel.integer(Expr(size)).like(-1)
        staged = Records.scratch(kernel, STAGED, [outside.element, *updates.elements])
        with kernel.loop((count + STAGED - 1) // STAGED) as block:
            steps = piece_of(count, STAGED, block)
            with kernel.loop(steps, "vector") as i:
                at = updates.index(self.outer, first + block * STAGED + i, ())
                _, index, guards = op.target(at, kernel.lookup)
                place = kernel.integer(linearize(index, updates.target)).cast(outside.element)
                place = where(kernel.holds(guards), place, outside)
                staged[i] = [place, *(kernel[value, at] for value in op.updates)]
            if self.has_runs is not None:
                with kernel.when(self.has_runs):
                    self._apply_runs(staged, steps, outside)
            with kernel.when(() if self.has_runs is None else ~self.has_runs):
                for group in groups(kernel, least(kernel, *steps), 4):
                    for place, *update in [staged[i] for i in group]:
                        with kernel.when(place >= 0):
                            self._combine(kernel.bound(place, 0, size - 1), update)

    def _apply_runs(self, staged: Records, steps: Stop, outside: Scalar) -> None:
        kernel, results, size = self.results.kernel, self.results, math.prod(self.updates.target)

        def step(i: Expr, last: Scalars) -> Scalars:
            place, *update = staged[i]

            def apply() -> Scalars:
                at, is_same = self.origin + kernel.bound(place, 0, size - 1), place.eq(last[0])
                old = kernel.choose(is_same, lambda: last[1:], lambda: results[at])
                results[at] = new = kernel.call(self.updates.op.combiner, [*old, *update])
                return place, *new

            return kernel.choose(place >= 0, apply, lambda: last)

        kernel.fold(steps, [outside, *(kernel.constant(0, e) for e in self.updates.elements)], step)

    def _combine(self, place: Expr, update: Scalars) -> None:
        place, results = self.origin + place, self.results
        results[place] = results.kernel.call(self.updates.op.combiner, [*results[place], *update])
