"""Writes one kernel as a function of the device's module."""

from collections.abc import Collection

from xdsl.dialects.builtin import TensorType
from xdsl.ir import SSAValue

from xhlo.dialects import loop
from xhlo.dialects.ir.graph import all_ops
from xhlo.dialects.ir.places import place_of
from xhlo.errors import InvalidProgramError
from xhlo.lowering.llvm.text import Function, Value, integer
from xhlo.lowering.llvm.translator import Translator, Unit

MOST_PARAMETERS = 500
"""Parameters may take 4 KiB. A kernel with more buffers gets the rest through a table."""

TABLE = Value("ptr", "%table")

LONGEST = {"block": (1 << 31) - 1, "thread": 1024}


def geometry_of(kernel: loop.KernelOp) -> tuple[int, int]:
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


class KernelTranslator(Translator):
    def __init__(self, unit: Unit, code: Function, unchanging: Collection[SSAValue] = ()) -> None:
        super().__init__(unit, code)
        self.unchanging = unchanging
        """The arrays that nothing writes to while the kernel runs."""


def define_kernel(unit: Unit, kernel: loop.KernelOp, threads: int, shared: Collection[int]) -> None:
    """`shared` lists the arguments that may be the same buffer as one that the kernel writes."""
    arguments = kernel.block.args
    buffers = [Value("ptr", f"%buffer{k}") for k in range(min(len(arguments), MOST_PARAMETERS))]
    parameters = [
        str(buffer) if k in shared else f"ptr noalias {buffer.name}"
        for k, buffer in enumerate(buffers)
    ] + [str(TABLE)] * (len(arguments) > MOST_PARAMETERS)
    heading = f"ptx_kernel void @{kernel.symbol}({', '.join(parameters)}) nounwind"
    heading += f' "nvvm.minctasm"="{kernel.resident}"' * bool(kernel.resident)
    code = Function(unit.module, kernel.symbol, f'{heading} "nvvm.reqntid"="{threads}"')
    for k in range(len(arguments) - MOST_PARAMETERS):
        buffers.append(code.load("ptr", code.offset(TABLE, "ptr", integer(k)), 8))
    inputs = {a for a in arguments if isinstance(a.type, TensorType) and a.index not in shared}
    KernelTranslator(unit, code, inputs).run(kernel.body, buffers)
    code.line("ret void")


def define_table_writer(unit: Unit, symbol: str, count: int) -> None:
    """A kernel for one thread, which stores its `count` further parameters in the first."""
    entries = [Value("i64", f"%entry{k}") for k in range(count)]
    heading = f"ptx_kernel void @{symbol}({', '.join(map(str, [TABLE, *entries]))}) nounwind"
    code = Function(unit.module, symbol, heading)
    for k, entry in enumerate(entries):
        code.store(entry, code.offset(TABLE, "i64", integer(k)), 8)
    code.line("ret void")
