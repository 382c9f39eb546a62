"""Translates a GPU's kernels, each to a module of its own."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from xhlo.dialects import hlo, loop
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.arrays import bytes_of
from xhlo.errors import InvalidProgramError
from xhlo.lowering.llvm.pieces import GLOBAL
from xhlo.lowering.llvm.storage import INVARIANT
from xhlo.lowering.llvm.text import Function, Module, Value, integer
from xhlo.lowering.llvm.translator import Unit
from xhlo.lowering.nvptx.device import DEVICE_RULES
from xhlo.lowering.nvptx.memory import DeviceTranslator
from xhlo.machine.target import Target
from xhlo.runtime.cuda.abi import BUFFER_ALIGNMENT, SCALAR, Kernel

MOST_PARAMETERS = 500
"""Parameters may take 4 KiB. A kernel with more buffers gets the rest through a table."""

TABLE = Value("ptr", "%table")

LONGEST = {"block": (1 << 31) - 1, "thread": 1024}

_VARIABLE = re.compile(r"^@(\S+) = internal ", re.MULTILINE)


@dataclass(frozen=True)
class DeviceKernel:
    """A kernel's code depends on nothing but its body, the target, and which buffers are one."""

    launch: Kernel
    ir: str
    """For buffers that are all distinct: they are `noalias`, and loads of inputs are invariant."""
    inputs: int = 0
    """How many buffers it only reads. They come first."""
    may_overwrite: bool = False
    """Whether a launch on tensors lets a result take the buffer of an input."""

    @property
    def size(self) -> int:
        return len(self.ir)

    def ir_with(self, aliased: Collection[int]) -> str:
        """The code for launches that pass these buffers twice. It makes no promise about them."""
        ir = self.ir
        for name in (_buffer(k).name for k in aliased):
            ir = re.sub(rf"noalias (?={name}\b)|{re.escape(INVARIANT)} ; {name}\b", "", ir)
        return ir


def translate_kernels(module: ModuleOp) -> dict[str, DeviceKernel]:
    target, functions = Target.of(module), hlo.functions_of(module, with_helpers=True)
    launches = (op for op in hlo.entry_of(module).body.ops if isinstance(op, loop.LaunchOp))
    overwriting = {op.kernel for op in launches if op.reuses}
    return {
        name: _translate(op, Unit(Module(), DEVICE_RULES, target, functions), name in overwriting)
        for name, op in loop.kernels_of(module).items()
    }


def _buffer(position: int) -> Value:
    return Value("ptr", f"%buffer{position}")


def _translate(kernel: loop.KernelOp, unit: Unit, may_overwrite: bool) -> DeviceKernel:
    arguments, (blocks, threads) = kernel.block.args, _geometry(kernel)
    buffers = [_buffer(arg.index) for arg in arguments]
    direct = zip(buffers[:MOST_PARAMETERS], arguments, strict=False)
    sizes = {
        f"ptr align {BUFFER_ALIGNMENT} noalias {buffer.name}": bytes_of(arg)
        for buffer, arg in direct
    }
    if rest := buffers[MOST_PARAMETERS:]:
        sizes[str(TABLE)] = 8 * len(rest)
    code = _begin(unit.module, kernel.symbol, sizes)
    code.heading += f' "nvvm.minctasm"="{kernel.resident}"' * bool(kernel.resident)
    code.heading += f' "nvvm.reqntid"="{threads}"'
    for k, buffer in enumerate(rest):
        code.line(f"{buffer.name} = load ptr, {code.offset(TABLE, 'ptr', integer(k))}, align 8")
    t = DeviceTranslator(unit, code)
    t.unchanging = set(kernel.inputs)
    t.run(kernel.body, buffers)
    code.line("ret void")
    launch = Kernel(kernel.symbol, blocks, threads, tuple(sizes.values()), _shared_bytes(kernel))
    ir = _with_own_variables(str(unit.module), kernel.symbol)
    return DeviceKernel(launch, ir, len(kernel.inputs), may_overwrite)


def table_writer(count: int) -> DeviceKernel:
    """A kernel for one thread, which takes a table and `count` addresses to store in it."""
    entries = [Value("i64", f"%entry{k}") for k in range(count)]
    sizes = {str(TABLE): 8 * count} | dict.fromkeys(map(str, entries), SCALAR)
    code = _begin(Module(), symbol := f"write_{count}_addresses", sizes)
    for k, entry in enumerate(entries):
        code.store(entry, code.offset(TABLE, "i64", integer(k)), 8)
    code.line("ret void")
    return DeviceKernel(Kernel(symbol, 1, 1, tuple(sizes.values())), str(code.module))


def _begin(module: Module, symbol: str, parameters: Collection[str]) -> Function:
    return Function(module, symbol, f"ptx_kernel void @{symbol}({', '.join(parameters)}) nounwind")


def _with_own_variables(ir: str, symbol: str) -> str:
    """Names shared buffers after their kernel, so that the modules of all kernels can be joined."""
    names = {name: f"{symbol}_{name}" for name in _VARIABLE.findall(ir)}
    return GLOBAL.sub(lambda found: f"@{names.get(found[1], found[1])}", ir)


def _shared_bytes(kernel: loop.KernelOp) -> int:
    allocs = (op for op in all_ops(kernel) if isinstance(op, loop.AllocOp) and op.offset >= 0)
    return max((op.offset + bytes_of(op.result) for op in allocs), default=0)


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
