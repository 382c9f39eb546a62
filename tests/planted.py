"""Passes with a bug each, for the tests of the tools that find bugs."""

import os
import signal
from dataclasses import dataclass

import numpy as np
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriteWalker, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import Rewriter

from xhlo.extend import (
    ELEMENTS,
    Builder,
    Tensor,
    constant_of,
    element_of,
    expand,
    hlo,
    shape_of,
    tensor,
)

MIXED = """HloModule m
body {
  s = (s32[], f32[8,30], f32[30]) parameter(0)
  i = s32[] get-tuple-element(s), index=0
  x = f32[8,30] get-tuple-element(s), index=1
  w = f32[30] get-tuple-element(s), index=2
  wide = f32[8,30] broadcast(w), dimensions={1}
  t = f32[8,30] tanh(x)
  d = f32[8,30] subtract(t, wide)
  m = f32[8,30] multiply(d, x)
  one = s32[] constant(1)
  j = s32[] add(i, one)
  ROOT r = tuple(j, m, w)
}
cond {
  s = (s32[], f32[8,30], f32[30]) parameter(0)
  i = s32[] get-tuple-element(s), index=0
  n = s32[] constant(5)
  ROOT lt = pred[] compare(i, n), direction=LT
}
fused {
  a = f32[8,30] parameter(0)
  b = f32[8,30] parameter(1)
  e = f32[8,30] exponential(a)
  diff = f32[8,30] subtract(e, b)
  ROOT q = f32[8,30] multiply(diff, a)
}
ENTRY main {
  x = f32[8,30] parameter(0)
  w = f32[30] parameter(1)
  zero = s32[] constant(0)
  y = f32[8,30] sine(x)
  init = tuple(zero, y, w)
  l = while(init), condition=cond, body=body
  z = f32[8,30] get-tuple-element(l), index=1
  f = f32[8,30] fusion(z, x), kind=kLoop, calls=fused
  zeros = f32[8,30] broadcast(f32[] constant(0)), dimensions={}
  p = f32[8,30] add(x, zeros)
  big = f32[8,30] maximum(x, zeros)
  lg = f32[8,30] log(big)
  ROOT o = tuple(f, p, big, lg)
}
"""
"""A module on which each of the bugs shows."""

PASSES = {}


def planted(function):
    """Makes a pass of a function of the module."""
    name = function.__name__.replace("_", "-")
    members = {"name": name, "apply": lambda self, ctx, op: function(op)}
    PASSES[name] = dataclass(frozen=True)(type(function.__name__, (ModulePass,), members))
    return PASSES[name]()


def swap_inside(module, outer):
    for op in module.walk():
        if isinstance(op, hlo.SubtractOp) and isinstance(op.parent_op(), outer):
            op.operands = op.rhs, op.lhs


@planted
def swap_subtract(module):
    swap_inside(module, object)


@planted
def swap_in_loops(module):
    swap_inside(module, hlo.WhileOp)


@planted
def swap_in_fusions(module):
    swap_inside(module, hlo.FusionOp)


class Swap(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: hlo.SubtractOp, rewriter):
        rewriter.insert(new := hlo.SubtractOp.of(op.rhs, op.lhs))
        op.result.replace_all_uses_with(new.result)
        rewriter.erase(op)


@planted
def swap_namelessly(module):
    """Its new ops have neither the place nor the name of the old ones."""
    PatternRewriteWalker(Swap(), apply_recursively=False).rewrite_module(module)


@planted
def swap_for_ever(module):
    PatternRewriteWalker(Swap()).rewrite_module(module)


@planted
def swap_if_long(module):
    expand(module, hlo.SubtractOp, lambda _, x, y: y - x if max(x.shape, default=0) > 20 else None)


@planted
def factor_any(module):
    """x * y + z * w -> x * (y + w), without a look at z."""

    def factor(op, *_):
        if all(isinstance(x.owner, hlo.MultiplyOp) for x in op.operands):
            (x, y), (_, w) = (
                [Tensor(Builder.before(op), v) for v in p.owner.operands] for p in op.operands
            )
            return x * (y + w)
        return None

    expand(module, hlo.AddOp, factor)


@planted
def subtract_by_negation(module):
    """This one is right."""
    expand(module, hlo.SubtractOp, lambda _, x, y: x + -y)


@planted
def maximum_by_select(module):
    """Wrong for a NaN."""
    expand(
        module, hlo.MaximumOp, lambda _, x, y: x.where(x > y, y).where(~x.equals(y), x.maximum(y))
    )


@planted
def drop_zero(module):
    """x + 0 is not x for -0."""

    def is_zero(value):
        source = value.owner.operand if isinstance(value.owner, hlo.BroadcastOp) else value
        return (array := constant_of(source)) is not None and not np.any(array)

    expand(module, hlo.AddOp, lambda op, x, _: x if is_zero(op.rhs) else None)


@planted
def count_down(module):
    """A loop's counter goes the wrong way."""
    expand(module, hlo.AddOp, lambda _, x, y: x - y if x.element.name == "s32" else None)


@planted
def crash_on_log(module):
    expand(module, hlo.LogOp, lambda op, x: {}[op.opcode])


@planted
def die_on_log(module):
    expand(module, hlo.LogOp, lambda *_: os.kill(os.getpid(), signal.SIGKILL))


@planted
def misshape_log(module):
    def wrong(op, x):
        return x.builder.emit(hlo.LogOp, x, types=[tensor([*shape_of(op.result), 1], x.element)])

    expand(module, hlo.LogOp, wrong)


@planted
def narrow_converts(module):
    for op in module.walk():
        if isinstance(op, hlo.ConvertOp) and element_of(op.result).name == "s32":
            Rewriter.replace_value_with_new_type(
                op.result, tensor(shape_of(op.result), ELEMENTS["s8"])
            )
