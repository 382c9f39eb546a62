"""A GPU's skeleton for cumulative reduce-windows, in linear work.

A team of at most a warp walks along each line. At each step a thread scans a run in registers,
shuffles scan the totals of the runs, and the total so far is carried on. Where neighbouring lines
are contiguous, a team is one thread. If that leaves the GPU idle, lines are cut into parts:

    totals = the fold of each part but the last
    carries = scan(totals), in the same way
    results = the scan of each part, from the carry before it

Nothing here needs an identity: what lies beyond a ragged end reaches only results beyond it.
"""

import math
from collections.abc import Callable, Generator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from xhlo.analysis.split import Split
from xhlo.dialects import hlo
from xhlo.dialects.hlo.schedules.gpu import WarpScan
from xhlo.dialects.index import ZERO, Expr, Guard, Index, delinearize
from xhlo.dialects.types.arrays import Dims
from xhlo.dialects.types.counts import ceil_div
from xhlo.lowering.elemental.folder import Folder
from xhlo.lowering.elemental.folds import inits_at
from xhlo.lowering.kernel.fusion import FusionLowering, Tensors
from xhlo.lowering.kernel.records import Records
from xhlo.lowering.nvptx.grid import GpuKernel
from xhlo.lowering.nvptx.serial import before, either
from xhlo.lowering.nvptx.teams import SMALLEST_BLOCK
from xhlo.lowering.scalar.values import Scalars
from xhlo.lowering.schedule.gpu.reductions import choose_lines
from xhlo.runtime.cuda.abi import WARP_SIZE

Sink: TypeAlias = Callable[[GpuKernel, Index, Scalars], None]
"""Takes an index into the lines, and the scan up to there. A kernel calls it once."""


@dataclass(frozen=True)
class Lines:
    shape: Dims
    """The lines run along the second of three dimensions, in the order of the scan."""
    element: Callable[[GpuKernel, Index], Scalars]
    """Gives it as accumulators."""


def scan_skeleton(fusion: FusionLowering, schedule: WarpScan) -> Tensors:
    op = fusion.anchor(hlo.ReduceWindowOp)

    def element(kernel: GpuKernel, at: Index) -> Scalars:
        return Folder.of(op.combiner, kernel).widen([kernel[v, op.scanned(*at)] for v in op.inputs])

    def finish(kernel: GpuKernel, at: Index, prefix: Scalars) -> None:
        folder, index = Folder.of(op.combiner, kernel), op.scanned(*at)
        values = folder.narrow(folder.combine(folder.widen(inits_at(op, index, kernel)), prefix))
        for result in fusion.outputs:
            kernel.store(values[op.results.index(result)], kernel.output_like(result), index)

    return ScanLowering(fusion, Lines(op.scan_shape, element), schedule).run(finish)


class ScanLowering:
    def __init__(self, fusion: FusionLowering, lines: Lines, schedule: WarpScan) -> None:
        self.fusion, self.op = fusion, fusion.anchor(hlo.ReduceWindowOp)
        self.lines, self.length = lines, lines.shape[1]
        self.team, self.lanes = schedule.team, math.gcd(schedule.lanes, self.length)
        self.run_length = self.lanes * (1 if self.team > 1 else schedule.share)
        turns = ceil_div(self.length, self.team * self.run_length)
        self.turns = min(schedule.share if self.team > 1 else 1, turns)
        """The runs of a thread in one step. Their loads are in flight together."""
        self.parts, self.steps = Split.of(ceil_div(turns, self.turns), schedule.split)

    def run(self, sink: Sink) -> Tensors:
        """Gives the tensors of the outputs that `sink` makes."""
        carries, kernel = self._carries() if self.parts > 1 else (), GpuKernel(self.fusion)
        self._walk(kernel, self.parts, carries, sink)
        return kernel.launch()

    def _carries(self) -> Tensors:
        kernel, (outer, _, columns) = GpuKernel(self.fusion, "totals"), self.lines.shape
        shape = outer, self.parts - 1, columns
        self._walk(kernel, self.parts - 1, (), None)
        totals = kernel.launch()
        lines = Lines(shape, lambda kernel, at: [kernel[total, at] for total in totals])
        schedule = choose_lines(shape, 1, len(self.op.inputs), self.fusion.target)
        scan = ScanLowering(self.fusion, lines, schedule)
        return scan.run(lambda kernel, at, prefix: kernel.store_new(prefix, shape, at))

    def _walk(self, kernel: GpuKernel, parts: int, carries: Tensors, sink: Sink | None) -> None:
        """Without a sink, the kernel's outputs are the totals of the parts."""
        shape = self.lines.shape[0], parts, self.lines.shape[2]
        count, teams = math.prod(shape), SMALLEST_BLOCK // self.team
        with kernel.grid(ceil_div(count, teams), SMALLEST_BLOCK) as (block, thread):
            # Teams beyond the last repeat it, as shuffles need whole warps, and store nothing.
            number = block * teams + thread // self.team
            outer, part, column = at = delinearize(kernel.clamped(number, count), shape)
            walker = _Walker(self, kernel, at, thread, before(number, count), sink)
            carry = [kernel.constant(0, element) for element in walker.folder.accumulators]
            if carries:
                previous = kernel.bound((kernel.integer(part) - 1).maximum(0), 0, parts - 2)
                carry = [kernel[tensor, (outer, previous, column)] for tensor in carries]
            origin = ZERO if carries else part * self.steps * self.turns
            total = kernel.fold(self.steps, carry, lambda k, c: walker.step(k, origin, c))
            if sink is None:
                with kernel.when(walker.exists + before(walker.member, 1)):
                    kernel.store_new(total, shape, at)


def _after(position: Expr, start: int) -> list[Guard]:
    return [Guard(position, start, max(position.high, start))]


@dataclass
class _Walker:
    """A thread on its way through one part of a line."""

    scan: ScanLowering
    kernel: GpuKernel
    part: Index
    thread: Expr
    exists: list[Guard]
    sink: Sink | None

    def __post_init__(self) -> None:
        self.member = self.thread % self.scan.team
        self.folder = Folder.of(self.scan.op.combiner, self.kernel)
        count = self.scan.turns * self.scan.run_length
        self.held = Records.scratch(self.kernel, count, self.folder.accumulators)

    def join(self, earlier: Scalars, later: Scalars) -> Scalars:
        _, is_reversed = self.scan.op.scan or (0, False)
        return self.folder.combine(*((later, earlier) if is_reversed else (earlier, later)))

    def step(self, number: Expr, origin: Expr, carry: Scalars) -> Scalars:
        """Turns are counted from the start of the line. The carry is empty until after `origin`."""
        scan, kernel = self.scan, self.kernel
        first = (self.part[1] * scan.steps + number) * scan.turns
        with kernel.loop(scan.turns, "unrolled") as turn, self._each(first, turn) as (slot, at, _):
            self.held[slot] = scan.lines.element(kernel, at)
        return kernel.fold(scan.turns, carry, partial(self._turn, first, origin), "unrolled")

    def _turn(self, first: Expr, origin: Expr, turn: Expr, carry: Scalars) -> Scalars:
        scan, kernel, held, member = self.scan, self.kernel, self.held, self.member
        base, done = turn * scan.run_length, first + turn - origin

        def extend(k: Expr, so_far: Scalars) -> Scalars:
            held[base + k] = prefix = self.join(so_far, held[base + k])
            return prefix

        def double(level: Expr, mine: Scalars) -> Scalars:
            distance = kernel.bound(1 << kernel.integer(level), 1, scan.team // 2)
            joined = self.join(self._shuffled(mine, "up", distance), mine)
            return either(_after(member - distance, 0), joined, mine)

        total = held[base]
        if scan.run_length > 1:
            total = kernel.fold(scan.run_length, total, extend, "unrolled", start=1)
        if scan.team > 1:
            total = kernel.fold(scan.team.bit_length() - 1, total, double, "unrolled")
        total = either(_after(done, 1), self.join(carry, total), total)
        if self.sink is not None:
            earlier = either(before(member, 1), carry, self._shuffled(total, "up", Expr(1)))
            with self._each(first, turn) as (slot, at, is_new):
                own = held[slot]
                prefix = either(_after(done + member, 1), self.join(earlier, own), own)
                with kernel.when(is_new):
                    self.sink(kernel, at, prefix)
        return self._shuffled(total, "idx", self.thread % WARP_SIZE - member + scan.team - 1)

    def _shuffled(self, values: Scalars, mode: str, distance: Expr) -> Scalars:
        if self.scan.team == 1:
            return values
        return [self.kernel.shuffle(value, mode, distance) for value in values]

    @contextmanager
    def _each(self, first: Expr, turn: Expr) -> Generator[tuple[Expr, Index, list[Guard]]]:
        """Runs over a run: its slots in `held`, their indices, and whether those exist."""
        scan, kernel, lanes = self.scan, self.kernel, self.scan.lanes
        vectors, count = scan.run_length // lanes, scan.length // lanes
        with kernel.loop(vectors, "unrolled") as k:
            vector = ((first + turn) * scan.team + self.member) * vectors + k
            start = kernel.clamped(vector, count) * lanes
            with kernel.lanes(lanes) as lane:
                at = self.part[0], start + lane, self.part[2]
                yield (turn * vectors + k) * lanes + lane, at, self.exists + before(vector, count)
