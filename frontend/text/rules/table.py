"""The table from an opcode to the function that builds its ops."""

from collections.abc import Callable
from typing import TypeAlias

from xhlo.frontend.text.instruction_import import InstructionImport, Value

Rule: TypeAlias = Callable[[InstructionImport], Value]

RULES: dict[str, Rule] = {}


def rule(*opcodes: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(opcodes, function))
        return function

    return register
