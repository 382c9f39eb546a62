"""Which values an integer can take."""

from collections.abc import Iterator
from typing import cast

import numpy as np
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.ir.graph import yielded
from xhlo.dialects.types.arrays import count_of, element_of, rank_of, shape_of
from xhlo.dialects.types.elements import Kind
from xhlo.passes.simplify.positions import Start, start_of, starts_of

MOST_VISITED = 16
"""Ops that are looked through to bound an integer. Operands share what is left of that."""


def counts_of(value: SSAValue) -> range | None:
    """The values that the counter of a loop takes, step by step."""
    loop = value.block.parent_op() if isinstance(value, BlockArgument) else None
    if not isinstance(loop, hlo.WhileOp) or value not in loop.body.block.args:
        return None
    k = loop.body.block.args.index(value)
    advance = yielded(loop.body)[k].owner
    is_integer = element_of(value).kind in Kind.INTEGER
    if not (is_integer and isinstance(advance, hlo.AddOp) and advance.lhs is value):
        return None
    first, step = start_of(loop.initial[k]), start_of(advance.rhs)
    if not (isinstance(first, int) and isinstance(step, int) and step > 0 and loop.trip_count > 0):
        return None
    counts = range(first, first + step * loop.trip_count, step)
    return counts if counts[-1] <= element_of(value).limits[1] else None


def _extremes(op: hlo.ConstantOp) -> tuple[int, int]:
    """A large table may be looked up many times, so the answer is kept on its literal."""
    if "extremes" not in (known := vars(op.literal)):
        array = np.frombuffer(op.literal.data[1], element_of(op.result).dtype)
        known["extremes"] = int(array.min()), int(array.max())
    return known["extremes"]


def bounds_of(value: SSAValue, visits: int = MOST_VISITED) -> tuple[int, int]:
    """The least and the greatest that the elements of a tensor of integers can be."""
    least, greatest = low, high = element_of(value).limits

    def of(operand: SSAValue) -> tuple[int, int]:
        makers = [type(x.owner) for x in cast(Operation, value.owner).operands]
        return bounds_of(operand, (visits - 1) // (len(makers) - makers.count(hlo.ConstantOp) or 1))

    match op := value.owner if count_of(value) else None:
        case hlo.ConstantOp():
            low, high = _extremes(op)
        case hlo.IotaOp():
            low, high = 0, shape_of(value)[op.iota_dimension] - 1
        case Block() if not rank_of(value) and (counts := counts_of(value)):
            low, high = counts[0], counts[-1]
        case _ if not visits:
            pass
        case hlo.ViewOp() | hlo.DynamicSliceOp() | hlo.GatherOp() | hlo.ConvertOp():
            if element_of(op.operands[0]).kind not in Kind.INEXACT:
                low, high = of(op.operands[0])
        case hlo.AddOp() | hlo.SubtractOp():
            (a, b), (c, d) = of(op.lhs), of(op.rhs)
            low, high = (a + c, b + d) if isinstance(op, hlo.AddOp) else (a - d, b - c)
        case hlo.MultiplyOp():
            left, right = of(op.lhs), of(op.rhs)
            low, *_, high = sorted(a * b for a in left for b in right)
        case hlo.RemainderOp():
            (a, b), (c, d) = of(op.lhs), of(op.rhs)
            low, high = (max(min(a, 0), 1 - d), min(max(b, 0), d - 1)) if c > 0 else (low, high)
        case hlo.DivideOp():
            (a, b), (c, d) = of(op.lhs), of(op.rhs)
            low, high = (a // d, b // c) if a >= 0 and c > 0 else (low, high)
        case hlo.ShiftRightLogicalOp():
            (a, b), (c, _) = of(op.lhs), of(op.rhs)
            low, high = 0, (b if a >= 0 else greatest - least) >> max(c, 0)
        case hlo.AndOp():
            masks = [b for a, b in map(of, op.operands) if a >= 0]
            low, high = (0, min(masks)) if masks else (low, high)
        case hlo.MaximumOp() | hlo.MinimumOp():
            low, high = map(max if isinstance(op, hlo.MaximumOp) else min, of(op.lhs), of(op.rhs))
        case hlo.ClampOp():
            low, high = map(min, map(max, of(op.low), of(op.operand)), of(op.high))
        case hlo.SelectOp():
            low, *_, high = sorted(of(op.on_true) + of(op.on_false))
        case _:
            pass
    # A result that does not fit its type has wrapped.
    return (low, high) if least <= low and high <= greatest else (least, greatest)


def doubtful_starts(op: Operation) -> Iterator[tuple[Start, int]]:
    """The starts for which a scatter may drop its window, each with the last one that fits."""
    if isinstance(op, hlo.ScatterOp):
        for start, whole, part in zip(
            starts_of(op), shape_of(op.inputs[0]), op.window, strict=True
        ):
            low, high = bounds_of(start) if isinstance(start, SSAValue) else (start, start)
            if low is None or high is None or low < 0 or high > whole - part:
                yield start, whole - part
