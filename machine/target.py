"""The machine model. It is an attribute of the module, where every pass finds it.

The defaults are those of a core with AVX2, and of a large GPU such as an H100. Choosers and
fusion's cost model derive their numbers from these fields, so a model with tiny caches and free
threads takes a small program down the paths for large ones.
"""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from xhlo.dialects.ir.op import SettingAttr
from xhlo.dialects.ir.places import place_of
from xhlo.errors import InvalidProgramError

ATTRIBUTE = "hlo.target"

MOST_TASKS = 512
"""Enough to balance some dozens of cores."""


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
    dot_fields: int = 1
    """The small integers in a word of 32 bits whose products one instruction adds up."""
    gpu_arch: str = "sm_80"
    has_cublas: bool = False
    has_lapack: bool = True
    fast_math: bool = False
    ranks: int = 0
    """How many processes run the module together. 0 means as many as it declares devices."""

    line_bytes: int = 64
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    cores: int = 2
    fork_cycles: int = 500
    """To hand a loop to one more thread, and to wait for it."""

    gpu_processors: int = 128
    gpu_l2_bytes: int = 32 << 20
    gpu_shared_bytes: int = 48 << 10
    """The shared memory that a block may declare."""
    gpu_launch: int = 1 << 15
    """The time of a launch, as the elements that one block gets through meanwhile."""

    @property
    def is_gpu(self) -> bool:
        return self.platform != "cpu"

    @property
    def lanes(self) -> int:
        """The f32 values in a CPU's vector register."""
        return self.vector_bits // 32

    @property
    def has_quick_maximum(self) -> bool:
        """Whether IEEE 754's maximum is quick on vectors. SSE and AVX2 take three blends."""
        return self.is_gpu or self.vector_registers > 16

    @property
    def uncached_bytes(self) -> int:
        """An array of this size is unlikely to be in a core's own caches."""
        return 2 * self.l2_bytes

    @property
    def sum_block(self) -> int:
        """A float sum starts afresh after this many terms, which keeps its rounding error small."""
        return min(max(self.l1_bytes // 16, 2), 2048)

    def tasks_for(self, work: float, may_follow_cores: bool = False) -> int:
        """Into how many tasks to cut `work` operations on elements. One means no threads.

        A task takes a few times as long as a fork. Wherever tasks hold parts of one sum, their
        number must not follow that of the cores, or results would.
        """
        tasks = int(work // (100 * self.fork_cycles))
        most = max(MOST_TASKS, 16 * self.cores * may_follow_cores)
        return 1 if tasks < 4 else min(tasks, most)

    @property
    def gpu_threads(self) -> int:
        """The most threads that the GPU runs at once."""
        return 2048 * self.gpu_processors

    @property
    def compute_capability(self) -> int:
        """90 for `sm_90`."""
        return int("0" + "".join(filter(str.isdigit, self.gpu_arch)))

    @property
    def has_warp_groups(self) -> bool:
        """Whether it has `wgmma`. Code that uses it runs on no later GPU, hence the `a`."""
        return self.gpu_arch == "sm_90a"

    @property
    def gpu_dynamic_bytes(self) -> int:
        """The shared memory that a launch can give a block, on every GPU that runs the code."""
        return (227 if self.has_warp_groups else 99) << 10

    def attach(self, module: ModuleOp) -> None:
        module.attributes[ATTRIBUTE] = SettingAttr(tuple(vars(self).items()))

    @staticmethod
    def of(op: Operation) -> Target:
        """The target of the module that holds `op`, or that is `op`."""
        module = op
        while parent := module.parent_op():
            module = parent
        attribute = module.attributes.get(ATTRIBUTE)
        if not isinstance(attribute, SettingAttr):
            return Target()
        try:
            # Every pass asks, so the answer is kept on the attribute.
            return vars(attribute).get("target") or _read(attribute)
        except (TypeError, ValueError) as error:
            message = f"{ATTRIBUTE} is malformed: {error}"
            raise InvalidProgramError(message, place_of(module)) from None


def _read(attribute: SettingAttr) -> Target:
    target = Target(**dict[str, Any](attribute.data))
    for field in fields(Target):
        value = getattr(target, field.name)
        is_size = type(value) is int and field.default != 0
        if type(value) is not type(field.default) or (is_size and value < 1):
            raise ValueError(f"{field.name} cannot be {value!r}")
    vars(attribute)["target"] = target
    return target
