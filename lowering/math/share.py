"""Keeps a kernel that calls one math function many times from holding as many formulas."""

from collections import defaultdict
from dataclasses import dataclass
from typing import TypeAlias

from xdsl.context import Context
from xdsl.dialects import func, math
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region
from xdsl.passes import ModulePass

from xhlo.dialects import hlo, loop
from xhlo.dialects.ir.graph import insert_before, replace
from xhlo.lowering.math.function import FUNCTIONS
from xhlo.machine.target import Target

MOST_SCALAR_COPIES, MOST_VECTOR_COPIES = 2, 8
"""A call costs more in a vector loop, where all registers are saved around it."""

_SHORT = math.FmaOp, math.RsqrtOp
"""Their formulas are hardly longer than a call."""

_Uses: TypeAlias = dict[tuple[str, int], list[Operation]]
"""The ops that would become one formula, by its symbol and by how many copies of it may be made."""


@dataclass(frozen=True)
class ShareMathPass(ModulePass):
    """Has many uses of a math function in one kernel call one copy, on the CPU.

    %a = math.sin %x : f32         %a = func.call @xhlo.math.sin.f32(%x)
    %b = math.sin %y : f32    =>   %b = func.call @xhlo.math.sin.f32(%y)
    ...                            func.func private @xhlo.math.sin.f32(%z) { math.sin %z }
    """

    name = "loop-share-math"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        defined = set(hlo.functions_of(op))
        for kernel in () if Target.of(op).is_gpu else loop.kernels_of(op).values():
            uses: _Uses = defaultdict(list)
            _find_uses(kernel.block, MOST_SCALAR_COPIES, uses)
            for (symbol, most), alike in uses.items():
                for use in alike if len(alike) > most else ():
                    if symbol not in defined:
                        defined.add(symbol)
                        op.body.block.add_op(_outlined(use, symbol))
                    call = func.CallOp(symbol, use.operands, use.result_types)
                    replace(use, insert_before(use, call))


def _find_uses(block: Block, most: int, uses: _Uses) -> None:
    for op in block.ops:
        is_named = isinstance(op, loop.MathOp)
        if function := FUNCTIONS.get(op.function if is_named else type(op)):
            fits = (len(op.operands), len(op.results)) == (
                function.operand_count,
                function.result_count,
            )
            if fits and not (function.shared or isinstance(op, _SHORT)):
                name = op.function if is_named else op.name
                uses[f"xhlo.{name}.{op.results[0].type.name}", most].append(op)
        for region in op.regions:
            is_vector = isinstance(op, loop.LoopOp) and op.kind == "vector"
            _find_uses(region.block, MOST_VECTOR_COPIES if is_vector else most, uses)


def _outlined(op: Operation, symbol: str) -> func.FuncOp:
    block = Block(arg_types=op.operand_types)
    block.add_op(copy := op.clone())
    copy.operands = block.args
    block.add_op(func.ReturnOp(*copy.results))
    return func.FuncOp(symbol, (op.operand_types, op.result_types), Region(block), "private")
