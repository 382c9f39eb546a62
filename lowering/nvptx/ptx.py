"""From a GPU's LLVM IR to PTX."""

from xhlo.errors import ArgumentError
from xhlo.lowering.llvm.machine import Backend
from xhlo.lowering.llvm.pieces import key_of
from xhlo.lowering.nvptx.libdevice import with_libdevice
from xhlo.machine.target import Target

TRIPLE = "nvptx64-nvidia-cuda"

PTX_VERSIONS = {80: 70, 86: 71, 87: 74, 89: 78, 90: 78, 100: 86, 103: 88, 120: 87, 121: 88}
"""For each architecture, the oldest PTX that has it, so that the oldest driver will do."""


class DeviceModule:
    """A kernel's module, as the generator takes it."""

    def __init__(self, ir: str) -> None:
        self._ir = with_libdevice(ir)
        self.key = key_of(self._ir)

    def alone(self) -> str:
        return self._ir


class PtxMachine(Backend):
    level, passes, makes_objects = 2, (), False

    def __init__(self, target: Target) -> None:
        # LLVM would abort on an architecture that it does not know.
        if target.compute_capability not in PTX_VERSIONS:
            known = ", ".join(f"sm_{number}" for number in PTX_VERSIONS)
            raise ArgumentError(f"there is no code for {target.gpu_arch}; choose from {known}")
        version = PTX_VERSIONS[target.compute_capability]
        super().__init__(TRIPLE, cpu=f"sm_{target.compute_capability}", features=f"+ptx{version}")
