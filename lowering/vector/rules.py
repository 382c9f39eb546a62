"""Adds the vectoriser to a platform's scalar rules."""

from typing import Any

from xdsl.ir import Operation

from xhlo.dialects import loop
from xhlo.lowering.llvm.translator import Rule, Rules, Translator
from xhlo.lowering.vector import arithmetic, control, memory, reductions
from xhlo.lowering.vector.choose_lanes import can_widen
from xhlo.lowering.vector.vectorizer import Vectorizer

LOOPS: dict[type[Operation], Rule] = {
    loop.ForOp: control.for_loop,
    loop.ReduceOp: reductions.reduce,
    loop.ScanOp: reductions.scan,
}


def vectorizing(scalar: Rules, platform: Rules | None = None) -> Rules:
    """The `scalar` rules, but a vector loop goes to a `Vectorizer`.

    That has the scalar rules too, so loops inside it are serial. Those of this folder and of the
    `platform` replace the ones that would not do for vectors.
    """

    def on_vectors(op: Operation, v: Vectorizer) -> Any:
        if any(v[operand].lanes for operand in op.operands):
            return arithmetic.RULES[type(op)](op, v)
        return scalar[type(op)](op, v.scalar)

    inside = Rules(scalar | memory.RULES | dict.fromkeys(arithmetic.RULES, on_vectors))
    inside.update(control.RULES | (platform or {}))

    def any_loop(op: loop.LoopOp, t: Translator) -> Any:
        if op.kind == "vector" and op.lanes > 1 and can_widen(op):
            return LOOPS[type(op)](op, Vectorizer(t, inside, op.lanes, op.counter))
        return scalar[type(op)](op, t)

    outside = dict.fromkeys(LOOPS, any_loop) | {loop.TransposeOp: memory.transpose}
    return Rules(scalar | outside)
