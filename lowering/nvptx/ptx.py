# pyright: basic
"""From the device's LLVM IR to PTX, with NVIDIA's math library linked in."""

import os
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from xhlo.errors import ArgumentError, UnsupportedError
from xhlo.lowering.llvm.machine import Backend
from xhlo.machine.target import Target

TRIPLE = "nvptx64-nvidia-cuda"

PTX_VERSIONS = {80: 70, 86: 71, 87: 74, 89: 78, 90: 78, 100: 86, 103: 88, 120: 87, 121: 88}
"""For each architecture, the oldest PTX that has it, so that the oldest driver will do."""


def _toolkits() -> Iterator[Path]:
    """NVIDIA's wheels, and then an installed toolkit."""
    for folder in sys.path:
        yield from sorted(Path(folder, "nvidia").glob("cu*"))
    yield from (Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if name in os.environ)
    yield Path("/usr/local/cuda")


def toolkit_file(relative: str) -> Path:
    """A file of the CUDA toolkit, such as `bin/ptxas`."""
    for toolkit in _toolkits():
        if (toolkit / relative).is_file():
            return toolkit / relative
    raise UnsupportedError(
        f"NVIDIA's {Path(relative).name} is missing; install xhlo[cuda], or set CUDA_HOME"
    )


@cache
def _libdevice() -> bytes:
    return toolkit_file("nvvm/libdevice/libdevice.10.bc").read_bytes()


class PtxMachine(Backend):
    def __init__(self, target: Target) -> None:
        # LLVM would abort on an architecture that it does not know.
        if target.compute_capability not in PTX_VERSIONS:
            known = ", ".join(f"sm_{number}" for number in PTX_VERSIONS)
            raise ArgumentError(f"there is no code for {target.gpu_arch}; choose from {known}")
        version = PTX_VERSIONS[target.compute_capability]
        super().__init__(TRIPLE, cpu=f"sm_{target.compute_capability}", features=f"+ptx{version}")

    def optimize(self, module: llvm.ModuleRef) -> llvm.ModuleRef:
        if any(function.name.startswith("__nv_") for function in module.functions):
            self._link_libdevice(module)
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = options.slp_vectorization = False
        builder = llvm.create_pass_builder(self._machine, options)
        builder.getModulePassManager().run(module, builder)
        return module

    def _link_libdevice(self, module: llvm.ModuleRef) -> None:
        """The linker leaves out what is `linkonce` and unused, which is most of the library."""
        library = self._adopt(llvm.parse_bitcode(_libdevice(), module._context))
        for function in library.functions:
            if not function.is_declaration and function.linkage == llvm.Linkage.external:
                function.linkage = "linkonce_odr"
        module.link_in(library)
        for function in module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr:
                function.linkage = "internal"
