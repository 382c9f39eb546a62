"""Keeps a kernel that calls one math function many times from holding as many formulas."""

from collections import defaultdict

from xdsl.context import Context
from xdsl.dialects import func, math
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.passes import ModulePass

from xhlo.dialects import hlo, loop
from xhlo.dialects.hlo.modules import function_of
from xhlo.dialects.ir.graph import all_ops, insert_before, replace
from xhlo.lowering.math.function import FUNCTIONS
from xhlo.machine.target import Target

MOST_COPIES = 8
"""Of one formula in a kernel. With calls in their place, a scalar `sin` takes a quarter longer."""

_SHORT = math.FmaOp, math.RsqrtOp
"""Their formulas are hardly longer than a call."""


class ShareMathPass(ModulePass):
    """Has many uses of a math function in one kernel call one copy, on the CPU.

    %a = math.sin %x : f32         %a = func.call @xhlo.math.sin.f32(%x)
    %b = math.sin %y : f32    =>   %b = func.call @xhlo.math.sin.f32(%y)
    ...                            func.func private @xhlo.math.sin.f32(%z) { math.sin %z }
    """

    name = "loop-share-math"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        defined = set(hlo.functions_of(op, with_helpers=True))
        for kernel in () if Target.of(op).is_gpu else loop.kernels_of(op).values():
            for symbol, uses in _uses_in(kernel).items():
                for use in uses if len(uses) > MOST_COPIES else ():
                    if symbol not in defined:
                        defined.add(symbol)
                        op.body.block.add_op(_outlined(use, symbol))
                    call = func.CallOp(symbol, use.operands, use.result_types)
                    replace(use, insert_before(use, call))


def _uses_in(kernel: loop.KernelOp) -> dict[str, list[Operation]]:
    """The ops that would become one formula, by its symbol."""
    uses: dict[str, list[Operation]] = defaultdict(list)
    for op in all_ops(kernel):
        is_named = isinstance(op, loop.MathOp)
        if function := FUNCTIONS.get(op.function if is_named else type(op)):
            counts = function.operand_count, function.result_count
            fits = (len(op.operands), len(op.results)) == counts
            if fits and not (function.shared or isinstance(op, _SHORT)):
                name = op.function if is_named else op.name
                uses[f"xhlo.{name}.{op.results[0].type.name}"].append(op)
    return uses


def _outlined(op: Operation, symbol: str) -> func.FuncOp:
    block = Block(arg_types=op.operand_types)
    block.add_op(copy := op.clone())
    copy.operands = block.args
    return function_of(symbol, block, copy.results)
