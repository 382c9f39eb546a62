"""A GPU's entry function, and its kernels in a module of their own.

The entry function runs on the CPU, and queues work through `Context.device`.
"""

from collections import Counter
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp

from xhlo.dialects import loop
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.arrays import bytes_of
from xhlo.errors import InvalidProgramError
from xhlo.lowering.llvm.host import ARENA, Host, field, item
from xhlo.lowering.llvm.memory import from_memory
from xhlo.lowering.llvm.program import Program
from xhlo.lowering.llvm.text import Function, Module, Value, Values, integer
from xhlo.lowering.llvm.translator import Rules
from xhlo.lowering.nvptx.device import DEVICE_RULES
from xhlo.lowering.nvptx.memory import DeviceTranslator
from xhlo.runtime.cuda.abi import SCALAR, Device, Kernel

MOST_PARAMETERS = 500
"""Parameters may take 4 KiB. A kernel with more buffers gets the rest through a table."""

TABLE = Value("ptr", "%table")

LONGEST = {"block": (1 << 31) - 1, "thread": 1024}


def _geometry(kernel: loop.KernelOp) -> tuple[int, int]:
    """The number of blocks, and of threads in each."""
    lengths: dict[str, int] = {}
    for op in all_ops(kernel):
        if isinstance(op, loop.LoopOp) and op.kind in LONGEST:
            length = op.trip_count or 0
            if op.start.high or not 0 < length <= LONGEST[op.kind] or op.kind in lengths:
                message = f"a kernel has one {op.kind} loop, from 0 to at most {LONGEST[op.kind]}"
                raise InvalidProgramError(message, place_of(kernel))
            lengths[op.kind] = length
    return lengths.get("block", 1), lengths.get("thread", 1)


class CudaHost(Host):
    def __init__(self, module: ModuleOp) -> None:
        super().__init__(module)
        self.kernels, self.defined = loop.kernels_of(module), list[Kernel]()
        self.aliased: dict[str, set[int]] = {symbol: set() for symbol in self.kernels}
        """For each kernel, the arguments that some launch passes twice, once to be written."""
        for op in self.launches:
            uses = Counter(op.operands)
            written = set(op.operands[len(self.kernels[op.kernel].inputs) :])
            self.aliased[op.kernel].update(
                k for k, value in enumerate(op.operands) if uses[value] > 1 and value in written
            )
        self.device = replace(self.unit, module=Module(), rules=DEVICE_RULES)
        self.rules = Rules(self.rules)
        self.rules[loop.LoadOp] = lambda op, host: host.read(op)
        self.numbers: dict[str, int] = {}
        """Each kernel's position among those of the program."""
        self.staging = self.code.alloca(16)
        """Receives a scalar that is read from the device."""
        widest = max((len(op.operands) for op in self.launches), default=0)
        self.table_bytes = 8 * max(widest - MOST_PARAMETERS, 0)

    def translate(self) -> Program:
        program = super().translate()
        program.arena_bytes += self.table_bytes
        program.device_ir, program.device_kernels = str(self.device.module), self.defined
        return program

    def parameters(self, kernel: loop.KernelOp) -> tuple[list[Value], list[str]]:
        """A kernel's buffers, and their declarations, with `noalias` where every launch allows."""
        buffers = [Value("ptr", f"%buffer{arg.index}") for arg in kernel.block.args]
        aliased, each = self.aliased[kernel.symbol], enumerate(buffers)
        return buffers, [f"ptr{' noalias' * (k not in aliased)} {b.name}" for k, b in each]

    def launch(self, op: loop.LaunchOp) -> None:
        buffers = [self[value] for value in op.operands]
        if rest := buffers[MOST_PARAMETERS:]:
            buffers[MOST_PARAMETERS:] = [self._write_table(rest)]
        if op.kernel not in self.numbers:
            self._define(self.kernels[op.kernel])
        self._call("launch", integer(self.numbers[op.kernel]), self.pack(buffers))

    def _define(self, kernel: loop.KernelOp) -> None:
        symbol, arguments = kernel.symbol, kernel.block.args
        (buffers, declared), (blocks, threads) = self.parameters(kernel), _geometry(kernel)
        parameters = dict(zip(declared[:MOST_PARAMETERS], map(bytes_of, arguments), strict=False))
        if extra := len(buffers[MOST_PARAMETERS:]):
            parameters[str(TABLE)] = 8 * extra
        code = self._begin(symbol, blocks, threads, parameters)
        code.heading += f' "nvvm.minctasm"="{kernel.resident}"' * bool(kernel.resident)
        code.heading += f' "nvvm.reqntid"="{threads}"'
        for k in range(extra):
            entry = code.offset(TABLE, "ptr", integer(k))
            buffers[MOST_PARAMETERS + k] = code.load("ptr", entry, 8)
        t = DeviceTranslator(self.device, code)
        t.unchanging = set(kernel.inputs) - {arguments[k] for k in self.aliased[symbol]}
        t.run(kernel.body, buffers)
        code.line("ret void")

    def _begin(self, symbol: str, blocks: int, threads: int, sizes: dict[str, int]) -> Function:
        """Adds a kernel to the program. `sizes` gives each parameter the bytes it points to."""
        self.numbers[symbol] = len(self.numbers)
        self.defined.append(Kernel(symbol, blocks, threads, tuple(sizes.values())))
        heading = f"ptx_kernel void @{symbol}({', '.join(sizes)}) nounwind"
        return Function(self.device.module, symbol, heading)

    def _write_table(self, buffers: Values) -> Value:
        """Stores the addresses of buffers in a table at the end of the arena, and gives the table.

        Small kernels do the storing, so that a CUDA graph can replay it.
        """
        table = self.code.offset(ARENA, "i8", integer(self.arena_bytes))
        for first in range(0, len(buffers), MOST_PARAMETERS):
            entries = buffers[first : first + MOST_PARAMETERS]
            symbol = f"write_{len(entries)}_addresses"
            if symbol not in self.numbers:
                self._define_table_writer(symbol, len(entries))
            part = self.code.offset(table, "ptr", integer(first))
            self._call("launch", integer(self.numbers[symbol]), self.pack([part, *entries]))
        return table

    def _define_table_writer(self, symbol: str, count: int) -> None:
        """Writes a kernel for one thread, which takes a table and `count` addresses to store."""
        entries = [Value("i64", f"%entry{k}") for k in range(count)]
        sizes = {str(TABLE): 8 * count} | dict.fromkeys(map(str, entries), SCALAR)
        code = self._begin(symbol, 1, 1, sizes)
        for k, entry in enumerate(entries):
            code.store(entry, code.offset(TABLE, "i64", integer(k)), 8)
        code.line("ret void")

    def copy(self, op: loop.CopyOp) -> None:
        self._call("copy", self[op.target], self[op.source], integer(bytes_of(op.target)))

    def read(self, op: loop.LoadOp) -> Value:
        """Copies a scalar that control flow depends on from the device, and loads it."""
        access = self.access(op.array, op.offset)
        self._call("read", self.staging, access.address(), integer(access.element.size))
        return from_memory(access._replace(base=self.staging).load(), op.array, self)

    def _call(self, name: str, *arguments: Value) -> None:
        device = field(self.code, "device")
        function = item(self.code, device, getattr(Device, name).offset // 8)
        self.check(self.code.call("i32", 0, function, [device, *arguments]))
