"""The last step that knows of the IR: a module at stage `buffers` becomes LLVM IR."""

from xdsl.dialects.builtin import ModuleOp

from xhlo.lowering.cpu.host import CpuHost
from xhlo.lowering.nvptx.host import CudaHost
from xhlo.machine.target import Target
from xhlo.runtime.abi import Program


def translate(module: ModuleOp) -> Program:
    return (CudaHost if Target.of(module).is_gpu else CpuHost)(module).translate()
