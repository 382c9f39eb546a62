"""Makes the functions of an imported module."""

from collections.abc import Sequence

from xdsl.dialects.builtin import FunctionType, StringAttr
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Region, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.ir.shortcuts import new_op

_PRIVATE: dict[str, Attribute] = {"sym_visibility": StringAttr("private")}


def function_of(
    name: str, body: Block, results: Sequence[SSAValue], public: bool = False
) -> FuncOp:
    """Ends `body` with a return of `results`. `@main` is always public."""
    body.add_op(ReturnOp.create(operands=results))
    type = FunctionType.from_lists(body.arg_types, [result.type for result in results])
    properties: dict[str, Attribute] = {"sym_name": StringAttr(name), "function_type": type}
    if not (public or name == hlo.ENTRY):
        properties |= _PRIVATE
    return new_op(FuncOp, (), (), properties, [Region(body)])
