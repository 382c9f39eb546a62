"""The profiles of a GPU's kernels: their times on `cuda`, and their counts on `cuda-sim`."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xhlo.dialects import loop
from xhlo.driver.stages import passes_to
from xhlo.errors import UnsupportedError
from xhlo.machine.target import Target
from xhlo.runtime.cuda import abi
from xhlo.tools.explanation import where
from xhlo.tools.profile import OWN_ROWS, Profile, Row

TIMED_RUNS = 10


class GpuProfile(Profile):
    platform, lap = "cuda", abi.LAP

    def start(self) -> None:
        from xhlo.runtime.cuda.stopwatch import GpuStopwatch

        self._clock = GpuStopwatch(OWN_ROWS + len(self.steps))

    def report(self, runs: int, run: Callable[[], object]) -> str:
        """The least of some further runs, which leaves out those that were not yet a graph.

        What the laps themselves take is subtracted.
        """
        self._clock.take()
        samples = [(run(), self._clock.take())[1] for _ in range(TIMED_RUNS)]
        _, (empty, _), *rows = np.min(samples, axis=0).tolist()
        self._rows = [Row(max(time - empty * calls, 0), calls) for time, calls in rows]
        return super().report(1, run)


@dataclass(frozen=True)
class KeepModulePass(ModulePass):
    name = "keep-module"
    profile: "SimulatorProfile"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        self.profile.module = op


class SimulatorProfile:
    module: ModuleOp
    """At the stage `buffers`, once a function has been compiled with `passes`."""

    def passes(self, module: ModuleOp) -> list[ModulePass]:
        return [*passes_to("buffers", module, "cuda-sim"), KeepModulePass(self)]

    def report(self, runs: int, run: Callable[[], object]) -> str:
        """The counts of one further run, with the kernel that moves most first."""
        from xhlo.lowering.llvm.translate import translate
        from xhlo.lowering.nvptx.resources import Resources, resources_of
        from xhlo.runtime.cuda.simulator.counting import counting

        with counting() as counts:
            run()
        resources = dict[str, Resources]()
        with suppress(UnsupportedError):
            resources = resources_of(translate(self.module), Target.of(self.module))
        kernels = loop.kernels_of(self.module)
        lines = [
            f"{'kernel':16}{'calls':>6}{'sectors':>11}{'needed':>11}{'ratio':>6}"
            f"{'shared':>10}{'conflicts':>10}{'warps':>8}{'divergent':>10}"
            + f"{'registers':>10}{'spills':>7}{'occupancy':>10}" * bool(resources)
            + "  source"
        ]
        for name, own in sorted(counts.items(), key=lambda pair: -pair[1].sectors):
            ratio = own.sectors / own.needed_sectors if own.sectors else 1
            line = (
                f"{name:16}{own.launches:6}{own.sectors:11}{own.needed_sectors:11}{ratio:6.2f}"
                f"{own.shared_passes:10}{own.bank_conflicts:10}{own.warps:8}{own.divergent_warps:10}"
            )
            if found := resources.get(name):
                line += f"{found.registers:10}{found.spilled_bytes:7}{found.occupancy:10.0%}"
            lines.append(line + (f"  {where(kernels[name])}" if name in kernels else ""))
        if counts and not resources:
            lines.append("for registers, spills and occupancy, install xhlo[cuda], which has ptxas")
        return "\n".join(lines)


def profile_for(platform: str) -> Profile | SimulatorProfile:
    return {"cpu": Profile, "cuda": GpuProfile, "cuda-sim": SimulatorProfile}[platform]()
