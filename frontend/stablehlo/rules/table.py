"""The table of rules. A rule is a function of the statement and its operands:

    @rule("reshape")
    def reshape(op: StatementImport, operand: Tensor) -> Results:
        return operand.reshape(*op.shape)

Its parameters say how many operands the op takes. An op that `hlo` has too needs only a line:

    namesake(hlo.TransposeOp)
"""

import inspect
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from xdsl.irdl import VariadicDef

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import describe
from xhlo.errors import UnsupportedError
from xhlo.frontend.opcodes import RENAMED
from xhlo.frontend.stablehlo.rules.constraints import require_constraints
from xhlo.frontend.stablehlo.rules.statement_import import StatementImport

Results: TypeAlias = Tensor | Sequence[Tensor]
Translation: TypeAlias = Callable[..., Results]
TranslationT = TypeVar("TranslationT", bound=Translation)


class Rule(NamedTuple):
    translate: Translation
    operands: int
    is_variadic: bool
    regions: int | None
    only_tensors: bool


RULES: dict[str, Rule] = {}


def rule(
    *kinds: str, regions: int | None = 0, only_tensors: bool = True
) -> Callable[[TranslationT], TranslationT]:
    """Enters a rule for ops that have so many `regions`, or any number if that is None."""

    def enter(translate: TranslationT) -> TranslationT:
        code = translate.__code__
        is_variadic = bool(code.co_flags & inspect.CO_VARARGS)
        entry = Rule(translate, code.co_argcount - 1, is_variadic, regions, only_tensors)
        RULES.update(dict.fromkeys(kinds, entry))
        return translate

    return enter


def namesake(kind: type[hlo.HloOp], *, only_tensors: bool = True) -> None:
    """Enters the rule for the op that has the name and the operands of `kind`.

    Each setting is a required attribute, of the same name unless `RENAMED` has another.
    """
    declared, attributes = kind.declared_settings().items(), RENAMED.get(kind, {})
    sources = {name: (attributes.get(name, name), setting.kind) for name, setting in declared}

    def translate(op: StatementImport, *operands: Tensor) -> Results:
        return op.emit(kind, *operands, **{name: op.setting(*sources[name]) for name in sources})

    lists = [isinstance(each, VariadicDef) for _, each in kind.get_irdl_definition().operands]
    entry = Rule(translate, lists.count(False), any(lists), 0, only_tensors)
    RULES[kind.name.removeprefix("hlo.")] = entry


def apply_rule(kind: str, op: StatementImport, operands: Sequence[Tensor]) -> Sequence[Tensor]:
    """Emits `op` as an op of this `kind`, and returns its results."""
    entry = rule_for(kind, op, operands)
    require_constraints(op, operands)
    results = entry.translate(op, *operands)
    return [results] if isinstance(results, Tensor) else results


def rule_for(kind: str, op: StatementImport, operands: Sequence[Tensor]) -> Rule:
    """Checks that there is one, and that it takes such operands and so many regions."""
    if (entry := RULES.get(kind)) is None:
        reason = ": xhlo has no probes to compare with" * (kind == "check.expect_serialized_eq")
        raise UnsupportedError(f"{op.name} is not supported{reason}")
    if len(operands) < entry.operands or (len(operands) > entry.operands and not entry.is_variadic):
        expected = f"{entry.operands}{' or more' * entry.is_variadic}"
        require(False, f"{op.name} has {len(operands)} operands, expected {expected}")
    if entry.regions not in (None, len(op.bodies)):
        require(False, f"{op.name} has {len(op.bodies)} regions, expected {entry.regions}")
    for operand in operands if entry.only_tensors else ():
        if operand.value.type.name != "tensor":
            require(False, f"{op.name} takes tensors, not {describe(operand.value)}")
    return entry
