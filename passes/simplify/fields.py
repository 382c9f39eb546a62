"""The pattern of `hlo-simplify` for numbers that are unpacked from the fields of an integer."""

from xdsl.ir import SSAValue

from xhlo.analysis.demand import cost_of
from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder
from xhlo.dialects.types.arrays import element_of, shape_of
from xhlo.dialects.types.elements import PRED, Kind
from xhlo.passes.simplify.base import Pattern, Replacement, at
from xhlo.passes.simplify.folding import splat_of

MOST_STEPS = 5


class ConcatenateOfFields(Pattern):
    """concatenate(f(x), g(x)) -> reshape(select(iota, g(x), f(x))), for short f and g.

    That is how 4-bit weights are taken from bytes. A select needs no branch, and its indices show
    that both halves read the same integer.
    """

    def rewrite(self, op: hlo.ConcatenateOp) -> Replacement:
        if len(op.inputs) != 2 or op.inputs[0].type != op.inputs[1].type:
            return None
        (a, b), d = op.inputs, op.dimension
        if a is b or (x := _source(a)) is not _source(b) or element_of(x).kind not in Kind.INTEGER:
            return None
        shape = *shape_of(a)[:d], 2, *shape_of(a)[d:]
        others = hlo.other_dimensions(len(shape), (d,))
        is_second = Builder.before(op).iota(2).convert(PRED).broadcast(shape, [d])
        second, first = (at(op, half).broadcast(shape, others) for half in (b, a))
        return second.where(is_second, first).reshape(shape_of(op.result))


def _source(value: SSAValue) -> SSAValue:
    """Goes back through a few reshapes, and cheap element-wise ops with one varying operand."""
    for _ in range(MOST_STEPS):
        op = value.owner
        if not (isinstance(op, hlo.ElementwiseOp | hlo.ReshapeOp) and cost_of(op) <= 1):
            break
        varying = [x for x in op.operands if splat_of(x) is None]
        if len(varying) != 1 or not value.has_one_use():
            break
        value = varying[0]
    return value
