"""The last step that knows of the IR: a module at stage `buffers` becomes LLVM IR."""

from xdsl.dialects.builtin import ModuleOp

from xhlo.lowering.cpu.host import CpuHost
from xhlo.lowering.cpu.kernels import translate_kernels
from xhlo.lowering.llvm.program import Program
from xhlo.lowering.llvm.text import Module
from xhlo.machine.target import Target


def translate(module: ModuleOp) -> Program:
    if Target.of(module).is_gpu:
        from xhlo.lowering.nvptx.host import CudaHost

        return CudaHost(module).translate()
    return CpuHost(module, translate_kernels(module, Module())).translate()
