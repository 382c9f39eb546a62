"""Times each kernel, by having the compiled function read a clock after every step."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from math import prod

from xdsl.context import Context
from xdsl.dialects import arith, math
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from xhlo.dialects import hlo, loop
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.types.arrays import bytes_of, element_of
from xhlo.driver.stages import passes_to
from xhlo.runtime.cuda import abi
from xhlo.runtime.custom_calls import register_custom_call
from xhlo.runtime.language.definitions import native, variable
from xhlo.runtime.language.layouts import Address, Int32, Items, Struct, items
from xhlo.runtime.language.unit import NativeUnit
from xhlo.runtime.native.libraries import libc
from xhlo.tools.explanation import where

LAP = "hlo-run.lap"
"""The custom call that ends a lap of the `Stopwatch`."""

OWN_ROWS = 2
"""Before those of the steps: the time between runs, and that of a lap with nothing in it."""

_FLOPS: dict[type[Operation], int] = {
    math.FmaOp: 2,
    **dict.fromkeys((arith.AddfOp, arith.SubfOp, arith.MulfOp, arith.DivfOp, math.SqrtOp), 1),
    **dict.fromkeys((arith.MaximumfOp, arith.MinimumfOp), 1),
}


class _Time(Struct):
    seconds: int
    nanoseconds: int


class Row(Struct):
    nanoseconds: int
    calls: int


class _Laps(Struct):
    latest: int
    rows: Items[Row]


_laps = variable(_Laps)


@native
def _end_lap(config: Address, buffers: Address) -> Int32:
    """Adds the time since its last call to the row that its config names."""
    libc.clock_gettime(time.CLOCK_MONOTONIC, clock := _Time())
    now, row = clock.seconds * 1_000_000_000 + clock.nanoseconds, _laps.rows[libc.atol(config)]
    row.nanoseconds += now - _laps.latest
    row.calls += 1
    _laps.latest = now
    return 0


class Stopwatch:
    """Serves the calls of `LAP` in the functions that are compiled from now on."""

    def __init__(self, count: int) -> None:
        self._unit, self._table = NativeUnit(_end_lap, _laps), items(Row, [Row()] * count)
        _Laps.from_address(self._unit.address(_laps)).rows = self._table
        self._rows = [self._table[k] for k in range(count)]
        register_custom_call(LAP, self._unit.address(_end_lap))

    def restart(self) -> list[Row]:
        """Its `count` rows, set to zero. The laps add their times to them."""
        for row in self._rows:
            row.nanoseconds = row.calls = 0
        return self._rows


@dataclass
class Step:
    name: str
    place: str
    bytes: float = 0
    flops: float = 0


@dataclass(frozen=True)
class InsertLapsPass(ModulePass):
    name = "insert-laps"
    profile: "Profile"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry, kernels = hlo.entry_of(op), loop.kernels_of(op)
        rows: dict[object, int] = {}
        for each in all_ops(entry):
            if isinstance(each, loop.LaunchOp | loop.CopyOp | loop.ExternOp) and each.parent:
                key = kernels[each.kernel] if isinstance(each, loop.LaunchOp) else each
                if key not in rows:
                    rows[key] = OWN_ROWS + len(self.profile.steps)
                    self.profile.steps.append(_step_of(key))
                each.parent.insert_op_after(self._lap(rows[key]), each)
        first = entry.body.block.first_op
        assert first is not None
        entry.body.block.insert_ops_before(list(map(self._lap, range(OWN_ROWS))), first)
        self.profile.start()

    def _lap(self, row: int) -> loop.ExternOp:
        return loop.ExternOp.make(target=self.profile.lap, config=str(row), result_count=0)


def _step_of(op: Operation) -> Step:
    if isinstance(op, loop.ExternOp):
        if op.target != abi.GEMM:
            return Step(op.target, where(op))
        flops = 2 * prod(abi.Gemm.parse(op.config)[:4])
        return Step("cublas", where(op), sum(map(bytes_of, op.operands)), flops)
    if not isinstance(op, loop.KernelOp):
        return Step("copy", "", 2 * bytes_of(op.operands[0]))
    accesses: dict[SSAValue, float] = defaultdict(float)
    flops = _count(op.block, 1, accesses)
    moved = sum(min(accesses[arg] * element_of(arg).size, bytes_of(arg)) for arg in op.block.args)
    return Step(op.symbol, where(op), moved, flops)


def _flops_of(op: Operation) -> int:
    if isinstance(op, loop.MmaOp | loop.GroupMmaOp):
        # Each of a thread's sums takes in 32 bytes of products.
        sums = 4 if isinstance(op, loop.MmaOp) else op.columns // 2
        return 2 * sums * 32 // element_of(op.lhs).size
    return _FLOPS.get(type(op), 0)


def _count(block: Block, times: float, accesses: dict[SSAValue, float]) -> float:
    """Float operations, as if each loop ran its longest and each branch half of the time."""
    flops = 0.0
    for op in block.ops:
        flops += times * _flops_of(op)
        if isinstance(op, loop.LoadOp | loop.StoreOp):
            accesses[op.array] += times
        elif isinstance(op, loop.CopyAsyncOp):
            accesses[op.source] += times * op.count
        inner = times / 2 if isinstance(op, loop.IfOp) else times
        if isinstance(op, loop.LoopOp):
            inner *= max(min((stop - op.start).high for stop in op.stops), 0)
        flops += sum(_count(region.block, inner, accesses) for region in op.regions)
    return flops


class Profile:
    """The times of the kernels of a function for the CPU, which is compiled with `passes`."""

    platform, lap = "cpu", LAP

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._rows: list[Row] = []

    def passes(self, module: ModuleOp | None = None) -> list[ModulePass]:
        """The pipeline, or what `module` has left of it, and then the laps."""
        return [*passes_to("buffers", module or ModuleOp([]), self.platform), InsertLapsPass(self)]

    def start(self) -> None:
        self._stopwatch = Stopwatch(OWN_ROWS + len(self.steps))
        self._starts, _, *self._rows = self._stopwatch.restart()

    @property
    def runs(self) -> int:
        return self._starts.calls

    @property
    def nanoseconds(self) -> int:
        """Of all runs so far."""
        return sum(row.nanoseconds for row in self._rows)

    @property
    def flops(self) -> float:
        """Of all runs so far."""
        return sum(step.flops * row.calls for step, row in zip(self.steps, self._rows, strict=True))

    def report(self, runs: int, run: Callable[[], object]) -> str:
        """The mean over all `runs` so far, slowest first. `run` would make another.

        Each array counts once towards the bytes.
        """
        rows = sorted(
            zip(self._rows, self.steps, strict=True), key=lambda pair: -pair[0].nanoseconds
        )
        total = self.nanoseconds or 1
        lines = [
            f"{'kernel':16}{'calls':>8}{'ms':>10}{'share':>7}{'GB/s':>8}{'GFLOP/s':>10}  source"
        ]
        for row, step in rows:
            nanoseconds, calls = row.nanoseconds, row.calls
            rate = calls / max(nanoseconds, 1)
            lines.append(
                f"{step.name:16}{calls / runs:8g}{nanoseconds / runs / 1e6:10.3f}"
                f"{nanoseconds / total:7.0%}{step.bytes * rate:8.1f}"
                f"{step.flops * rate:10.1f}  {step.place}"
            )
        return "\n".join(lines)
