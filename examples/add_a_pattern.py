"""Adds a rewrite pattern to `hlo-simplify`, and compiles with that."""

from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

import xhlo
from xhlo.extend import SimplifyPass, hlo, pipeline


class AbsOfNegate(RewritePattern):
    """abs(-x) -> abs(x)."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: hlo.AbsOp, rewriter: PatternRewriter):
        if isinstance(negate := op.operand.owner, hlo.NegateOp):
            rewriter.replace(op, hlo.AbsOp.of(negate.operand))


@dataclass(frozen=True)
class MySimplifyPass(SimplifyPass):
    """hlo-simplify, with one more pattern."""

    name = "my-simplify"

    def patterns(self):
        return [*super().patterns(), AbsOfNegate()]


if __name__ == "__main__":
    text = "x = f32[3] parameter(0)\ny = f32[3] abs(negate(x))"
    module = xhlo.parse(text)
    MySimplifyPass().apply(Context(), module)
    print(module)
    assert "hlo.negate" not in str(module)

    passes = [MySimplifyPass() if step.name == "hlo-simplify" else step for step in pipeline("cpu")]
    run = xhlo.compile(text, passes=passes)
    assert run(np.array([-4, 0.5, 4], np.float32)).tolist() == [4, 0.5, 4]
