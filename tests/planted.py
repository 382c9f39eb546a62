"""Passes with a bug each, for the tests of the tools that find bugs."""

import os
import signal
from dataclasses import dataclass

import numpy as np
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriteWalker, RewritePattern, op_type_rewrite_pattern
from xdsl.universe import Universe

from xhlo.extend import constant_of, expand, hlo, shape_of, tensor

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


UNIVERSE = Universe(all_passes={name: lambda kind=kind: kind for name, kind in PASSES.items()})
