"""Reduces over far dimensions first, where the near ones are too short for vectors."""

import math
from itertools import takewhile

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.hlo.monoids import Monoid, folds_in_steps, monoids_of
from xhlo.dialects.hlo.program import is_host_op
from xhlo.dialects.ir.graph import replace
from xhlo.dialects.ir.search import ops_in
from xhlo.dialects.types.arrays import shape_of
from xhlo.dialects.types.elements import Kind
from xhlo.passes.expand.rule import widened

LONG_RUN = 32
"""Neighbouring elements. From here on, one reduction has whole vectors to work on."""

FEWEST_RUNS = 64
"""For each result. With fewer, the partial results cost more than they save."""


class SplitReductionsPass(ModulePass):
    """Splits a reduction that takes many short runs, as a group norm with channels last does.

        %y = hlo.reduce %x dimensions = [0, 2]    =>    %t = hlo.reduce %x dimensions = [0]
                                                        %y = hlo.reduce %t dimensions = [1]

    The first of the two goes through memory once, with its lanes across all the runs of a row.
    """

    name = "hlo-split-reductions"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for inner in ops_in(op, hlo.ReduceOp):
            far = _far_dimensions(inner)
            if far and is_host_op(inner) and folds_in_steps(inner.combiner):
                replace(inner, [_split(inner, far, *monoids_of(inner.combiner)).value])


def _far_dimensions(op: hlo.ReduceOp) -> list[int]:
    """Those that lie before the runs, or none if a split does not pay."""
    shape = shape_of(op.inputs[0])
    long = [d for d in reversed(range(len(shape))) if shape[d] != 1]
    near = list(takewhile(op.dimensions.__contains__, long))
    far = [d for d in op.dimensions if d not in near]
    run, runs = (math.prod(shape[d] for d in each) for each in (near, far))
    return far if 1 < run < LONG_RUN and runs >= FEWEST_RUNS else []


def _split(op: hlo.ReduceOp, far: list[int], monoid: Monoid) -> Tensor:
    builder = Builder.before(op)
    x, init = (Tensor(builder, value) for value in op.operands)
    element = x.element
    if element.kind is Kind.FLOAT and monoid is hlo.AddOp:
        x, init = widened(x), widened(init)

    def combine(a: Tensor, b: Tensor) -> Tensor:
        return a.apply(monoid, b)

    left = [d for d in range(len(x.shape)) if d not in far]
    near = [k for k, d in enumerate(left) if d in op.dimensions]
    partial = x.reduce(combine, builder.identity(monoid, x.element), far)
    return partial.reduce(combine, init, near).convert(element)
