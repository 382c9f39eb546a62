"""Finds the tensors that cannot hold -0, to which adding a zero therefore changes nothing."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from xdsl.ir import BlockArgument, OpResult, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.monoids import operators_of
from xhlo.dialects.ir.graph import yielded
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.elements import Kind
from xhlo.passes.simplify.positions import assigns


class Rule(NamedTuple):
    """A value may hold -0 only if `needed` of its `sources` may."""

    sources: Sequence[SSAValue] = ()
    needed: int = 1


NEVER, MAYBE = Rule(), Rule(needed=0)


def without_negative_zero(values: Sequence[SSAValue]) -> set[SSAValue]:
    """Those of the values, and of their sources, that cannot hold -0. Integers are among them.

    A loop's state is taken to be free of -0 until a way is found for one to get there.
    """
    missing: dict[SSAValue, int] = {}
    dependents: dict[SSAValue, list[SSAValue]] = defaultdict(list)
    pending = list(values)
    for value in pending:
        if value not in missing:
            sources, missing[value] = _rule_of(value)
            pending += sources
            for source in sources:
                dependents[source].append(value)
    suspects = [value for value, count in missing.items() if not count]
    for suspect in suspects:
        for value in dependents[suspect]:
            missing[value] -= 1
            if not missing[value]:
                suspects.append(value)
    return {value for value, count in missing.items() if count > 0}


def _rule_of(value: SSAValue) -> Rule:
    if element_of(value).kind not in Kind.INEXACT:
        return NEVER
    assert isinstance(value, OpResult | BlockArgument)
    match op := value.op if isinstance(value, OpResult) else value.block.parent_op():
        case hlo.WhileOp():
            return Rule([op.initial[value.index], yielded(op.body)[value.index]])
        case hlo.ConditionalOp():
            return Rule([yielded(branch)[value.index] for branch in op.branches])
        case hlo.ConstantOp():
            return MAYBE if _has_negative_zero(op) else NEVER
        case hlo.ConvertOp() if element_of(op.operand).kind not in Kind.INEXACT:
            return NEVER
        case hlo.AddOp():
            return Rule(op.operands, needed=2)
        case hlo.SubtractOp():
            return Rule([op.lhs])
        case hlo.SelectOp():
            return Rule([op.on_true, op.on_false])
        case hlo.ViewOp() | hlo.DynamicSliceOp() | hlo.GatherOp():
            return Rule(op.operands[:1])
        case hlo.DynamicUpdateSliceOp() | hlo.PadOp():
            return Rule(op.operands[:2])
        case hlo.ScatterOp() if operators_of(op.combiner) == [hlo.AddOp]:
            return Rule(op.inputs)
        case hlo.ScatterOp() if assigns(op):
            return Rule([*op.inputs, *op.updates])
        case _:
            return MAYBE


def _has_negative_zero(op: hlo.ConstantOp) -> bool:
    element = element_of(op.result)
    with np.errstate(all="ignore"):
        parts = np.frombuffer(op.literal.data[1], element.dtype).astype(complex).view(float)
    return bool((np.signbit(parts) & (parts == 0)).any())
