"""The rule for long nested computations: each is one device function, however often it is used."""

import hashlib

from xhlo.dialects import loop
from xhlo.dialects.ir.graph import captured
from xhlo.lowering.llvm.text import Function, Values, record_type
from xhlo.lowering.llvm.translator import Lanes, Rules, Translator

RULES = Rules()


@RULES.of(loop.RoutineOp)
def routine(op: loop.RoutineOp, t: Translator) -> Values:
    """A function is named after its code, so equal ones are kept once. LLVM may inline it."""
    arguments = [t[value] for value in op.operands]
    if t.lanes.mask is not None:
        return t.run(op.body, arguments)
    outer = captured(op.body)
    passed = [value for value in outer if t[value].name.startswith("%")]
    arguments += [t[value] for value in passed]
    parameters = [value._replace(name=f"%a{k}") for k, value in enumerate(arguments)]

    parts, code = t.unit.module.parts, Function(t.unit.module, "routine", "")
    callee = Translator(t.unit, code)
    callee.lanes = Lanes(t.lanes.count)
    callee.values = {value: t[value] for value in outer}
    callee.values.update(zip(passed, parameters[len(op.operands) :], strict=True))
    code.give(results := callee.run(op.body, parameters))

    signature = ", ".join(map(str, parameters))
    name = f"routine_{hashlib.sha256(f'{signature}{code}'.encode()).hexdigest()[:16]}"
    code.heading = f"internal {record_type(results)} @{name}({signature}) nounwind"
    parts.setdefault(name, parts.pop("routine"))
    return t.code.call_for(results, name, arguments)
