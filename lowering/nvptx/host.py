"""A GPU's entry function. It runs on the CPU, and queues work through `Context.device`."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from xdsl.dialects.builtin import ModuleOp

from xhlo.dialects import loop
from xhlo.dialects.types.arrays import bytes_of
from xhlo.lowering.llvm.host import ARENA, Host
from xhlo.lowering.llvm.program import Program
from xhlo.lowering.llvm.text import Value, Values, integer
from xhlo.lowering.llvm.translator import Rules
from xhlo.lowering.nvptx.control_flow import ControlFlow, request
from xhlo.lowering.nvptx.kernels import MOST_PARAMETERS, DeviceKernel, table_writer


class CudaHost(Host):
    def __init__(self, module: ModuleOp, kernels: Mapping[str, DeviceKernel]) -> None:
        super().__init__(module)
        self.kernels = kernels
        self.aliased = defaultdict[str, set[int]](set)
        """For each kernel, the arguments that some launch passes twice, once to be written."""
        for op in self.launches:
            uses, written = Counter(op.operands), set(op.operands[kernels[op.kernel].inputs :])
            self.aliased[op.kernel].update(
                k for k, value in enumerate(op.operands) if uses[value] > 1 and value in written
            )
        self.rules = Rules(self.rules | ControlFlow(self).rules)
        self.launched: dict[str, tuple[int, DeviceKernel]] = {}
        """The program's kernels, each with its position among them."""
        widest = max((len(op.operands) for op in self.launches), default=0)
        self.table_bytes = 8 * max(widest - MOST_PARAMETERS, 0)

    def translate(self) -> Program:
        program = super().translate()
        program.arena_bytes += self.table_bytes
        for symbol, (_, kernel) in self.launched.items():
            program.device_kernels.append(kernel.launch)
            program.device_modules.append(kernel.ir_with(self.aliased[symbol]))
        return program

    def launch(self, op: loop.LaunchOp) -> None:
        buffers = [self[value] for value in op.operands]
        if rest := buffers[MOST_PARAMETERS:]:
            buffers[MOST_PARAMETERS:] = [self._write_table(rest)]
        self._launch(self.kernels[op.kernel], buffers)

    def _launch(self, kernel: DeviceKernel, arguments: Values) -> None:
        number, _ = self.launched.setdefault(kernel.launch.symbol, (len(self.launched), kernel))
        request(self, "launch", integer(number), self.pack(arguments))

    def _write_table(self, buffers: Values) -> Value:
        """Stores the addresses of buffers in a table at the end of the arena, and gives the table.

        Small kernels do the storing, so that a CUDA graph can replay it.
        """
        table = self.code.offset(ARENA, "i8", integer(self.arena_bytes))
        for first in range(0, len(buffers), MOST_PARAMETERS):
            entries = buffers[first : first + MOST_PARAMETERS]
            part = self.code.offset(table, "ptr", integer(first))
            self._launch(table_writer(len(entries)), [part, *entries])
        return table

    def copy(self, op: loop.CopyOp) -> None:
        request(self, "copy", self[op.target], self[op.source], integer(bytes_of(op.target)))
