"""The pass that gives each fusion a schedule."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from importlib import import_module
from typing import Protocol, cast

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from xhlo.analysis.anchors import TINY, is_worth_lanes, kind_of
from xhlo.analysis.fusion import Fusion, RowStage
from xhlo.dialects import hlo
from xhlo.dialects.hlo.fusion import STREAMING, Schedule
from xhlo.dialects.hlo.program import fusions_of
from xhlo.dialects.hlo.schedules.shared import Straight
from xhlo.dialects.ir.graph import move_before, replace
from xhlo.dialects.types.arrays import count_of, shape_of, squeezed
from xhlo.lowering.kernel.parts import extract, feed
from xhlo.machine.target import Target


class ChooseSchedulesPass(ModulePass):
    """Writes on each fusion how it is to run. A schedule that is there already stays.

        hlo.fusion %x kind = "loop"   =>   hlo.fusion %x kind = "loop" schedule = #hlo.nest<
                                             loops = [65536], order = [0], vector = true,
                                             lanes = 32, tiles = [8192], threads = true>

    A fusion from the input gets the best kind that its contents allow. One that no skeleton can
    run, such as one with results of two shapes, is first taken apart.
    """

    name = "hlo-choose-schedules"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        fusions = fusions_of(op)
        scheduler = Scheduler(Target.of(op), remembers=len(fusions) > 1)
        for fusion in fusions:
            scheduler.schedule(fusion)


class Choosers(Protocol):
    """What the packages `cpu` and `gpu` offer. Each function is pure."""

    def choose(self, fusion: Fusion) -> Schedule | None:
        """A schedule for a fusion, or None if it has to be taken apart."""
        ...

    def choose_stage(self, stage: RowStage, whole: Schedule) -> Schedule: ...

    def goes_first(self, op: Operation) -> bool:
        """Whether an op in a loop fusion would crawl there, and needs a kernel of its own."""
        ...


class Scheduler:
    def __init__(self, target: Target, remembers: bool = True) -> None:
        self.target, self.remembers = target, remembers
        package = "gpu" if target.is_gpu else "cpu"
        self.choosers = cast(Choosers, import_module(f"xhlo.lowering.schedule.{package}"))
        self.known: dict[Hashable, list[hlo.ScheduleAttr | None]] = {}
        """For each form of fusion, its schedule and those of its stages. Models repeat layers."""

    def schedule(self, op: hlo.FusionOp) -> list[hlo.FusionOp]:
        """Gives a fusion the schedules that it lacks. Returns it, or the parts that replace it."""
        members = [op, *op.stages]
        if all(member.schedule for member in members):
            return [op]
        op.set(kind=kind_of(op))
        key = op.form if self.remembers else op
        if key not in self.known:
            fusion = Fusion(op, self.target)
            slow = filter(self.choosers.goes_first, fusion.ops if op.kind == "loop" else ())
            if first := next(slow, None):
                return self.schedule(_moved_out(op, first)) + self.schedule(op)
            if (schedule := op.schedule.data if op.schedule else self._choose(fusion)) is None:
                return [each for part in _taken_apart(fusion) for each in self.schedule(part)]
            stages = (self.choosers.choose_stage(stage, schedule) for stage in fusion.stages)
            self.known[key] = [each.attribute(each) for each in (schedule, *stages)]
        for member, attribute in zip(members, self.known[key], strict=True):
            member.schedule = member.schedule or attribute
        return [op]

    def _choose(self, fusion: Fusion) -> Schedule | None:
        largest = max(map(count_of, fusion.outputs), default=0)
        if fusion.kind == "row":
            is_empty = not all(count_of(stage.results[0]) for stage in fusion.op.stages)
            return None if is_empty else self.choosers.choose(fusion)
        if fusion.kind in ("matrix", *STREAMING) and largest:
            return self.choosers.choose(fusion)
        if largest <= TINY * (fusion.kind == "loop"):
            is_open = not self.target.is_gpu and fusion.op.is_uniform
            if not (is_open and is_worth_lanes(fusion.ops, largest)):
                return Straight()
        return self.choosers.choose(fusion) if fusion.op.is_uniform else None


def _moved_out(fusion: hlo.FusionOp, reduction: Operation) -> hlo.FusionOp:
    part = extract(fusion, reduction.results)
    part.set(kind=hlo.FusionKind.REDUCE)
    feed(fusion, reduction.results, part.results)
    return part


def _taken_apart(fusion: Fusion) -> Sequence[hlo.FusionOp]:
    """Replaces a fusion with its stages, or with one for each shape and one for tiny results."""
    op = fusion.op
    if stages := op.stages:
        for argument, operand in zip(op.block.args, op.operands, strict=True):
            argument.replace_all_uses_with(operand)
        for stage in stages:
            move_before(op, stage)
            stage.schedule = None
        replace(op, fusion.outputs)
        return stages
    groups: dict[Hashable, list[SSAValue]] = defaultdict(list)
    for value in dict.fromkeys(fusion.outputs):
        groups[squeezed(shape_of(value)) if count_of(value) > TINY else None].append(value)
    parts = [extract(op, values) for values in groups.values()]
    values = (value for group in groups.values() for value in group)
    tensors = dict(zip(values, (result for part in parts for result in part.results), strict=True))
    replace(op, [tensors[value] for value in fusion.outputs])
    return parts
