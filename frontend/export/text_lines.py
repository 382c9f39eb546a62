"""Writes computations line by line, and knows the line of each value in them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import singledispatch
from itertools import count

from xdsl.dialects.builtin import ModuleOp, TupleType
from xdsl.ir import Attribute, Operation, Region, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.devices import declared_devices
from xhlo.dialects.ir.graph import body_of, yielded
from xhlo.dialects.ir.notes import NOTES, leaf_notes, listed
from xhlo.dialects.ir.places import name_hint, op_name_of, place_of, source_of
from xhlo.dialects.types.arrays import describe, element_of, shape_of, spell_shape
from xhlo.errors import Place, UnsupportedError
from xhlo.frontend.export.edges import bounded_in
from xhlo.frontend.export.names import Names
from xhlo.frontend.export.order import predecessors_in
from xhlo.frontend.export.placement import joint_sharding, joint_shardy, layout_of, notes_in
from xhlo.frontend.notes import SHARDY, is_group
from xhlo.frontend.text.attributes import quoted
from xhlo.frontend.text.scanner import NAME
from xhlo.frontend.text.shapes import Tree, bundle, leaves


@dataclass(eq=False)
class Line:
    """An instruction. It is named when its computation is complete."""

    shape: str
    opcode: str
    operands: Sequence[Line | str]
    attributes: list[str]
    hint: str | None = None
    sharding: str = ""
    predecessors: list[Line] = field(default_factory=list["Line"])
    name: str = ""

    def __str__(self) -> str:
        return self.name

    def text(self) -> str:
        attributes = self.attributes + [f"sharding={self.sharding}"] * bool(self.sharding)
        if self.predecessors:
            attributes.append(f"control-predecessors={{{', '.join(map(str, self.predecessors))}}}")
        head = f"{self.name} = {self.shape} {self.opcode}({', '.join(map(str, self.operands))})"
        return ", ".join([head, *attributes])


def laid_out(type: Attribute, layouts: Iterator[str]) -> str:
    if isinstance(type, TupleType):
        return f"({', '.join(laid_out(item, layouts) for item in type.types)})"
    if bounded := bounded_in(type):
        return f"{element_of(type)}[{spell_shape(shape_of(type), bounded)}]{next(layouts)}"
    return describe(type) + next(layouts)


def spell(values: Tree[SSAValue]) -> str:
    """The shape of a value, or of a tuple of them."""
    if isinstance(values, tuple):
        return f"({', '.join(map(spell, values))})"
    if isinstance(values.owner, hlo.TupleOp):
        return spell(tuple(values.owner.items))
    if isinstance(values.type, TupleType):
        return laid_out(values.type, (notes.layout for notes in leaf_notes(values)))
    return laid_out(values.type, iter([layout_of(values)]))


def _hint(values: Tree[SSAValue]) -> str | None:
    return None if isinstance(values, tuple) else values.name_hint


def write_hints(hints: Mapping[str, str], place: Place | None) -> list[str]:
    """The attribute `frontend_attributes`, if there are any."""
    for name in hints:
        if not re.fullmatch(NAME, name, re.ASCII):
            raise UnsupportedError(f"HLO text cannot spell the frontend attribute {name!r}", place)
    entries = (f"{k}={v if is_group(v) else quoted(v)}" for k, v in hints.items())
    return [f"frontend_attributes={{{','.join(entries)}}}"] if hints else []


def write_metadata(op_name: str, source: Place | None = None) -> list[str]:
    fields = [f"op_name={quoted(op_name)}"] if op_name else []
    if source:
        fields += f"source_file={quoted(source.file)}", f"source_line={source.line}"
    return [f"metadata={{{' '.join(fields)}}}"] if fields else []


def write_annotations(op: Operation, /, **hints: str) -> list[str]:
    """The frontend attributes, these among them, and the metadata."""
    if NOTES in op.attributes:
        hints = dict(pair for notes in listed(op) for pair in notes.frontend_attributes) | hints
        if shardy := joint_shardy(notes_in(op)):
            hints[SHARDY] = shardy
    metadata = write_metadata(op_name_of(op), source_of(op))
    return write_hints(hints, place_of(op)) + metadata if hints else metadata


@singledispatch
def write_instruction(op: Operation, w: Writer) -> None:
    """Writes the lines for one op, by the function that `text_ops` registers for its kind."""
    raise NotImplementedError


class Printer:
    """The computations of a module so far."""

    def __init__(self, module: ModuleOp, is_as_given: bool) -> None:
        self.is_as_given = is_as_given
        """Whether the module has not entered our pipeline."""
        self.functions, self.partitions = hlo.functions_of(module), declared_devices(module)[1]
        self.channels: Iterator[int] = count(1)
        self.computations: list[str] = []
        self._shared: dict[str, str] = {}
        """The names of computations, by their bodies. Equal ones are written once."""
        self._names, self._called = Names(hlo.ENTRY), dict[str, str]()

    def function(self, name: str) -> str:
        if name not in self._called:
            body = self.functions[name].body
            self._called[name] = self.computation(name, body, body.block.args)
        return self._called[name]

    def computation(
        self,
        stem: str,
        region: Region,
        parameters: Sequence[Tree[SSAValue]],
        passed_on: Sequence[SSAValue] = (),
    ) -> str:
        """Adds a computation that returns the region's results and `passed_on`; gives its name."""
        w = Writer(self)
        for k, values in enumerate(parameters):
            line = w.line(spell(values), "parameter", str(k), hint=_hint(values))
            w.bind(line, values)
        if not region.block.args:
            for line in w.lines:  # A branch's are outer values, which may get their names later.
                line.hint = None
        w.body(region)
        text = w.text(w.use(bundle([*yielded(region), *passed_on])))
        is_shared = not isinstance(region.parent, hlo.FusionOp)  # A fusion must have its own.
        if is_shared and text in self._shared:
            return self._shared[text]
        name = f"%{self._names.take(name_hint(stem) or 'function')}"
        self.computations.append(f"{name} {text}")
        return self._shared.setdefault(text, name) if is_shared else name


class Writer:
    def __init__(self, printer: Printer) -> None:
        self.printer = printer
        self.lines: list[Line] = []
        self._values: dict[Tree[SSAValue], Line] = {}
        self._ops: dict[Operation, Line] = {}

    def line(
        self,
        shape: str,
        opcode: str,
        *operands: Line | str,
        attributes: Sequence[str] = (),
        hint: str | None = None,
    ) -> Line:
        self.lines.append(line := Line(shape, opcode, operands, [*attributes], hint))
        return line

    def instruction(
        self,
        op: hlo.HloOp,
        attributes: Sequence[str] = (),
        operands: Sequence[Line | str] | None = None,
        *,
        opcode: str = "",
        shape: str = "",
        results: Tree[SSAValue] | None = None,
        extra: Sequence[SSAValue] = (),
        hints: Mapping[str, str] = {},
    ) -> None:
        """Adds the instruction for `op`, by default with the op's own operands, opcode and shape.

        `results` are its results as a tree. In the shape, `extra` values follow them.
        """
        operands = list(map(self.use, op.operands)) if operands is None else operands
        results = bundle([*op.results, *extra]) if results is None else results
        line = self._ops[op] = self.line(
            shape or spell(results),
            opcode or op.opcode,
            *operands,
            attributes=[*attributes, *write_annotations(op, **hints)],
            hint=_hint(results) if op.results else None,
        )
        if NOTES in op.attributes:
            line.sharding = joint_sharding(
                notes_in(op), line.shape.startswith("(") and line.shape != "()"
            )
        outer = [(value, self._values[value]) for value in extra]
        self.bind(line, results)
        self._values.update(outer)

    def body(self, region: Region) -> None:
        for op in body_of(region.block):
            write_instruction(op, self)
        for op, predecessors in predecessors_in(region.block):
            self._ops[op].predecessors += map(self._ops.__getitem__, predecessors)

    def text(self, root: Line) -> str:
        """Leaves out the items of tuples that have no use."""
        used, kept = {root, *self._ops.values()}, list[Line]()
        for line in reversed(self.lines):
            if line in used or line.opcode != "get-tuple-element":
                used.update(each for each in line.operands if isinstance(each, Line))
                kept.append(line)
        names = Names()
        for line in reversed(kept):
            line.name = f"%{names.take(name_hint(line.hint or '') or line.opcode)}"
        lines = (f"  {'ROOT ' * (line is root)}{line.text()}\n" for line in reversed(kept))
        return f"{{\n{''.join(lines)}}}\n"

    def use(self, values: Tree[SSAValue]) -> Line:
        """The line of a value, or of a tuple of them."""
        if values not in self._values and isinstance(values, tuple):
            self._values[values] = self.line(spell(values), "tuple", *map(self.use, values))
        return self._values[values]

    def bind(self, line: Line, values: Tree[SSAValue]) -> None:
        """Makes a line stand for a value, or for a tuple of them."""
        if leaves(values):
            self._values[values] = line
        for k, x in enumerate(values) if isinstance(values, tuple) else ():
            index = [f"index={k}"]
            self.bind(
                self.line(spell(x), "get-tuple-element", line, attributes=index, hint=_hint(x)), x
            )
