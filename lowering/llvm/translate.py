"""The last step that knows of the IR: a module at stage `buffers` becomes LLVM IR."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from xdsl.dialects.builtin import ModuleOp

from xhlo.lowering.cpu import kernels as cpu
from xhlo.lowering.cpu.host import CpuHost
from xhlo.lowering.llvm.program import Program
from xhlo.lowering.llvm.text import Module
from xhlo.machine.target import Target

Kernels: TypeAlias = Mapping[str, Any]
"""By their names, `CpuKernel`s or `DeviceKernel`s."""


def translate(module: ModuleOp) -> Program:
    return translate_entry(module, translate_kernels(module, Module()))


def translate_kernels(module: ModuleOp, shared: Module) -> Kernels:
    """`shared` keeps the functions that the CPU's kernels call. A GPU's each have their own."""
    if Target.of(module).is_gpu:
        from xhlo.lowering.nvptx import kernels as gpu

        return gpu.translate_kernels(module)
    return cpu.translate_kernels(module, shared)


def translate_entry(module: ModuleOp, kernels: Kernels) -> Program:
    if Target.of(module).is_gpu:
        from xhlo.lowering.nvptx.host import CudaHost

        return CudaHost(module, kernels).translate()
    return CpuHost(module, kernels).translate()
