"""Keeps a loop on one thread where sharing it would only move its vectors from cache to cache."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass

from xhlo.analysis.anchors import TINY
from xhlo.analysis.fusion import Fusion
from xhlo.analysis.storage import origin
from xhlo.dialects import hlo
from xhlo.dialects.hlo.program import host_ops, roots_of
from xhlo.dialects.hlo.schedules.cpu import Nest, Tiled
from xhlo.dialects.ir.graph import home_of
from xhlo.dialects.types.arrays import bytes_of, count_of
from xhlo.lowering.schedule.choose import Scheduler
from xhlo.machine.target import Target

CROSSING_WORK = 8
"""Operations on elements that a core could do while a byte comes from another's cache, on Zen 3."""


class ScheduleLoopsPass(ModulePass):
    """Chooses the schedules in the body of a loop together, on the CPU.

    In conjugate gradients on 50,000 elements, an update alone is worth threads and a dot product is
    not. Each vector would then cross between cores twice a step, which takes longer than the work.
    """

    name = "hlo-schedule-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        ops = (x for root in roots_of(op).values() for x in host_ops(root.body.block))
        loops = [x for x in ops if isinstance(x, hlo.WhileOp)]
        if loops and not (target := Target.of(op)).is_gpu:
            scheduler = Scheduler(target)
            for loop in loops:
                _schedule(loop.body.block, scheduler)


def _crossing_bytes(values: Iterable[SSAValue], body: Block, target: Target) -> int:
    """Of the values that each step makes, and that stay in the cache of the core that does."""
    sizes = (bytes_of(value) for value in values if home_of(value) is body)
    return sum(size for size in sizes if size <= target.l2_bytes)


def _work_prevails(fusions: list[hlo.FusionOp], body: Block, target: Target) -> bool:
    """Whether threads are worth the crossings under any schedules, which take long to choose."""
    nests = [op for op in fusions if op.kind == "loop" and op.results]
    read = {origin(value) for op in fusions if op.kind != "loop" for value in op.operands}
    shared = {origin(value) for op in nests for value in (*op.operands, *op.results)}
    needed = CROSSING_WORK * _crossing_bytes(shared & read, body, target)
    large = (op for op in nests if op.is_uniform and count_of(op.results[0]) > TINY)
    sums = accumulate(Fusion(op, target).footprint().work for op in large)
    return target.tasks_for(needed, True) == 1 or any(work >= needed for work in sums)


def _schedule(body: Block, scheduler: Scheduler) -> None:
    fusions, target = [op for op in body.ops if isinstance(op, hlo.FusionOp)], scheduler.target
    if any(op.schedule for op in fusions) or _work_prevails(fusions, body, target):
        return
    nests: dict[hlo.FusionOp, Nest] = {}
    """The element-wise kernels that would use threads."""
    on_one_thread: set[SSAValue] = set()
    """What products and reductions without threads read."""
    for op in [part for fusion in fusions for part in scheduler.schedule(fusion)]:
        schedule = op.schedule and op.schedule.data
        if op.kind in ("dot", "reduce") and isinstance(schedule, Tiled | Nest):
            on_one_thread.update(() if schedule.threads else map(origin, op.operands))
        elif isinstance(schedule, Nest) and op.kind == "loop":
            nests[op] = schedule
    shared = {origin(value) for op in nests for value in (*op.operands, *op.results)}
    crossing = _crossing_bytes(shared & on_one_thread, body, target)
    work = sum(Fusion(op, target).footprint().work for op in nests if crossing)
    if work < CROSSING_WORK * crossing:
        for op, nest in nests.items():
            op.schedule = Nest.attribute(replace(nest, threads=False))
