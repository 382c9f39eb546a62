"""Gives each fusion the loops that its schedule describes."""

from collections import Counter
from collections.abc import Mapping

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.utils.exceptions import VerifyException

from xhlo.dialects import hlo, loop
from xhlo.dialects.hlo.fusion import Schedule
from xhlo.dialects.hlo.program import fusions_of
from xhlo.dialects.ir.graph import replace
from xhlo.dialects.ir.op import require
from xhlo.dialects.ir.places import place_of
from xhlo.errors import InvalidProgramError
from xhlo.lowering.kernel.fusion import FusionLowering, Skeleton
from xhlo.lowering.schedule.choose import Scheduler
from xhlo.machine.target import Target


class LowerFusionsPass(ModulePass):
    """Replaces each fusion with launches of kernels, by the skeleton that its schedule names.

        %y = hlo.fusion %x schedule = #hlo.nest<     =>   %y = loop.launch %x kernel = "loop_1"
               loops = [64], order = [0], lanes = 8>      loop.kernel symbol = "loop_1" {
                                                            loop.for vector %i = 0 to 64 lanes 8 {
                                                              %e = loop.element %body[%i]

    A skeleton says only where elements are needed, and leaves the fusion's ops in the kernel. It
    decides nothing: a fusion that has no schedule gets the one of `hlo-choose-schedules`.
    """

    name = "hlo-lower-fusions"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        lowering = _Lowering(op)
        for fusion in fusions_of(op):
            lowering.lower(fusion)


class _Lowering:
    def __init__(self, module: ModuleOp) -> None:
        self.module, self.target = module, Target.of(module)
        self.scheduler, self.skeletons = Scheduler(self.target), _skeletons_for(self.target)
        self.taken, self.counts = set(loop.kernels_of(module)), Counter[str]()

    def new_name(self, stem: str) -> str:
        self.counts[stem] += 1
        name = f"{stem}_{self.counts[stem]}"
        return self.new_name(stem) if name in self.taken else name

    def lower(self, op: hlo.FusionOp) -> None:
        for part in self.scheduler.schedule(op):
            assert part.schedule is not None
            schedule, is_gpu = part.schedule.data, self.target.is_gpu
            try:
                for each in (part, *part.stages):
                    fits = each.schedule and each.schedule.data.for_gpu in (None, is_gpu)
                    require(fits, f"it was not made for the platform {self.target.platform}")
                results = self.skeletons[type(schedule)](FusionLowering(part, self), schedule)
            except VerifyException as reason:
                message = f"the schedule {part.schedule.name} is illegal: {reason}"
                raise InvalidProgramError(message, place_of(part)) from None
            replace(part, results)


def _skeletons_for(target: Target) -> Mapping[type[Schedule], Skeleton]:
    if target.is_gpu:
        from xhlo.lowering.nvptx.skeletons import SKELETONS
    else:
        from xhlo.lowering.cpu.skeletons import SKELETONS

    return SKELETONS
