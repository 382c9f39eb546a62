"""Writes computations line by line, and knows the name of each value in them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import singledispatch
from itertools import count

from xdsl.dialects.builtin import TupleType
from xdsl.ir import Attribute, Operation, Region, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.ir.graph import body_of, captured, yielded
from xhlo.dialects.ir.places import name_hint, place_of, source_of
from xhlo.dialects.types.arrays import describe, element_of, rank_of
from xhlo.errors import InvalidProgramError
from xhlo.frontend.text.attributes import quoted
from xhlo.frontend.text.literals import write_literal
from xhlo.frontend.text.shapes import Tree, bundle

_NUMBERING = re.compile(r"\.\d+$")


def spell(values: Tree[SSAValue]) -> str:
    """The shape of a value, or of a tuple of them."""
    return f"({', '.join(map(spell, values))})" if isinstance(values, tuple) else describe(values)


def _hint(values: Tree[SSAValue]) -> str | None:
    return None if isinstance(values, tuple) else values.name_hint


def outer_values(*regions: Region) -> list[SSAValue]:
    """What must be passed into the regions. A constant is written again inside them."""
    return [value for value in captured(*regions) if not isinstance(value.owner, hlo.ConstantOp)]


def metadata_of(op: hlo.HloOp) -> list[str]:
    """The attribute that names the line of the user's own program, if that is known."""
    if (source := source_of(op)) is None:
        return []
    return [f"metadata={{source_file={quoted(source.file)} source_line={source.line}}}"]


def unique_name(stem: str, numbers: Iterator[int]) -> str:
    return f"%{_NUMBERING.sub('', name_hint(stem) or 'value')}.{next(numbers)}"


def refuse(op: Operation, w: Writer) -> None:
    message = f"{op.name} has no form in HLO text, which ends at the stage `fused`"
    raise InvalidProgramError(message, place_of(op))


write_instruction = singledispatch(refuse)
"""Writes the lines for one op, by the function that `instructions` registers for its kind."""


class Printer:
    """The computations of a module so far."""

    def __init__(self, partitions: int) -> None:
        self.partitions = partitions
        self.numbers: Iterator[int] = count(1)
        self.computations: list[str] = []
        self.functions: dict[str, str] = {}
        """The computation of each function."""

    def computation(
        self,
        stem: str,
        region: Region,
        parameters: Sequence[Tree[SSAValue]],
        passed_on: Sequence[SSAValue] = (),
    ) -> str:
        """Adds a computation that returns the region's results and `passed_on`; gives its name."""
        w = Writer(self)
        w.parameters(parameters)
        w.body(region)
        root = w.use(bundle([*yielded(region), *passed_on]))
        name = unique_name(stem, self.numbers)
        self.computations.append(f"{name} {w.text(root)}")
        return name


class Writer:
    def __init__(self, printer: Printer) -> None:
        self.printer = printer
        self._lines: dict[str, str] = {}
        self.names: dict[SSAValue, str] = {}

    def line(
        self,
        shape: str,
        opcode: str,
        *operands: str,
        attributes: Sequence[str] = (),
        hint: str | None = None,
    ) -> str:
        """Adds an instruction, and gives its name."""
        name = unique_name(hint or opcode, self.printer.numbers)
        head = f"{name} = {shape} {opcode}({', '.join(operands)})"
        self._lines[name] = ", ".join([head, *attributes])
        return name

    def instruction(
        self,
        op: hlo.HloOp,
        attributes: Sequence[str] = (),
        operands: Sequence[str] | None = None,
        *,
        opcode: str = "",
        shape: str = "",
        extra: Sequence[str] = (),
    ) -> None:
        """Adds the instruction for `op`, by default with the op's own operands, opcode and shape.

        `extra` are the shapes of results that follow its own.
        """
        operands = list(map(self.use, op.operands)) if operands is None else operands
        attributes = [*attributes, *metadata_of(op)]
        results = tuple(op.results) if extra else bundle(op.results)
        if extra:
            shapes = [*map(describe, op.results), *extra]
            shape = shapes[0] if len(shapes) == 1 else f"({', '.join(shapes)})"
        opcode, shape, hint = opcode or op.opcode, shape or spell(results), _hint(results)
        self.bind(self.line(shape, opcode, *operands, attributes=attributes, hint=hint), results)

    def parameters(self, values: Sequence[Tree[SSAValue]]) -> None:
        for k, value in enumerate(values):
            self.bind(self.line(spell(value), "parameter", str(k), hint=_hint(value)), value)

    def body(self, region: Region) -> None:
        for op in body_of(region.block):
            if not isinstance(op, hlo.ConstantOp):
                write_instruction(op, self)

    def text(self, root: str) -> str:
        lines = (f"  {'ROOT ' * (name == root)}{line}\n" for name, line in self._lines.items())
        return f"{{\n{''.join(lines)}}}\n"

    def use(self, values: Tree[SSAValue]) -> str:
        """The name of a value or a tuple. A constant is written wherever it is used."""
        if isinstance(values, tuple):
            return self.line(spell(values), "tuple", *map(self.use, values))
        if values not in self.names:
            assert isinstance(values.owner, hlo.ConstantOp)
            self.names[values] = self._constant(values.owner)
        return self.names[values]

    def _constant(self, op: hlo.ConstantOp) -> str:
        shape, element, hint = describe(op.result), element_of(op.result), op.result.name_hint
        if not (op.is_splat and rank_of(op.result) and op.array.size > 1):
            return self.line(shape, "constant", write_literal(op.array, element), hint=hint)
        first = op.array[(*[0] * rank_of(op.result), ...)]
        scalar = self.line(f"{element}[]", "constant", write_literal(first, element))
        return self.line(shape, "broadcast", scalar, attributes=["dimensions={}"], hint=hint)

    def bind(self, name: str, values: Tree[SSAValue]) -> None:
        """Makes the instruction `name` stand for a value, or for a tuple of them."""
        if not isinstance(values, tuple):
            self.names[values] = name
            return
        for k, value in enumerate(values):
            self.bind(self._item(name, spell(value), k, _hint(value)), value)

    def _item(self, name: str, shape: str, index: int, hint: str | None = None) -> str:
        return self.line(shape, "get-tuple-element", name, attributes=[f"index={index}"], hint=hint)

    # After `hlo-flatten-tuples` the entry's tuples are gone, and its tokens are empty arrays.

    def flatten(self, name: str, type: Attribute, values: Iterator[SSAValue]) -> None:
        if isinstance(type, TupleType):
            for k, item in enumerate(type.types):
                self.flatten(self._item(name, describe(item), k), item, values)
        elif (value := next(values)).type == type:
            self.names[value] = name
        else:
            self.names[value] = self.line(describe(value), "constant", "{}")

    def nest(self, type: Attribute, values: Iterator[SSAValue]) -> str:
        if isinstance(type, TupleType):
            return self.line(describe(type), "tuple", *(self.nest(t, values) for t in type.types))
        value = next(values)
        return self.use(value) if value.type == type else self.line(describe(type), "after-all")
