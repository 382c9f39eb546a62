"""Finds the tensors that cannot hold -0, to which adding a zero therefore changes nothing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.monoids import operators_of
from xhlo.dialects.hlo.program import host_ops
from xhlo.dialects.ir.graph import yielded
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.elements import Kind
from xhlo.passes.simplify.positions import assigns


class Rule(NamedTuple):
    """`value` may hold -0 only if `needed` of its `sources` may."""

    value: SSAValue
    sources: Sequence[SSAValue] = ()
    needed: int = 1


def without_negative_zero(block: Block) -> set[SSAValue]:
    """Of the values of a function's block and its control flow. Integers are among them.

    A loop's state is taken to be free of -0 until a way is found for one to get there.
    """
    rules = [Rule(argument, needed=0) for argument in block.args]
    rules += [rule for op in host_ops(block) for rule in _rules_of(op)]
    missing = {rule.value: rule.needed for rule in rules}
    dependents: dict[SSAValue, list[SSAValue]] = defaultdict(list)
    for rule in rules:
        for source in rule.sources:
            dependents[source].append(rule.value)
    suspects = [value for value, count in missing.items() if not count]
    for suspect in suspects:
        for value in dependents[suspect]:
            missing[value] -= 1
            if not missing[value]:
                suspects.append(value)
    return {
        v for v, count in missing.items() if count > 0 or element_of(v).kind not in Kind.INEXACT
    }


def _rules_of(op: Operation) -> Iterator[Rule]:
    match op:
        case hlo.WhileOp():
            for k, sources in enumerate(zip(op.initial, yielded(op.body), strict=True)):
                for value in op.results[k], op.condition.block.args[k], op.body.block.args[k]:
                    yield Rule(value, sources)
        case hlo.ConditionalOp():
            for k, result in enumerate(op.results):
                yield Rule(result, [yielded(branch)[k] for branch in op.branches])
        case hlo.ConstantOp():
            yield Rule(op.result, needed=0 if _has_negative_zero(op) else 1)
        case hlo.ConvertOp() if element_of(op.operand).kind not in Kind.INEXACT:
            yield Rule(op.result)
        case hlo.AddOp():
            yield Rule(op.result, op.operands, needed=2)
        case hlo.SubtractOp():
            yield Rule(op.result, [op.lhs])
        case hlo.SelectOp():
            yield Rule(op.result, [op.on_true, op.on_false])
        case hlo.ViewOp() | hlo.DynamicSliceOp() | hlo.GatherOp():
            yield Rule(op.result, op.operands[:1])
        case hlo.DynamicUpdateSliceOp() | hlo.PadOp():
            yield Rule(op.result, op.operands[:2])
        case hlo.ScatterOp() if operators_of(op.combiner) == [hlo.AddOp]:
            yield Rule(op.results[0], op.inputs)
        case hlo.ScatterOp() if assigns(op):
            yield Rule(op.results[0], [*op.inputs, *op.updates])
        case _:
            yield from (Rule(result, needed=0) for result in op.results)


def _has_negative_zero(op: hlo.ConstantOp) -> bool:
    element = element_of(op.result)
    if element.kind not in Kind.INEXACT:
        return False
    with np.errstate(all="ignore"):
        parts = np.frombuffer(op.literal.data[1], element.dtype).astype(complex).view(float)
    return bool((np.signbit(parts) & (parts == 0)).any())
