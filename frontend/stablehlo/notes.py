"""Keeps what StableHLO says for XLA alone: shardings, layouts, frontend attributes and the like."""

import re
from collections.abc import Container, Mapping, Sequence
from typing import cast

from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import flattened
from xhlo.dialects.ir.notes import ARGUMENTS, RESULTS, Notes, attach
from xhlo.dialects.types.arrays import row_major, spell_layout
from xhlo.frontend.notes import note_results, read_notes
from xhlo.frontend.stablehlo.syntax.attributes import Dictionary
from xhlo.frontend.stablehlo.syntax.literals import Dense
from xhlo.frontend.stablehlo.syntax.locations import Sources
from xhlo.frontend.stablehlo.syntax.statements import Statement

NOTED = frozenset(
    {"mhlo.sharding", "sdy.sharding", "sharding", "mhlo.frontend_attributes", "decomposition"}
    | {"xla_shape", "result_layouts"}
)

ENTRY_LAYOUTS = {
    ARGUMENTS: "mhlo.xla_entry_computation_parameter_layouts",
    RESULTS: "mhlo.xla_entry_computation_result_layout",
}
"""The attributes of a module in which XLA keeps the `entry_computation_layout` of HLO text."""

_JAX_WRAPPED = "_wrapped_jax_export_main"

_COUNTED = re.compile(r"(?:result)?(?:\[\d+\])*")

_LAYOUT = re.compile(r"\w\[[^\[\]]*\](\{[^{}]*\})?")


def hints_in(attributes: Mapping[str, object]) -> dict[str, str]:
    hints = attributes.get("mhlo.frontend_attributes")
    entries = hints.items() if isinstance(hints, Dictionary) else ()
    return {k: str(v).lower() if isinstance(v, bool) else str(v) for k, v in entries}


def sharding_in(attributes: Mapping[str, object]) -> str:
    """`mhlo.sharding`, as HLO text has it."""
    sharding = attributes.get("mhlo.sharding")
    if isinstance(sharding, str) and not sharding.startswith("{"):
        from xhlo.frontend.stablehlo.sharding_protos import spelled

        return spelled(sharding)
    return str(sharding or "")


def _unless_row_major(layout: object) -> str:
    """A layout as `Notes` has it, from HLO's syntax or from a literal."""
    if isinstance(layout, Dense) and layout.values is not None:
        return spell_layout(layout.values.tolist())
    text = layout if isinstance(layout, str) and layout != "default" else ""
    return "" if text == spell_layout(row_major(text.count(",") + 1), True) else text


def _items(value: object) -> Sequence[object]:
    return cast(Sequence[object], value) if isinstance(value, tuple) else ()


def _said(
    attributes: Mapping[str, object], types: Sequence[Attribute], layouts: Sequence[object]
) -> list[Notes]:
    shardy = str(attributes.get("sdy.sharding") or attributes.get("sharding") or "")
    hints = hints_in(attributes)
    if "decomposition" in attributes:  # As XLA keeps a composite.
        own = attributes.get("composite_attributes")
        hints["composite.attributes"] = own.text if isinstance(own, Dictionary) else "{}"
        hints["composite.name"] = str(attributes.get("name"))
        hints["composite.version"] = str(attributes.get("version", 0))
    return read_notes(
        types, sharding_in(attributes), shardy, [*map(_unless_row_major, layouts)], hints
    )


def note_statement(
    statement: Statement, operands: Sequence[SSAValue], results: Sequence[SSAValue], op: Operation
) -> None:
    """`op` is the last that the statement became."""
    attributes = dict(statement.attributes)
    target = str(attributes.get("call_target_name", ""))
    target = (
        "Sharding" if "sharding" in attributes and statement.kind.startswith("sdy.") else target
    )
    layouts: Sequence[object] = _LAYOUT.findall(str(attributes.get("xla_shape", "")))
    if target == "LayoutConstraint":
        layouts = _items(attributes.get("result_layouts"))
    types = list(flattened(x.type for x in results))
    if len(types) == len(results) > 0 and "tuple" not in (x.type.name for x in results):
        said = zip(results, _said(attributes, types, layouts), strict=True)
        note_results(((x, notes) for x, notes in said if x not in operands), target)
    elif not isinstance(op, hlo.TupleOp | hlo.GetTupleElementOp):
        attach(op, _said(attributes, types or [hlo.TokenType()], layouts))


def unwrap_names(functions: Mapping[str, Statement]) -> None:
    """`jax.export` wraps a function in a `main` whose arguments have lost their locations."""
    main, wrapped = functions.get(hlo.ENTRY), functions.get(_JAX_WRAPPED)
    if not (main and main.bodies and wrapped):
        return
    body = main.bodies[0]
    marks = dict(zip((name for name, _ in body.arguments), _argument_marks(main), strict=False))
    for call in (x for x in body.statements if x.attributes.get("callee") == _JAX_WRAPPED):
        for operand, inner in zip(call.operands, _argument_marks(wrapped), strict=False):
            if operand in marks:
                marks[operand].location = inner.location


def _argument_marks(function: Statement) -> list[Dictionary]:
    return [x for x in _items(function.attributes.get("arg_attrs")) if isinstance(x, Dictionary)]


def _result_name(mark: Dictionary) -> str:
    """JAX's path to a result, such as `result['logits']`, unless it only counts."""
    path = str(mark.get("jax.result_info", ""))
    return "" if _COUNTED.fullmatch(path) else path


def note_entry(
    main: FuncOp,
    marks: tuple[Sequence[Dictionary], Sequence[Dictionary]],
    module: Mapping[str, object],
    sources: Sources,
    must_alias: Container[int],
) -> None:
    """`marks` are the attributes of the arguments and of the results."""
    signature = main.function_type
    for (name, header), types, side in zip(
        ENTRY_LAYOUTS.items(), (signature.inputs, signature.outputs), marks, strict=True
    ):
        entries: list[Notes] = []
        layouts = _items(module.get(header))
        for k, (type, mark) in enumerate(zip(types, side, strict=False)):
            layout = mark.get("mhlo.layout_mode", layouts[k] if k < len(layouts) else "")
            said = _said(mark, list(flattened([type])), [layout])
            op_name = sources.op_name(mark.location) if name == ARGUMENTS else _result_name(mark)
            donation = "donor" if mark.get("jax.buffer_donor") else ""
            for notes in said:
                notes = notes._replace(
                    has_layout_mode="mhlo.layout_mode" in mark and notes.layout != ""
                )
                is_bound = name == ARGUMENTS and len(entries) in must_alias
                kind = "must-alias" if is_bound else donation
                entries.append(notes._replace(op_name=op_name, donation=kind))
        attach(main, entries, name)
