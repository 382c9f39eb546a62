"""Slides a large window along one dimension at a time."""

import math

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xhlo.analysis.demand import UNROLLED_STEPS
from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.hlo.monoids import Monoid, folds_in_steps, monoids_of
from xhlo.dialects.hlo.program import is_host_op
from xhlo.dialects.ir.graph import replace
from xhlo.dialects.ir.search import ops_in
from xhlo.dialects.types.elements import Kind
from xhlo.passes.expand.rule import widened

_STILL = {"low": 0, "high": 0}
"""Along a dimension where a window does not slide, its other settings are 1."""


class SeparateWindowsPass(ModulePass):
    """Reduces a window one dimension at a time: 7 x 7 then takes 14 steps, and not 49.

    %y = hlo.reduce_window %x, %init     =>    %t = hlo.reduce_window %x, %identity window = [7, 1]
             window = [7, 7]                   %y = hlo.reduce_window %t, %init window = [1, 7]
    """

    name = "hlo-separate-windows"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for inner in ops_in(op, hlo.ReduceWindowOp):
            if is_host_op(inner) and _pays(inner):
                replace(inner, [_separated(inner, *monoids_of(inner.combiner)).value])


def _pays(op: hlo.ReduceWindowOp) -> bool:
    overlaps = [size > stride for size, stride in zip(op.window, op.strides, strict=True)]
    return (
        math.prod(op.window) > UNROLLED_STEPS and sum(overlaps) > 1 and folds_in_steps(op.combiner)
    )


def _separated(op: hlo.ReduceWindowOp, monoid: Monoid) -> Tensor:
    builder = Builder.before(op)
    x, init = (Tensor(builder, value) for value in op.operands)
    element = x.element
    if element.kind is Kind.FLOAT and monoid is hlo.AddOp:
        x, init = widened(x), widened(init)
    identity = builder.identity(monoid, x.element)

    def combine(a: Tensor, b: Tensor) -> Tensor:
        return a.apply(monoid, b)

    for d in op.sliding:
        settings = {
            name: [value if k == d else _STILL.get(name, 1) for k, value in enumerate(values)]
            for name, values in op.settings.items()
        }
        combiner = builder.region(combine, [identity.value.type] * 2)
        start = init if d == op.sliding[-1] else identity
        (x,) = builder.emit(hlo.ReduceWindowOp, x, start, regions=[combiner], **settings)
    return x.convert(element)
