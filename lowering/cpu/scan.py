"""The CPU's skeleton for cumulative reduce-windows, in linear time.

    for part of the scanned dimension, in parallel:
        for block of the part:
            for column, in vector lanes if there are several:
                scan the block, in vector lanes if there is one column

Each block and each part starts afresh, and the totals before it are added last. That keeps long
sums accurate. If there are several parts, a first kernel finds their totals.
"""

from collections.abc import Callable
from typing import TypeAlias

from xdsl.ir import SSAValue

from xhlo.analysis.demand import generic_index
from xhlo.analysis.footprint import Footprint
from xhlo.analysis.split import Split
from xhlo.dialects import hlo, loop
from xhlo.dialects.hlo.schedules.cpu import Scan
from xhlo.dialects.index import ZERO, Expr, Index
from xhlo.dialects.ir.graph import inputs_of
from xhlo.dialects.types.arrays import element_of, rank_of, shape_of
from xhlo.dialects.types.counts import ceil_div
from xhlo.dialects.types.elements import PRED
from xhlo.lowering.cpu.spread import piece_of, spread
from xhlo.lowering.elemental.folder import Folder
from xhlo.lowering.elemental.folds import inits_at
from xhlo.lowering.kernel.fusion import FusionLowering, Tensors
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.kernel.records import Records
from xhlo.lowering.scalar.values import Scalars, where

Sink: TypeAlias = Callable[[Index, Expr, Scalars], None]
"""Takes an index, its column in the tile, and the scan up to there."""


def scan_skeleton(fusion: FusionLowering, schedule: Scan) -> Tensors:
    scan = _Scan(fusion, schedule)
    return fusion.picked(scan.results(scan.totals() if scan.parts > 1 else ()))


def _is_uniform(init: SSAValue) -> bool:
    fill = init.owner
    return not rank_of(inputs_of(fill)[0] if isinstance(fill, loop.FillOp) else init)


class _Monoid:
    """A combiner with no known identity gets one: a flag tells whether a value is there."""

    def __init__(self, op: hlo.ReduceWindowOp, kernel: Kernel) -> None:
        self.kernel, self.folder = kernel, (folder := Folder.of(op.combiner, kernel))
        _, self.is_reversed = op.scan or (0, False)
        self.flag = [] if folder.identities else [kernel.constant(True, PRED)]
        flagged = *folder.accumulators, PRED
        self.identity = folder.identities or [kernel.constant(0, element) for element in flagged]
        self.elements = [value.element for value in self.identity]

    def of(self, values: Scalars) -> Scalars:
        return [*self.folder.widen(values), *self.flag]

    def combine(self, earlier: Scalars, later: Scalars) -> Scalars:
        if not self.flag:
            return self.folder.combine(earlier, later)
        (*a, has_a), (*b, has_b) = (later, earlier) if self.is_reversed else (earlier, later)
        picks = zip(a, b, self.folder.combine(a, b), strict=True)
        return [*(where(has_a, where(has_b, z, x), y) for x, y, z in picks), has_a | has_b]


class _Scan:
    def __init__(self, fusion: FusionLowering, schedule: Scan) -> None:
        op = fusion.anchor(hlo.ReduceWindowOp)
        self.fusion, self.op, self.shape = fusion, op, shape_of(op.inputs[0])
        self.rows, self.length, self.columns = op.scan_shape
        self.block, self.threads = schedule.block, schedule.threads
        self.tile = min(schedule.columns, self.columns)
        self.tiles = ceil_div(self.columns, self.tile)
        self.parts, self.blocks = Split.of(ceil_div(self.length, self.block), schedule.split)

    def _read_in_place(self) -> list[SSAValue]:
        op, ops = self.op, self.fusion.ops[: self.fusion.ops.index(self.op)]
        extras = [(v, generic_index(shape_of(v), v)) for v in inputs_of(op)[len(op.inputs) :]]
        footprint = Footprint(self.shape, lambda at: [*((v, at) for v in op.inputs), *extras], ops)
        return footprint.read_in_place()

    def totals(self) -> Tensors:
        kernel = Kernel(self.fusion, "totals")
        monoid = _Monoid(self.op, kernel)
        shape = self.rows, self.parts, self.columns
        with spread(kernel, (self.rows, self.parts, self.tiles), self.threads) as task:
            sums = self._scan_part(monoid, task, monoid.identity, lambda at, j, prefix: None)
            with kernel.loop(piece_of(self.columns, self.tile, task[2]), "vector") as j:
                kernel.store_new(sums[j], shape, (*task[:2], task[2] * self.tile + j))
        return kernel.launch()

    def results(self, totals: Tensors) -> Tensors:
        kernel, op = Kernel(self.fusion), self.op
        monoid = _Monoid(op, kernel)
        results = Records.outputs(kernel, self.shape, map(element_of, op.results))
        earlier = Records.scratch(kernel, self.tile, monoid.elements)

        # Where it can, the init value joins the outermost total, and so costs the elements nothing.
        is_early = not monoid.flag and all(map(_is_uniform, op.inits))
        origin = (ZERO,) * len(self.shape)
        first = monoid.of(inits_at(op, origin, kernel)) if is_early else monoid.identity

        def store(at: Index, j: Expr, values: Scalars) -> None:
            values = monoid.combine(earlier[j], values) if totals else values
            if not is_early:
                inits = monoid.folder.widen(inits_at(op, at, kernel))
                values = monoid.folder.combine(inits, values[: len(inits)])
            results[at] = monoid.folder.narrow(values)

        with spread(kernel, (self.rows, self.parts, self.tiles), self.threads) as task:
            row, part, tile = task
            if totals:
                with kernel.loop(piece_of(self.columns, self.tile, tile), "vector") as j:

                    def add_part(k: Expr, so_far: Scalars) -> Scalars:
                        at = row, k, tile * self.tile + j
                        return monoid.combine(so_far, [kernel[total, at] for total in totals])

                    earlier[j] = kernel.fold(part, first, add_part)
            self._scan_part(monoid, task, monoid.identity if totals else first, store)
        kernel.may_overwrite(results.arrays[:1], self._read_in_place())
        return kernel.launch()

    def _scan_part(self, monoid: _Monoid, task: Index, first: Scalars, consume: Sink) -> Records:
        """Calls `consume` at each element, and gives each column's total."""
        kernel, (row, part, tile) = monoid.kernel, task
        columns = piece_of(self.columns, self.tile, tile)
        sums = Records.scratch(kernel, self.tile, monoid.elements)
        with kernel.loop(columns, "vector") as j:
            sums[j] = first
        blocks = piece_of(ceil_div(self.length, self.block), self.blocks, part)
        with kernel.loop(blocks) as block, kernel.loop(columns, "vector") as j:
            number, base = part * self.blocks + block, sums[j]

            def index(k: Expr) -> Index:
                return self.op.scanned(row, number * self.block + k, tile * self.tile + j)

            total = kernel.scan(
                piece_of(self.length, self.block, number),
                monoid.identity,
                lambda k: monoid.of([kernel[value, index(k)] for value in self.op.inputs]),
                monoid.combine,
                lambda k, prefix: consume(index(k), j, monoid.combine(base, prefix)),
            )
            sums[j] = monoid.combine(base, total)
        return sums
