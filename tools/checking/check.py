"""What is to be compared, and how."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xhlo.driver.options import INTERPRETER, platform_named, resolve_target
from xhlo.driver.pass_names import names_in
from xhlo.driver.stages import target_for
from xhlo.errors import ArgumentError
from xhlo.machine.target import Target
from xhlo.tools.watching import PassRunner


@dataclass(frozen=True)
class Check:
    """The flags of `hlo-run`. What is None follows from the module."""

    passes: Sequence[ModulePass] = field(default_factory=list[ModulePass])
    platform: str | None = None
    reference_platform: str | None = None
    abs_error_bound: float | None = None
    rel_error_bound: float | None = None
    trials: int | None = None
    seed: int = 0
    timeout: float | None = None
    fast_math: bool = False
    cpu: str | None = None
    gpu_arch: str | None = None
    xla_disable_hlo_passes: str = ""
    options: Mapping[str, Any] = field(default_factory=dict[str, Any])
    """More for `xhlo.compile`."""

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 1 << 64:
            raise ArgumentError("the seed must be from 0 to 2**64 - 1")
        if not all(x is None or x >= 0 for x in (self.abs_error_bound, self.rel_error_bound)):
            raise ArgumentError("an error bound cannot be negative")
        if not (self.trials is None or (type(self.trials) is int and 0 < self.trials < 1e9)):
            raise ArgumentError("the number of trials must be a positive integer")
        if not (self.timeout is None or 0 < self.timeout < 1e9):
            raise ArgumentError("the timeout must be positive")
        for name in "platform", "reference_platform":
            if given := getattr(self, name):
                object.__setattr__(self, name, platform_named(given))
        resolve_target(cpu=self.cpu, gpu_arch=self.gpu_arch)
        names_in(self.xla_disable_hlo_passes)

    @property
    def pass_runner(self) -> PassRunner:
        """One that skips the disabled passes, and that nobody watches."""
        return PassRunner([], names_in(self.xla_disable_hlo_passes))

    def target_of(self, module: ModuleOp, platform: str | None) -> Target:
        platform = None if platform == INTERPRETER else platform
        options = {"cpu": self.cpu, "gpu_arch": self.gpu_arch}
        return target_for(module, platform=platform, fast_math=self.fast_math, **options)
