"""The math functions that xDSL's `math` dialect lacks."""

from xdsl.dialects.builtin import f32, f64, i32
from xdsl.irdl import operand_def, result_def, traits_def, var_operand_def, var_result_def
from xdsl.traits import Pure

from xhlo.dialects.ir.op import Op, operation, require, setting

RARE = "loop.rare"
"""Marks a scalar function as not worth widening: vector code calls it lane by lane."""


@operation
class MathOp(Op):
    """`%y = loop.math %x function = "erfc" : f32`. A complex number goes as its two parts.

    `loop-expand-math` replaces it with the function's formula.
    """

    name = "loop.math"
    arguments = var_operand_def()
    outputs = var_result_def()
    function = setting(str)
    traits = traits_def(Pure())

    def check(self) -> None:
        types = {*self.operand_types, *self.result_types}
        require(
            self.operands and self.results and types in ({f32}, {f64}),
            "the operands and the results must be all f32 or all f64",
        )


@operation
class DotOp(Op):
    """`%z = loop.dot %a, %b, %sum fields = 2 : i32` adds the products of the words' signed fields.

    Processors have it as `pmaddwd`, `vpdpwssd` and `sdot`. It wraps as integers do.
    """

    name = "loop.dot"
    lhs = operand_def(i32)
    rhs = operand_def(i32)
    sum = operand_def(i32)
    result = result_def(i32)
    fields = setting(int)
    traits = traits_def(Pure())

    def check(self) -> None:
        require(self.fields in (2, 4), f"a word has 2 or 4 fields, not {self.fields}")
