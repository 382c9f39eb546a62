"""The innermost loops of a product, which keep a tile of sums in registers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial

from xdsl.dialects import arith
from xdsl.ir import SSAValue

from xhlo.dialects import loop
from xhlo.dialects.index import Expr, Guard
from xhlo.dialects.ir.op import SettingAttr
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.elements import Kind
from xhlo.lowering.cpu.matmul.blocks import Block, Place, Run
from xhlo.lowering.cpu.matmul.lookahead import (
    NextBlock,
    prefetch_columns,
    prefetch_results,
)
from xhlo.lowering.cpu.matmul.operands import InPlace, Operand, Packed
from xhlo.lowering.cpu.matmul.row_starts import rows_of_tile
from xhlo.lowering.cpu.matmul.tasks import Task
from xhlo.lowering.cpu.spread import Span, least
from xhlo.lowering.elemental.folder import Folder
from xhlo.lowering.scalar.builder import Scalars
from xhlo.lowering.scalar.values import CONTRACT, Scalar, multiply_add


def _multiply_add(a: Scalars, b: Scalars, sums: Scalars, fields: int) -> Scalars:
    if fields > 1:
        return [a[0].apply(loop.DotOp, b[0], sums[0], fields=SettingAttr(fields))]
    if len(a) == 1:
        return [multiply_add(a[0], b[0], sums[0])]
    real = multiply_add(-a[1], b[1], multiply_add(a[0], b[0], sums[0]))
    return [real, multiply_add(a[1], b[0], multiply_add(a[0], b[1], sums[1]))]


def _multiply(a: Scalars, b: Scalars, fields: int) -> Scalars:
    if a[0].element.kind is not Kind.FLOAT:
        return _multiply_add(a, b, [a[0].like(0)], fields)
    products = [a[0].apply(arith.MulfOp, part, fastmath=CONTRACT) for part in b]
    if len(a) == 1:
        return products
    return [multiply_add(-a[1], b[1], products[0]), multiply_add(a[1], b[0], products[1])]


class Tiles:
    """Multiplies one block of each operand, into `sums`, whose lines are the rows."""

    def __init__(
        self,
        task: Task,
        reduction: Block,
        left: Operand,
        right: Operand,
        sums: Packed,
        fetch: NextBlock | None,
    ) -> None:
        self.task, self.next = task, fetch
        self.kernel, self.plan, self.tile = task.kernel, task.plan, task.plan.tile
        self.rows, self.columns, self.reduction = task.rows, task.columns, reduction
        self.left, self.right, self.sums = left, right, sums
        product = self.plan.matrices.product
        self.zero = [self.kernel.constant(0, product.element.part)] * product.parts
        self.zeros = self.zero * (self.tile.rows * self.tile.vectors)

    def emit(
        self,
        outputs: Sequence[SSAValue],
        is_needed: Callable[[Expr, Expr], Scalar] | None,
        needed_reduction: Callable[[Expr], Expr] | None,
    ) -> None:
        """`outputs` are where the results will go, and the functions take a tile's first corner.

        Rows past a block's end repeat its last, so that one loop serves the edges as well.
        """
        kernel, tile = self.kernel, self.tile
        # Where LLVM keeps constants of the packing or the consumers in registers, it spills sums.
        is_crowded = 2 * len(self.zeros) > kernel.target.vector_registers
        with kernel.outlined() if is_crowded else nullcontext(), self.rows.groups(tile.rows) as top:
            self.left, rows = rows_of_tile(self.task, self.reduction, self.left, top)
            reach = needed_reduction(top) if needed_reduction else None
            with (
                self.columns.groups(tile.columns) as first,
                kernel.when(is_needed(top, first) if is_needed else ()),
            ):
                if self.plan.schedule.prefetch_results:
                    blocks = self.plan.reduction.blocks
                    with kernel.when([Guard(self.reduction.number, blocks - 1, blocks - 1)]):
                        prefetch_results(self.task, outputs, top, first)
                if tile.is_inner:
                    # Far apart, each column is followed in memory by the next tile's.
                    gap = least(kernel, *Span(0, self.columns.length).tiles(tile.columns))
                    columns = [first // tile.columns + v * gap for v in range(tile.vectors)]
                    self._store(top, columns, self._inner(rows, columns))
                    return
                with kernel.loop(tile.lanes, "vector", lanes=tile.lanes) as lane:
                    columns = [first + v * tile.lanes + lane for v in range(tile.vectors)]
                    self._store(top, columns, self._outer(top, first, rows, columns, reach))

    def _store(self, top: Expr, columns: Sequence[Expr], totals: Scalars) -> None:
        slots = [(top + r, column) for r in range(self.tile.rows) for column in columns]
        for slot, parts in zip(slots, self._grouped(totals), strict=True):
            total = [part.cast(element_of(self.sums.buffer)) for part in parts]
            if self.plan.accumulates:
                total = list(map(Scalar.__add__, self.sums.load(*slot), total))
            self.sums.store(total, *slot)

    def _grouped(self, values: Scalars) -> list[Scalars]:
        return [values[k : k + len(self.zero)] for k in range(0, len(values), len(self.zero))]

    def _outer(
        self,
        top: Expr,
        first: Expr,
        rows: Sequence[Place],
        columns: Sequence[Expr],
        reach: Expr | None,
    ) -> Scalars:
        """Each step adds the outer product of some elements on the left and a row on the right.

        Columns that are read in place have no padding, so the last tile gets a loop with masks.
        """
        kernel, width, places = self.kernel, self.tile.columns, list(map(self.columns.nth, columns))
        fields = self.plan.schedule.fields

        def fold_run(is_edge: bool, run: Run, first_sums: Scalars) -> Scalars:
            def step(k: Expr, sums: Scalars) -> Scalars:
                place = run.place(k)
                if isinstance(self.right, Packed):
                    self.right.prefetch(first, width, place.position)
                terms = zip(
                    self._pairs(rows, places, place, is_edge), self._grouped(sums), strict=True
                )
                return [
                    part for pair, so_far in terms for part in _multiply_add(*pair, so_far, fields)
                ]

            start, stops = run.span
            span = Span(start, stops if reach is None else (start + reach,))
            if not (fetch := self.next):
                return kernel.fold(span.stops, first_sums, step, span.kind, start)
            period = fetch.period

            def turn(number: Expr, sums: Scalars) -> Scalars:
                k = number * period + start
                fetch(self.plan.tile_number(top, first), run.place(k).position)
                return kernel.fold(period, sums, lambda u, more: step(k + u, more), "unrolled")

            return kernel.fold(span.tiles(period), first_sums, turn)

        def accumulate(is_edge: bool) -> Scalars:
            return self.reduction.fold(
                self.zeros, partial(fold_run, is_edge), self.plan.has_flat_reduction
            )

        is_padded = isinstance(self.right, Packed) and not self.plan.matrices.is_shared
        if is_padded or not self.columns.blocking.is_ragged(width):
            return accumulate(False)
        is_whole = self.columns.holds(first + width - 1)
        return kernel.choose(is_whole, partial(accumulate, False), partial(accumulate, True))

    def _pairs(
        self, rows: Sequence[Place], columns: Sequence[Place], k: Place, is_edge: bool
    ) -> Iterator[tuple[Scalars, Scalars]]:
        """The two operands for each sum. Those on the left are read only as they are needed."""

        def read(operand: Operand, free: Place, column: Place) -> Scalars:
            is_masked = is_edge and isinstance(operand, InPlace)
            guards = self.columns.holds(column.position) if is_masked else ()
            return self.kernel.choose(guards, lambda: operand.read(free, k), lambda: self.zero)

        right = [read(self.right, column, column) for column in columns]
        for row in rows:
            if self.plan.matrices.is_shared:
                points = (Place(row.position, row.moves + column.moves) for column in columns)
                left = map(partial(read, self.left), points, columns)
            else:
                left = [self.left.read(row, k)] * len(columns)
            yield from zip(left, right, strict=True)

    def _inner(self, rows: Sequence[Place], columns: Sequence[Expr]) -> Scalars:
        """Each sum is the inner product of a row and a column, with lanes along both."""
        kernel, tile, fields = self.kernel, self.tile, self.plan.schedule.fields
        places = [self.columns.nearest(column, tile.columns) for column in columns]
        add = Folder.summing(self.zeros[0].element, kernel).combine

        def products(k: Place) -> Scalars:
            if self.plan.schedule.prefetch_right and self.plan.streams_right:
                prefetch_columns(self.task, places, k)
            left = [self.left.read(row, k) for row in rows]
            right = [self.right.read(place, k) for place in places]
            return [part for a in left for b in right for part in _multiply(a, b, fields)]

        def fold_run(run: Run, sums: Scalars) -> Scalars:
            (start, stops), at, _ = run
            return kernel.reduce(
                stops, sums, self.zeros, lambda k: products(at(k)), add, "vector", start, tile.lanes
            )

        def lane_sums(lane: Expr) -> Scalars:
            """Each lane keeps its sums from run to run, so that lanes are added only once."""

            def fold_vectors(run: Run, sums: Scalars) -> Scalars:
                def step(n: Expr, so_far: Scalars) -> Scalars:
                    terms = zip(so_far, products(run.place(n * tile.lanes + lane)), strict=True)
                    return [add([total], [term])[0] for total, term in terms]

                count = run.longest // tile.lanes
                return kernel.fold(count, sums, step, "unrolled" if count <= 2 else "serial")

            return self.reduction.fold(self.zeros, fold_vectors, is_flat=False)

        if self.plan.keeps_lanes:
            return kernel.reduce(
                tile.lanes, self.zeros, self.zeros, lane_sums, add, lanes=tile.lanes
            )
        return self.reduction.fold(self.zeros, fold_run, self.plan.has_flat_reduction)
