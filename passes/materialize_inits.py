"""Makes explicit the value that each accumulating op starts from."""

from collections.abc import Sequence

from xdsl.context import Context
from xdsl.dialects.builtin import IndexType, ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass

from xhlo.dialects import hlo, loop
from xhlo.dialects.index import Expr
from xhlo.dialects.ir.graph import insert_before
from xhlo.dialects.ir.search import ops_in
from xhlo.dialects.types.arrays import element_of, rank_of


class MaterializeInitsPass(ModulePass):
    """Gives each accumulating op a fill loop, whose tensor it accumulates into.

        %sum = hlo.reduce %x, %init      =>      %start = loop.fill : tensor<8xf32> (%i: index) {
                                                   %e = loop.element %init[] : f32
                                                   loop.yield %e
                                                 }
                                                 %sum = hlo.reduce %x, %start

    The init value may be any expression. A skeleton that accumulates in registers asks for elements
    of the fill, and so absorbs it; one that accumulates in memory makes it a kernel.
    """

    name = "hlo-materialize-inits"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for inner in ops_in(op, hlo.FoldOp, hlo.ScatterOp, hlo.SelectAndScatterOp):
            for result, position in zip(inner.results, _init_positions(inner), strict=False):
                if not isinstance(inner.operands[position].owner, loop.FillOp):
                    fill = _fill(inner.operands[position], result)
                    (inner.operands[position],) = insert_before(inner, fill)


def _init_positions(op: Operation) -> Sequence[int]:
    """For each result, the operand that it starts from."""
    if isinstance(op, hlo.FoldOp):
        return range(len(op.results), len(op.operands))
    return range(len(op.results)) if isinstance(op, hlo.ScatterOp) else [2]


def _fill(init: SSAValue, result: SSAValue) -> loop.FillOp:
    body = Block(arg_types=[IndexType()] * rank_of(result))
    fill = loop.FillOp.make((), [result.type], [Region(body)])
    at = [Expr(0, {loop.var_of(counter): 1}) for counter in body.args[: rank_of(init)]]
    element = loop.ElementOp.at(at, [init], [loop.scalar_type(element_of(init))])
    body.add_ops([element, loop.YieldOp.make(element.results)])
    return fill
