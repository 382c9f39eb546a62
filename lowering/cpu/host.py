"""The CPU's entry function. It calls kernels, and has threads share those with a parallel loop."""

from collections import Counter
from collections.abc import Mapping

from xdsl.dialects import scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from xhlo.dialects import loop
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.types.arrays import bytes_of
from xhlo.lowering.cpu.kernels import CpuKernel
from xhlo.lowering.llvm.host import CONTEXT, Host, field
from xhlo.lowering.llvm.text import Value, integer

NULL = Value("ptr", "null")

MOST_INLINED_LAUNCHES = 4
"""Of one kernel."""

MANY_LOOPS = 8
"""LLVM's time for a function grows faster than its loops, so these each get their own."""

BRIEF = 500
"""Instructions. Beside a longer kernel, a call and the way through memory cost nothing."""


class CpuHost(Host):
    def __init__(self, module: ModuleOp, kernels: Mapping[str, CpuKernel]) -> None:
        super().__init__(module)
        self.kernels, self.uses = kernels, Counter(op.kernel for op in self.launches)
        self.in_registers = {
            value
            for launches in _launches_by_loop(self.entry)
            if sum(kernels[op.kernel].instructions - BRIEF for op in launches) <= 0
            for op in launches
            for value in op.operands
            if isinstance(value.owner, loop.AllocOp) and value.owner.space == "private"
        }
        """The stack's buffers in loops of brief kernels. All kernels that use one are inlined."""
        loops = [op for op in self.entry.body.ops if self._may_stand_apart(op)]
        self.apart = set(loops if len(loops) >= MANY_LOOPS else ())

    def _may_stand_apart(self, op: Operation) -> bool:
        if not isinstance(op, loop.ForOp | scf.WhileOp) or any(x.first_use for x in op.results):
            return False
        return not any(isinstance(x, loop.LaunchOp) and self._is_inlined(x) for x in all_ops(op))

    def _is_inlined(self, op: loop.LaunchOp) -> bool:
        may_be = (
            self.kernels[op.kernel].may_be_inlined and self.uses[op.kernel] <= MOST_INLINED_LAUNCHES
        )
        return may_be and not self.in_registers.isdisjoint(op.operands)

    def launch(self, op: loop.LaunchOp) -> None:
        kernel = self.kernels[op.kernel]
        symbol = kernel.code.symbol
        self.unit.module.parts.setdefault(symbol, kernel.code)
        pointers = [*(self[value] for value in op.operands), *[CONTEXT] * kernel.polls]
        if kernel.tasks:
            job = Value("ptr", f"@{symbol}"), self.pack(pointers), integer(kernel.tasks)
            arguments = [field(self.code, "pool"), *job, CONTEXT if kernel.polls else NULL]
            self.code.call("void", 0, field(self.code, "parallel_for"), arguments)
        elif kernel.tasks is None:
            if is_inlined := self._is_inlined(op):
                self.inlined.setdefault(symbol, kernel.code)
            self.code.call("void", 0, symbol, pointers, " alwaysinline" * is_inlined)
        if kernel.polls:
            self.poll()

    def copy(self, op: loop.CopyOp) -> None:
        arguments = [self[op.target], self[op.source], integer(bytes_of(op.target))]
        self.code.call("void", 0, "llvm.memmove.p0.p0.i64", [*arguments, integer(0, "i1")])


def _launches_by_loop(entry: Operation) -> list[list[loop.LaunchOp]]:
    loops = (op for op in all_ops(entry) if isinstance(op, loop.ForOp | scf.WhileOp))
    return [[op for op in all_ops(each) if isinstance(op, loop.LaunchOp)] for each in loops]
