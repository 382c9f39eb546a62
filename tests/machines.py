"""Machine models for tests, and a pass that puts one on a module."""

from dataclasses import dataclass, replace

from xdsl.passes import ModulePass

from xhlo.machine.target import Target
from xhlo.pipelines import pipeline

SMALL = {
    "line_bytes": 8,
    "l1_bytes": 256,
    "l2_bytes": 2048,
    "fork_cycles": 1,
    "gpu_processors": 2,
    "gpu_l2_bytes": 4,
    "gpu_launch": 32,
}
"""On this one, small programs take the paths for large ones: threads, blocks, tiles and splits."""


@dataclass(frozen=True)
class OnMachinePass(ModulePass):
    """LLVM splits vectors that are too wide, so the host can run the code for any model."""

    name = "on-machine"
    fields: dict

    def apply(self, ctx, op):
        replace(Target.of(op), **self.fields).attach(op)


def pipeline_on(platform="cpu", **fields):
    return [OnMachinePass(fields), *pipeline(platform)]
