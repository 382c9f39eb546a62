"""Makes functions and modules out of blocks."""

from collections.abc import Sequence

from xdsl.dialects import func
from xdsl.dialects.builtin import ArrayAttr, FunctionType, ModuleOp, StringAttr
from xdsl.ir import Attribute, Block, Region, SSAValue

from xhlo.dialects.hlo.program import ENTRY
from xhlo.dialects.ir.shortcuts import new_op, unchecked

_PRIVATE: dict[str, Attribute] = {"sym_visibility": StringAttr("private")}


def function_type(inputs: Sequence[Attribute], outputs: Sequence[Attribute]) -> FunctionType:
    takes, gives = (unchecked(ArrayAttr, data=tuple(types)) for types in (inputs, outputs))
    return unchecked(FunctionType, inputs=takes, outputs=gives)


def function_of(
    name: str, body: Block, results: Sequence[SSAValue], public: bool = False
) -> func.FuncOp:
    """Ends `body` with a return of `results`. `@main` is always public."""
    body.add_op(func.ReturnOp.create(operands=results))
    type = function_type(body.arg_types, [result.type for result in results])
    properties: dict[str, Attribute] = {"sym_name": StringAttr(name), "function_type": type}
    if not (public or name == ENTRY):
        properties |= _PRIVATE
    return new_op(func.FuncOp, (), (), properties, [Region(body)])


def module_of(body: Block, results: Sequence[SSAValue]) -> ModuleOp:
    """A module whose entry function is `body`, ended with a return of `results`."""
    return new_op(ModuleOp, (), (), {}, [Region(Block([function_of(ENTRY, body, results)]))])
