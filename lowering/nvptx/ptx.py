"""From a GPU's LLVM IR to PTX."""

from xhlo.errors import ArgumentError
from xhlo.lowering.llvm.machine import Backend
from xhlo.lowering.llvm.pieces import key_of
from xhlo.lowering.nvptx.libdevice import with_libdevice
from xhlo.machine.target import Target

TRIPLE = "nvptx64-nvidia-cuda"

PTX_VERSIONS = {
    "sm_80": 70, "sm_86": 71, "sm_87": 74, "sm_89": 78, "sm_90": 78, "sm_90a": 80,
    "sm_100": 86, "sm_103": 88, "sm_120": 87, "sm_121": 88,
}  # fmt: skip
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
        arch = target.gpu_arch if target.has_warp_groups else f"sm_{target.compute_capability}"
        # LLVM would abort on an architecture that it does not know.
        if arch not in PTX_VERSIONS:
            known = ", ".join(PTX_VERSIONS)
            raise ArgumentError(f"there is no code for {target.gpu_arch}; choose from {known}")
        super().__init__(TRIPLE, cpu=arch, features=f"+ptx{PTX_VERSIONS[arch]}")
