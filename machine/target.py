"""The platform and its options. They are an attribute of the module, where passes find them."""

from __future__ import annotations

from dataclasses import asdict, dataclass

from xdsl.dialects.builtin import ModuleOp

from xhlo.dialects.ir.op import SettingAttr
from xhlo.errors import InvalidProgramError

ATTRIBUTE = "hlo.target"


@dataclass(frozen=True)
class Target:
    platform: str = "cpu"
    """`cpu`, `cuda` or `cuda-sim`."""
    triple: str = ""
    cpu: str = ""
    """LLVM's name of the processor. With `triple`, empty means the host."""
    vector_bits: int = 256
    vector_registers: int = 16
    has_fma: bool = True
    gpu_arch: str = "sm_80"
    has_cublas: bool = False
    fast_math: bool = False
    ranks: int = 0
    """How many processes run the module together. 0 means as many as it declares devices."""

    @property
    def is_gpu(self) -> bool:
        return self.platform != "cpu"

    @property
    def lanes(self) -> int:
        """The f32 values in a CPU's vector register."""
        return self.vector_bits // 32

    @property
    def has_quick_maximum(self) -> bool:
        """For IEEE 754's maximum on vectors. SSE and AVX2 take a chain of three blends."""
        return self.is_gpu or self.vector_registers > 16

    @property
    def compute_capability(self) -> int:
        """90 for `sm_90`."""
        return int("0" + "".join(filter(str.isdigit, self.gpu_arch)))

    def attach(self, module: ModuleOp) -> None:
        module.attributes[ATTRIBUTE] = SettingAttr(tuple(asdict(self).items()))

    @staticmethod
    def of(module: ModuleOp) -> Target:
        attribute = module.attributes.get(ATTRIBUTE)
        try:
            return (
                Target(**dict(attribute.data)) if isinstance(attribute, SettingAttr) else Target()
            )
        except (TypeError, ValueError) as error:
            raise InvalidProgramError(f"{ATTRIBUTE} is malformed: {error}") from None
