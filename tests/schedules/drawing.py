"""Draws random legal schedules. Each field takes any value that its declaration allows."""

import math
from dataclasses import dataclass, fields, replace
from enum import Enum
from random import Random
from typing import Annotated, get_args, get_origin, get_type_hints

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region
from xdsl.passes import ModulePass
from xdsl.utils.exceptions import VerifyException

import xhlo
from xhlo.dialects import hlo
from xhlo.dialects.hlo.program import fusions_of
from xhlo.dialects.hlo.schedules import cpu, gpu
from xhlo.dialects.hlo.schedules.shared import iteration_space
from xhlo.lowering.kernel.lower_fusions import LowerFusionsPass
from xhlo.lowering.schedule.choose import ChooseSchedulesPass
from xhlo.machine.target import Target
from xhlo.pipelines import pipeline

SIZES = 1, 1, 2, 3, 4, 5, 7, 8, 16, 24, 32, 50, 64, 96, 128, 1000
CLASSES = [attribute.record for attribute in hlo.ScheduleAttr.__subclasses__()]


def value_for(hint, rng):
    arguments = get_args(hint)
    if get_origin(hint) is Annotated:
        allowed = arguments[1]
        return rng.choice([n for n in SIZES if n in allowed] if len(allowed) > 64 else allowed)
    if get_origin(hint) is tuple:
        return () if ... in arguments else tuple(value_for(each, rng) for each in arguments)
    if isinstance(hint, type) and issubclass(hint, Enum):
        return rng.choice(list(hint))
    return rng.random() < 0.5 if hint is bool else rng.choice([None, None, 0, 1, 2, 8, 64])


def loops_for(op, rng):
    """The shape, with some dimensions joined or split. A stage's first loop has whole rows."""
    loops = list(iteration_space(op))
    for _ in range(rng.randrange(3) if loops else 0):
        d = rng.randrange(len(loops))
        if rng.random() < 0.5:
            loops[d : d + 2] = [math.prod(loops[d : d + 2])]
        elif divisors := [k for k in (2, 3, 5, 8, 16) if loops[d] % k == 0 < loops[d] - k]:
            loops[d : d + 1] = loops[d] // (k := rng.choice(divisors)), k
    return tuple(loops)


def candidate(kind, op, rng):
    hints = get_type_hints(kind, include_extras=True)
    schedule = kind(**{field.name: value_for(hints[field.name], rng) for field in fields(kind)})
    if kind is gpu.Transpose:
        return replace(schedule, loops=loops_for(op, rng), transposed=rng.randrange(2))
    if kind is cpu.Tiled and rng.random() < 0.6:  # Few products allow anything else.
        return replace(schedule, streams=1, fields=1 if rng.random() < 0.7 else schedule.fields)
    if kind is cpu.Tiled and op.is_stage:
        alone = {"split": 1, "threads": False, "precompute_lhs": False, "precompute_rhs": False}
        return replace(schedule, streams=1, fields=1, **alone)
    if kind is cpu.Nest:
        loops = loops_for(op, rng)
        order = [d for d in range(len(loops)) if loops[d] > 5 or rng.random() < 0.7]
        rng.shuffle(order)
        tiles = () if op.is_stage else tuple(rng.choice(SIZES) for _ in loops)
        return replace(schedule, loops=loops, order=tuple(order), tiles=tiles)
    return schedule


def draw(op, target, rng):
    """Gives a fusion or a stage a random schedule that verifies, of any class that suits it."""
    kinds = [k for k in CLASSES if op.kind in k.kinds and k.for_gpu in (None, target.is_gpu)]
    chosen = op.schedule
    for kind in rng.choices(kinds, [len(fields(kind)) ** 2 + 1 for kind in kinds], k=10):
        for _ in range(20):
            try:
                op.schedule = kind.attribute(candidate(kind, op, rng))
                return op.check_schedule()
            except VerifyException:
                op.schedule = chosen


def lowers(op, target):
    """Whether the rules that need the machine, or an analysis, allow its schedule too."""
    block = Block(arg_types=op.operand_types)
    alone = op.clone()
    alone.operands = block.args
    block.add_ops([alone, func.ReturnOp(*alone.results)])
    module = ModuleOp([func.FuncOp("main", (op.operand_types, op.result_types), Region(block))])
    target.attach(module)
    try:
        LowerFusionsPass().apply(None, module)
    except xhlo.InvalidProgramError as error:
        if "is illegal: " not in error.message:
            raise
        return False
    return True


@dataclass(frozen=True)
class DrawSchedulesPass(ModulePass):
    name = "draw-schedules"
    rng: Random
    drawn: list

    def apply(self, ctx, op):
        target = Target.of(op)
        for fusion in fusions_of(op):
            members = {member: member.schedule for member in (fusion, *fusion.stages)}
            for _ in range(8):
                for member in members:
                    draw(member, target, self.rng)
                if lowers(fusion, target):
                    self.drawn.extend(m.schedule.data for m in members if m.schedule != members[m])
                    break
                for member, chosen in members.items():
                    member.schedule = chosen


def pipeline_drawing(platform, rng, drawn):
    """The schedules that it draws are added to the list `drawn`."""
    passes = pipeline(platform)
    after = [type(step) for step in passes].index(ChooseSchedulesPass) + 1
    return [*passes[:after], DrawSchedulesPass(rng, drawn), *passes[after:]]
