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
            may_be = kernel.may_be_inlined and self.uses[op.kernel] <= MOST_INLINED_LAUNCHES
            if is_inlined := may_be and not self.in_registers.isdisjoint(op.operands):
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
