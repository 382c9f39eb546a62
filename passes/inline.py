"""Replaces calls with the bodies of the functions that they call."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from xhlo.dialects import hlo
from xhlo.dialects.ir.graph import all_ops, copy_before, replace


@dataclass(frozen=True)
class InlinePass(ModulePass):
    """Afterwards `@main` is the only function, and holds no `hlo.call`."""

    name = "hlo-inline"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        functions, entry = hlo.functions_of(op), hlo.entry_of(op)
        if len(functions) == 1:
            return
        calls = [inner for inner in all_ops(entry) if isinstance(inner, hlo.CallOp)]
        while calls:
            call = calls.pop()
            previous = call.prev_op
            results = copy_before(call, functions[call.callee].body, call.arguments)
            copy = call.prev_op
            while copy is not None and copy is not previous:
                calls += [each for each in (copy, *all_ops(copy)) if isinstance(each, hlo.CallOp)]
                copy = copy.prev_op
            replace(call, results)
        for function in functions.values():
            if function is not entry:
                replace(function, ())
