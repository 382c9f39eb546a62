"""The text of the stages after `buffers`."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from xhlo.errors import ArgumentError
from xhlo.lowering.llvm.machine import Machine
from xhlo.lowering.llvm.program import Program
from xhlo.machine.target import Target

Step = Callable[[str], AbstractContextManager[object]]
"""Is entered round each of LLVM's steps, with its name."""


def listing(program: Program, target: Target, stage: str, step: Step = nullcontext) -> str:
    """On a GPU it is of the device's code, but `asm` is always the host's."""
    if target.is_gpu and stage != "asm":
        from xhlo.lowering.nvptx.libdevice import with_libdevice
        from xhlo.lowering.nvptx.ptx import PtxMachine

        machine, ir = PtxMachine(target), program.device_ir
        ir = ir if stage == "llvm-before-optimizations" else with_libdevice(ir)
    elif stage == "ptx":
        raise ArgumentError("the stage ptx needs --platform=cuda")
    else:
        machine, ir = Machine(target), program.host_ir
    with step("llvm-parse"):
        module = machine.parse(ir)
    if stage != "llvm-before-optimizations":
        with step("llvm-optimize"):
            machine.optimize(module)
    if stage in ("asm", "ptx"):
        with step("llvm-generate-code"):
            return machine.assembly(module)
    with step("print"):
        return str(module)
