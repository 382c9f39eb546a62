"""Times each kernel, by having the compiled function read a clock after every step."""

import ctypes
import time
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects import arith, math
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from xhlo.dialects import hlo, loop
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.types.arrays import bytes_of, element_of
from xhlo.driver.stages import passes_to
from xhlo.runtime.custom_calls import register_custom_call
from xhlo.tools.explanation import where

_TARGET = "hlo-run.lap"

# Adds the nanoseconds since its last call to the row that its config names, and counts the call.
_LAP = """
@last = internal global i64 0
@rows = global ptr null
declare i64 @atol(ptr)
declare i32 @clock_gettime(i32, ptr)

define i32 @lap(ptr %config, ptr %buffers) {
  %time = alloca {i64, i64}
  call i32 @clock_gettime(i32 CLOCK, ptr %time)
  %parts = load {i64, i64}, ptr %time
  %seconds = extractvalue {i64, i64} %parts, 0
  %fraction = extractvalue {i64, i64} %parts, 1
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %fraction
  %then = load i64, ptr @last
  store i64 %now, ptr @last
  %elapsed = sub i64 %now, %then
  %number = call i64 @atol(ptr %config)
  %table = load ptr, ptr @rows
  %row = getelementptr <2 x i64>, ptr %table, i64 %number
  %old = load <2 x i64>, ptr %row, align 8
  %step = insertelement <2 x i64> <i64 poison, i64 1>, i64 %elapsed, i32 0
  %new = add <2 x i64> %old, %step
  store <2 x i64> %new, ptr %row, align 8
  ret i32 0
}
"""

_FLOPS: dict[type[Operation], int] = {
    math.FmaOp: 2,
    **dict.fromkeys((arith.AddfOp, arith.SubfOp, arith.MulfOp, arith.DivfOp, math.SqrtOp), 1),
    **dict.fromkeys((arith.MaximumfOp, arith.MinimumfOp), 1),
}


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
                    self.profile.steps.append(_step_of(key))
                    rows[key] = len(self.profile.steps)
                each.parent.insert_op_after(_lap(rows[key]), each)
        assert entry.body.block.first_op is not None
        entry.body.block.insert_op_before(_lap(0), entry.body.block.first_op)
        self.profile.start()


def _lap(row: int) -> loop.ExternOp:
    return loop.ExternOp.make(target=_TARGET, config=str(row), result_count=0)


def _step_of(op: Operation) -> Step:
    if isinstance(op, loop.ExternOp):
        return Step(op.target, where(op))
    if not isinstance(op, loop.KernelOp):
        return Step("copy", "", 2 * bytes_of(op.operands[0]))
    accesses: dict[SSAValue, float] = defaultdict(float)
    flops = _count(op.block, 1, accesses)
    moved = sum(min(accesses[arg] * element_of(arg).size, bytes_of(arg)) for arg in op.block.args)
    return Step(op.symbol, where(op), moved, flops)


def _count(block: Block, times: float, accesses: dict[SSAValue, float]) -> float:
    """Float operations, as if each loop ran its longest and each branch half of the time."""
    flops = 0.0
    for op in block.ops:
        flops += times * _FLOPS.get(type(op), 0)
        if isinstance(op, loop.LoadOp | loop.StoreOp):
            accesses[op.array] += times
        inner = times / 2 if isinstance(op, loop.IfOp) else times
        if isinstance(op, loop.LoopOp):
            inner *= max(min((stop - op.start).high for stop in op.stops), 0)
        flops += sum(_count(region.block, inner, accesses) for region in op.regions)
    return flops


class Profile:
    def __init__(self) -> None:
        from xhlo.runtime.loader import Library

        self.steps: list[Step] = []
        self._library = Library(_LAP.replace("CLOCK", str(time.CLOCK_MONOTONIC)), ["lap", "rows"])
        self._rows = np.zeros((0, 2), np.int64)
        register_custom_call(_TARGET, self._library["lap"])

    def passes(self, module: ModuleOp | None = None) -> list[ModulePass]:
        """The CPU's pipeline, or what `module` has left of it, and then the laps."""
        return [*passes_to("buffers", module or ModuleOp([]), "cpu"), InsertLapsPass(self)]

    def start(self) -> None:
        self._rows = np.zeros((len(self.steps) + 1, 2), np.int64)
        ctypes.c_void_p.from_address(self._library["rows"]).value = self._rows.ctypes.data

    @property
    def flops(self) -> float:
        """Of all runs so far."""
        return sum(
            step.flops * calls for step, calls in zip(self.steps, self._rows[1:, 1], strict=True)
        )

    def report(self, runs: int) -> str:
        """The mean over all runs, slowest first. Each array counts once towards the bytes."""
        rows = sorted(
            zip(self._rows[1:].tolist(), self.steps, strict=True), key=lambda row: -row[0][0]
        )
        total = sum(nanoseconds for (nanoseconds, _), _ in rows) or 1
        lines = [
            f"{'kernel':16}{'calls':>8}{'ms':>10}{'share':>7}{'GB/s':>8}{'GFLOP/s':>9}  source"
        ]
        for (nanoseconds, calls), step in rows:
            rate = calls / max(nanoseconds, 1)
            lines.append(
                f"{step.name:16}{calls / runs:8g}{nanoseconds / runs / 1e6:10.3f}"
                f"{nanoseconds / total:7.0%}{step.bytes * rate:8.1f}"
                f"{step.flops * rate:9.1f}  {step.place}"
            )
        return "\n".join(lines)
