"""Writes the functions that kernels call: scalar functions, and regions that are outlined."""

from xdsl.dialects import func
from xdsl.ir import Region

from xhlo.dialects.ir.graph import captured
from xhlo.lowering.llvm.storage import llvm_type
from xhlo.lowering.llvm.text import Function, Value, Values, record_type
from xhlo.lowering.llvm.translator import Rules, Translator

RULES = Rules()


def parameters_for(arguments: Values) -> Values:
    return [Value(each.scalar, f"%a{k}", each.lanes) for k, each in enumerate(arguments)]


def heading(result: str, name: str, parameters: Values | list[Value | str]) -> str:
    """The first line of a function that only its own module calls."""
    return f"internal {result} @{name}({', '.join(map(str, parameters))}) nounwind"


@RULES.of(func.CallOp)
def call(op: func.CallOp, t: Translator, arguments: Values = ()) -> Values:
    """Writes the callee at its first call, and again if the arguments come in another form."""
    arguments = t.carried(arguments or [t[operand] for operand in op.operands])
    results = t.carried([Value(llvm_type(type), "poison") for type in op.result_types])
    symbol, module = op.callee.string_value(), t.unit.module
    name = f"{symbol}_{arguments[0].suffix if arguments else ''}".replace(".", "_")
    if name not in module.parts:
        parameters = parameters_for(arguments)
        callee = t.callee(Function(module, name, heading(record_type(results), name, parameters)))
        callee.code.give(callee.carried(callee.run(t.unit.functions[symbol].body, parameters)))
    return t.code.call_for(results, name, arguments)


def outline(region: Region, own: Values, t: Translator, code: Function) -> tuple[Values, Values]:
    """Writes a region as the body of `code`, and gives the arguments of a call and the results.

    The arguments are the region's `own`, and then the values from outside that are not constants.
    """
    callee, outer = t.callee(code), {value: t[value] for value in captured(region)}
    passed = [value for value in outer if outer[value].name.startswith("%")]
    parameters = parameters_for(arguments := [*own, *map(outer.__getitem__, passed)])
    callee.values.update(outer | dict(zip(passed, parameters[len(own) :], strict=True)))
    return arguments, callee.run(region, parameters)
