"""A GPU's entry function. It runs on the CPU, and queues work through `Context.device`."""

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp

from xhlo.dialects import loop
from xhlo.dialects.types.arrays import bytes_of, element_of
from xhlo.lowering.llvm import memory
from xhlo.lowering.llvm.host import ARENA, Host
from xhlo.lowering.llvm.text import Module, Value, Values, integer
from xhlo.lowering.llvm.translator import Unit, llvm_type
from xhlo.lowering.nvptx.device import RULES
from xhlo.lowering.nvptx.translator import (
    MOST_PARAMETERS,
    define_kernel,
    define_table_writer,
    geometry_of,
)
from xhlo.runtime.cuda.abi import SCALAR, Device, DeviceProgram, Kernel


class CudaHost(Host):
    def __init__(self, module: ModuleOp) -> None:
        super().__init__(module)
        self.program = self.device_program = DeviceProgram()
        self.device = Unit(Module(), RULES, self.unit.target, self.unit.functions)
        self.numbers: dict[str, int] = {}
        """Each kernel's position among those of the program."""
        self.scalar = self.code.alloca(16)
        widest = max((len(op.operands) for op in self.launches), default=0)
        self.table_bytes = 8 * max(widest - MOST_PARAMETERS, 0)

    def translate(self) -> DeviceProgram:
        super().translate()
        self.program.arena_bytes += self.table_bytes
        self.program.device_ir = str(self.device.module)
        return self.device_program

    def launch(self, op: loop.LaunchOp) -> None:
        kernel = self.kernels[op.kernel]
        buffers = [self[value] for value in op.operands]
        reaches = [bytes_of(argument) for argument in kernel.block.args]
        if rest := buffers[MOST_PARAMETERS:]:
            buffers[MOST_PARAMETERS:] = [self._write_table(rest)]
            reaches[MOST_PARAMETERS:] = [8 * len(rest)]
        if kernel.symbol not in self.numbers:
            blocks, threads = geometry_of(kernel)
            define_kernel(self.device, kernel, threads, self.overlapping[kernel.symbol])
            self._register(kernel.symbol, blocks, threads, reaches)
        self._call("launch", integer(self.numbers[kernel.symbol]), self.pack(buffers))

    def _register(self, symbol: str, blocks: int, threads: int, reaches: Sequence[int]) -> None:
        self.numbers[symbol] = len(self.numbers)
        kernel = Kernel(symbol, (blocks, 1, 1), (threads, 1, 1), tuple(reaches))
        self.device_program.kernels.append(kernel)

    def _write_table(self, buffers: Values) -> Value:
        """Leaves addresses at the end of the arena. Kernels do it, as a graph can replay those."""
        table = self.code.offset(ARENA, "i8", integer(self.program.arena_bytes))
        for first in range(0, len(buffers), MOST_PARAMETERS):
            entries = buffers[first : first + MOST_PARAMETERS]
            symbol = f"write_{len(entries)}_addresses"
            if symbol not in self.numbers:
                define_table_writer(self.device, symbol, len(entries))
                self._register(symbol, 1, 1, [8 * len(entries), *[SCALAR] * len(entries)])
            part = self.code.offset(table, "ptr", integer(first))
            self._call("launch", integer(self.numbers[symbol]), self.pack([part, *entries]))
        return table

    def copy(self, op: loop.CopyOp) -> None:
        self._call("copy", self[op.target], self[op.source], integer(bytes_of(op.target)))

    def read(self, op: loop.LoadOp) -> Value:
        stored, alignment, address, _ = memory.locate(op, self)
        self._call("read", self.scalar, address, integer(element_of(op.array).size))
        value = self.code.load(stored, self.scalar, alignment)
        return memory.from_memory(value, llvm_type(op.result.type), self)

    def _call(self, name: str, *arguments: Value) -> None:
        device = self.field("device")
        function = self.item(device, getattr(Device, name).offset // 8)
        self.check(self.code.call("i32", 0, function, [device, *arguments]))
