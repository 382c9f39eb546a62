"""Copies blocks of the operands to buffers, computing their producers on the way."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from xhlo.dialects import loop
from xhlo.dialects.hlo.schedules.cpu import SQUARE, Packing
from xhlo.dialects.index import ZERO, Expr, variable
from xhlo.dialects.types.counts import round_up
from xhlo.lowering.cpu.matmul.blocks import Block, Place, Run
from xhlo.lowering.cpu.matmul.operands import InPlace, Layout, Packed
from xhlo.lowering.cpu.matmul.plan import Plan
from xhlo.lowering.scalar.builder import Scalars


def sums_layout(plan: Plan) -> Layout:
    height = round_up(plan.rows.size, plan.tile.rows)
    width = round_up(plan.columns.size, plan.tile.columns)
    return Layout.of(height, width, True, plan.matrices.product)


def left_layout(plan: Plan) -> Layout:
    """A tile takes these elements one by one, so they may lie as they are read."""
    is_along = plan.left is Packing.ALONG_K
    return Layout.of(plan.rows.size, plan.reduction.size, is_along, plan.matrices.product)


def right_layout(plan: Plan) -> Layout:
    """Lays the right block out in panels a tile wide, unless a vector could straddle two."""
    width, product = plan.tile.columns, plan.matrices.product
    columns, reduction = round_up(plan.columns.size, width), plan.reduction.size
    is_flat = len(plan.columns.box) == 1 or plan.matrices.right.is_flat(plan.matrices.columns)
    has_panels = is_flat and not plan.tile.is_inner
    if _transposes(plan):
        columns, reduction = round_up(columns, SQUARE), round_up(reduction, SQUARE)
        has_panels = width % SQUARE == 0
    if not has_panels:
        return Layout.of(columns, reduction, plan.tile.is_inner, product)
    # The spare row keeps the panels from starting in the same sets of the cache.
    stride = (reduction | 1) * width
    return Layout(stride, width, columns // width * stride, product.parts, width)


def _transposes(plan: Plan) -> bool:
    return plan.right is Packing.ALONG_K and not plan.tile.is_inner


def pack_left(plan: Plan, source: InPlace, target: Packed, rows: Block, reduction: Block) -> None:
    m = plan.matrices
    copy = Copy(source, rows, reduction, m.left.is_flat(m.rows), m.left.is_flat(m.reduction))
    (copy.along_k if plan.left is Packing.ALONG_K else copy.across_k)(target)


def pack_right(
    plan: Plan, source: InPlace, target: Packed, columns: Block, reduction: Block
) -> None:
    m = plan.matrices
    copy = Copy(
        source, columns, reduction, m.right.is_flat(m.columns), m.right.is_flat(m.reduction)
    )
    if plan.tile.is_inner:
        copy.along_k(target)
    else:
        (copy.transposed if _transposes(plan) else copy.across_k)(target, plan.tile.columns)


class Copy(NamedTuple):
    """The ways to copy a block. Each reads with vectors that run as the source lies."""

    source: InPlace
    free: Block
    reduction: Block
    has_flat_free: bool
    has_flat_reduction: bool

    def along_k(self, target: Packed) -> None:
        with self.free.each() as i:
            self._line(target, i)

    def _line(self, target: Packed, i: Place) -> None:
        with self.reduction.runs(self.has_flat_reduction) as run:
            _copy_run(self.source, target, run, lambda k: (i, k))

    def across_k(self, target: Packed, width: int = 1) -> None:
        """Fills the last `width` up with zeros, as stale bytes could be slow, subnormal numbers."""
        kernel, source, free = target.kernel, self.source, self.free
        is_ragged, whole = free.blocking.is_ragged(width), free.count() // width
        if is_ragged:
            with (
                kernel.when(kernel.integer(free.count() % width).ne(0)),
                self.reduction.each() as k,
            ):
                with kernel.loop(width, "vector", lanes=source.product.lanes) as lane:
                    target.store(_zeros(source), whole * width + lane, k.position)
                if target.layout.panel:
                    rest = free.run(whole * width, width)
                    _copy_run(source, target, rest, lambda i: (i, k))
        with self.reduction.each() as k:
            if target.layout.panel:
                with kernel.loop(whole) as panel:
                    _copy_run(
                        source,
                        target,
                        free.run(panel * width, width, is_whole=True),
                        lambda i: (i, k),
                    )
            else:
                with free.runs(self.has_flat_free) as run:
                    _copy_run(source, target, run, lambda i: (i, k))

    def transposed(self, target: Packed, width: int) -> None:
        """Copies a few lines at a time along the reduction, transposing square by square."""
        kernel, product = target.kernel, self.source.product
        layout = Layout.of(SQUARE, round_up(self.reduction.blocking.size, SQUARE), True, product)
        lines = Packed(kernel, kernel.alloc(layout.size, product.element.part), layout)
        buffers = lines.buffer, target.buffer
        pitches = layout.free_stride, target.layout.k_stride
        reach = (self.free.count() + width - 1) // width * width
        with kernel.loop((reach + SQUARE - 1) // SQUARE) as group:
            first = group * SQUARE
            with kernel.loop(SQUARE) as line:
                moves = self.free.nearest(first + line, math.lcm(width, SQUARE)).moves
                self._line(lines, Place(line, moves))
            with self.reduction.groups(SQUARE) as k:
                for starts in zip(lines.offsets(ZERO, k), target.offsets(first, k), strict=True):
                    kernel.insert(
                        loop.TransposeOp.at(starts, buffers, side=SQUARE, pitches=pitches)
                    )


def _zeros(source: InPlace) -> Scalars:
    element = source.product.element
    return [source.kernel.constant(0, element.part)] * source.product.parts


def _copy_run(
    source: InPlace, target: Packed, run: Run, point: Callable[[Place], tuple[Place, Place]]
) -> None:
    """One vector loop. The guards that are the same all along it are tested once, before it."""
    kernel, (start, stops), lanes = source.kernel, run.span, source.product.lanes
    probe = variable(None, (ZERO + start).low, min((ZERO + stop).high for stop in stops) - 1)
    guards = source.guards(*point(run.place(probe)))
    steady = [guard for guard in guards if not _shares_variables(guard.expr, probe)]
    if len(steady) == len(guards):
        is_short = len(stops) == 1 and (ZERO + stops[0] - start) == Expr(run.longest)
        is_short &= run.longest <= 4 * lanes
        lanes *= next((k for k in (4, 2) if is_short or run.longest % (lanes * k) == 0), 1)

    def copy(is_inside: bool) -> Scalars:
        with kernel.loop(stops, "vector", start, lanes) as counter:
            i, k = point(run.place(counter))
            values = source.read(i, k, known=steady) if is_inside else _zeros(source)
            target.store(values, i.position, k.position)
        return []

    kernel.choose(steady, partial(copy, True), partial(copy, False))


def _shares_variables(a: Expr, b: Expr) -> bool:
    return not set(a.variables()).isdisjoint(b.variables())
