"""Other schedules that a fusion might run faster with, for `hlo-run --tune` to try."""

from collections.abc import Iterator
from dataclasses import replace
from enum import Enum
from itertools import pairwise
from typing import Any, TypeAlias, cast

from xdsl.ir import Block

from xhlo.analysis.fusion import Fusion
from xhlo.dialects import context, hlo
from xhlo.dialects.hlo.fusion import Schedule
from xhlo.dialects.hlo.schedules.cpu import Tiled
from xhlo.dialects.ir.verify import verify
from xhlo.errors import InvalidProgramError
from xhlo.lowering.cpu.matmul.matrices import Matrices
from xhlo.lowering.cpu.matmul.product import Product
from xhlo.lowering.kernel.lower_fusions import LowerFusionsPass
from xhlo.lowering.schedule.cpu.matmul import by_cycles, drafts, views
from xhlo.machine.target import Target
from xhlo.passes.materialize_inits import MaterializeInitsPass

Schedules: TypeAlias = tuple[Schedule, ...]
"""Those of a fusion and of its stages."""

RUNNERS_UP = 6
"""How many of the register tiles and packings that the estimate ranks first are listed."""


def schedules_of(fusion: hlo.FusionOp) -> Schedules:
    return tuple(op.schedule.data for op in (fusion, *fusion.stages) if op.schedule)


def assign(fusion: hlo.FusionOp, schedules: Schedules) -> None:
    for op, schedule in zip((fusion, *fusion.stages), schedules, strict=True):
        op.schedule = schedule.attribute(schedule)


def runners_up(fusion: hlo.FusionOp) -> Iterator[Schedules]:
    """The plans for a product that its chooser thinks best. They differ in many fields at once."""
    chosen = schedules_of(fusion)[0]
    if isinstance(chosen, Tiled):
        matrices = Matrices.of(Product.under(Fusion(fusion, Target.of(fusion)), chosen))
        sides = (view.with_right_packed() if view.right.panel else view for view in views(matrices))
        for estimate in by_cycles(plan for view in sides for plan in drafts(view))[:RUNNERS_UP]:
            draft = estimate.plan.schedule
            names = "right", "vectors", "lanes", "registers", "block", "streams"
            names += "pack_left", "pack_right"
            yield (replace(chosen, **{name: getattr(draft, name) for name in names}),)


def neighbours(schedules: Schedules) -> Iterator[Schedules]:
    """The schedules that differ in one field. Not all of them are legal."""
    for k, schedule in enumerate(schedules):
        for name, value in vars(schedule).items():
            for other in _near(value):
                yield *schedules[:k], replace(schedule, **{name: other}), *schedules[k + 1 :]


def _near(value: Any) -> list[Any]:
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, Enum):
        return [other for other in type(value) if other is not value]
    if isinstance(value, int):
        steps = [value - 1, value + 1] if value <= 8 else []
        return [n for n in dict.fromkeys([2 * value, value // 2, *steps]) if 0 <= n != value]
    items = cast(tuple[Any, ...], value or ())
    changed = [(*items[:k], n, *items[k + 1 :]) for k, x in enumerate(items) for n in _near(x)]
    if sorted(items) != list(range(len(items))) or len(items) < 2:
        return changed
    # A permutation, such as the order of loops.
    return [(*items[:k], b, a, *items[k + 2 :]) for k, (a, b) in enumerate(pairwise(items))]


def is_legal(fusion: hlo.FusionOp, schedules: Schedules) -> bool:
    """Whether a fusion can be lowered with these schedules. Some rules are its skeleton's."""
    body = Block(arg_types=fusion.operand_types)
    copy = fusion.clone(dict(zip(fusion.operands, body.args, strict=True)))
    assign(copy, schedules)
    body.add_op(copy)
    module = hlo.module_of(body, copy.results)
    Target.of(fusion).attach(module)
    try:
        verify(module)
        for step in MaterializeInitsPass(), LowerFusionsPass():
            step.apply(context(), module)
    except InvalidProgramError:
        return False
    return True
