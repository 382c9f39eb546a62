"""Finds the first kernel whose results are not the interpreter's.

Each fusion is compiled alone, and gets the operands that the interpreter has computed for it. So
rounding errors do not add up from one kernel to the next.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Block, Operation, Region

from xhlo.dialects import hlo
from xhlo.dialects.hlo.program import fusions_of
from xhlo.driver.stages import STAGE
from xhlo.tools.checking.bounds import Bounds
from xhlo.tools.checking.failures import Fault
from xhlo.tools.checking.runner import Runner
from xhlo.tools.checking.trials import Trial

MOST_REPEATS = 100
"""A kernel in a loop is checked in so many steps."""


def first_wrong_kernel(
    scheduled: Runner, trial: Trial, bounds: Bounds
) -> tuple[hlo.FusionOp, Fault] | None:
    """The module is at the stage `scheduled`."""
    fusions, repeats = set(fusions_of(scheduled.module)), Counter[Operation]()
    found: list[tuple[hlo.FusionOp, Fault]] = []

    @cache
    def kernel(fusion: hlo.FusionOp) -> Runner:
        return replace(scheduled, module=_alone(fusion, scheduled.module))

    def check(op: Operation, operands: Sequence[Any], results: Sequence[Any]) -> None:
        if isinstance(op, hlo.FusionOp) and op in fusions and repeats[op] < MOST_REPEATS:
            repeats[op] += 1
            faults = () if found else map(bounds.fault, kernel(op)(Trial(operands)), results)
            found.extend((op, fault) for fault in faults if fault)

    scheduled.observe(trial, check)
    return found[0] if found else None


def _alone(fusion: hlo.FusionOp, module: ModuleOp) -> ModuleOp:
    block, copy = Block(arg_types=fusion.operand_types), fusion.clone()
    copy.operands = block.args
    block.add_ops([copy, func.ReturnOp(*copy.results)])
    main = func.FuncOp(hlo.ENTRY, (block.arg_types, copy.result_types), Region(block))
    return ModuleOp([main], {**module.attributes, STAGE: StringAttr("scheduled")})
