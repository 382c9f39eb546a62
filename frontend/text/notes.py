"""Keeps what HLO text says for XLA alone: shardings, layouts, control dependencies and the like."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from xhlo.dialects import hlo
from xhlo.dialects.ir.notes import ARGUMENTS, RESULTS, Notes, attach
from xhlo.errors import Error
from xhlo.frontend.notes import GROUP, maker_of, note_order, note_results, read_notes
from xhlo.frontend.text.aliases import read_donations
from xhlo.frontend.text.instruction_import import Value, shape_of_value
from xhlo.frontend.text.scanner import NAME, STRING, Scanner
from xhlo.frontend.text.shapes import Leaf, Shape, leaves, read_shape, type_of
from xhlo.frontend.text.sources import Sources
from xhlo.frontend.text.syntax import Instruction, Module, Span

_NOTED = frozenset({"sharding", "frontend_attributes"})
CONTROL = "control-predecessors"


@cache
def _hint() -> re.Pattern[str]:
    return re.compile(rf"({NAME})\s*=\s*({STRING}|{GROUP})")


def read_hints(scanner: Scanner, span: Span | None) -> dict[str, str]:
    """`frontend_attributes={colour="red", json={"k": 1}}`."""
    hints: dict[str, str] = {}
    for found in _hint().finditer(scanner.text, span.start, span.stop) if span else ():
        scanner.offset = found.start(2)
        hints[found[1]] = scanner.string() if scanner.sees('"') else found[2]
    return hints


def _said(scanner: Scanner, instruction: Instruction, shape: Shape) -> list[Notes]:
    """For each leaf of the instruction's value, which has this shape but for its layouts."""
    attributes = instruction.attributes
    return read_notes(
        [leaf.type for leaf in leaves(shape)],
        scanner.text[attributes.get("sharding", slice(0))].strip(),
        layouts=[leaf.spelling for leaf in leaves(instruction.shape or shape)],
        hints=read_hints(scanner, attributes.get("frontend_attributes")),
    )


def note_instruction(
    scanner: Scanner,
    instruction: Instruction,
    operands: Sequence[Value],
    value: Value,
    op: Operation | None,
) -> None:
    """`op` is the last that the instruction became, if any."""
    shape, attributes = instruction.shape, instruction.attributes
    is_plain = not shape or (not isinstance(shape, tuple) and not shape.spelling)
    if (is_plain or op is None) and _NOTED.isdisjoint(attributes):
        return
    if value == () and op:  # With no leaf, the notes stand where those of a token would.
        return attach(op, _said(scanner, instruction, Leaf(hlo.TokenType())))
    said = zip(leaves(value), _said(scanner, instruction, shape_of_value(value)), strict=True)
    if instruction.opcode == "get-tuple-element":
        return note_results((x, Notes(n.shape, n.sharding, n.shardy)) for x, n in said)
    passed_on = set(leaves(tuple(operands)))
    target = scanner.text[attributes.get("custom_call_target", slice(0))].strip('" ')
    note_results(((x, notes) for x, notes in said if x not in passed_on), target)


def note_control(
    scanner: Scanner, values: Mapping[Instruction, Value], made: Mapping[Instruction, Operation]
) -> None:
    """For one computation. `made` has the last op of each instruction that became any."""

    def ops_of(instruction: Instruction) -> list[Operation]:
        makers = filter(None, map(maker_of, leaves(values[instruction])))
        return list(dict.fromkeys(makers)) or [made[instruction]] * (instruction in made)

    named = {instruction.name: instruction for instruction in values}
    for instruction in made:
        for name in re.findall(NAME, scanner.text[instruction.attributes.get(CONTROL, slice(0))]):
            for first in ops_of(named[name]) if name in named else ():
                note_order(first, ops_of(instruction)[-1])


def note_entry(
    scanner: Scanner, sources: Sources, syntax: Module, main: FuncOp, result: Shape
) -> None:
    """Notes what callers see: the parameters, the root, and what the header says of them."""
    entry, header = syntax.entry, syntax.attributes
    arguments = [
        notes._replace(op_name=sources.find(parameter.attributes.get("metadata"))[1])
        for parameter, shape in zip(entry.parameters, entry.parameter_shapes, strict=True)
        for notes in _said(scanner, parameter, shape)
    ]
    results = [Notes(n.shape, n.sharding, "", n.layout) for n in _said(scanner, entry.root, result)]
    for k, kind in read_donations(scanner.text, header, entry.parameter_shapes).items():
        arguments[k] = arguments[k]._replace(donation=kind)
    shapes = _entry_layout(scanner, header, (entry.parameter_shapes, result))
    for name, side, entries, shape in zip(
        (ARGUMENTS, RESULTS), ("parameters", "output"), (arguments, results), shapes, strict=True
    ):
        span = header.get(f"allow_spmd_sharding_propagation_to_{side}", slice(0))
        flags = re.findall("true|false", scanner.text[span]) or ["false"]
        for k, leaf in enumerate(leaves(shape) if shape is not None else ()):
            entries[k] = entries[k]._replace(layout=leaf.spelling)
        if "true" in flags:
            entries[:] = [
                notes._replace(is_open=flags[k % len(flags)] == "true")
                for k, notes in enumerate(entries)
            ]
        attach(main, entries, name)


def _entry_layout(
    scanner: Scanner, header: Mapping[str, Span], like: tuple[Shape, Shape]
) -> tuple[Shape | None, Shape | None]:
    """The shapes of the parameters and of the result in the header, if they are `like` these."""
    if span := header.get("entry_computation_layout"):
        scanner.offset = span.start
        with suppress(Error):
            scanner.expect("{")
            parameters = read_shape(scanner)
            scanner.expect("->")
            if type_of(shapes := (parameters, read_shape(scanner))) == type_of(like):
                return shapes
    return None, None
