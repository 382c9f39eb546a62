"""The grammar of HLO text. It reads computations of instructions, and knows no opcode's meaning.

An attribute is only skipped here; the rule for its opcode comes back to read it.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import cache
from typing import TypeAlias

from xhlo.dialects.types.limits import MAX_EXPANSION, MAX_NESTING, check_limit
from xhlo.frontend.harmless import require_harmless
from xhlo.frontend.text.scanner import NAME, STRING, Scanner, token
from xhlo.frontend.text.shapes import (
    STARTS_SHAPE,
    Shape,
    Tree,
    describe_shape,
    map_tree,
    read_shape,
    type_of,
)

Span: TypeAlias = slice
"""A stretch of the text."""


@dataclass(eq=False, slots=True)
class Instruction:
    name: str
    start: int
    shape: Shape | None = None
    opcode: str = ""
    operands: tuple[Instruction, ...] = ()
    attributes: dict[str, Span] = field(default_factory=dict[str, Span])
    called: dict[str, tuple[Computation, ...]] = field(
        default_factory=dict[str, "tuple[Computation, ...]"]
    )
    """The attributes that name computations."""
    literal: Tree[Span] = ()
    number: int = 0
    """Of a parameter."""


@dataclass(eq=False)
class Computation:
    name: str
    start: int
    instructions: list[Instruction] = field(default_factory=list[Instruction])
    parameters: list[Instruction] = field(default_factory=list[Instruction])
    root: Instruction = field(init=False)
    result: Shape | None = None
    """What a signature, if there is one, says of the root."""
    size: int = 0
    """Instructions, with those of called computations at each use."""

    @property
    def parameter_shapes(self) -> tuple[Shape, ...]:
        return tuple(p.shape for p in self.parameters if p.shape is not None)


@dataclass
class Module:
    entry: Computation
    attributes: dict[str, Span]
    tables: dict[str, dict[int, Span]]
    """`FileNames`, `StackFrames` and the like."""
    name: str


@cache
def _value(depth: int) -> re.Pattern[str]:
    """Matches a value with balanced brackets. A regular expression counts only to a fixed depth."""
    group = "(?!)"
    for _ in range(depth):
        group = rf'[(\[{{](?:[^()\[\]{{}}"]++|{STRING}|{group})*+[)\]}}]'
    return token(rf'((?:[^\s,"()\[\]{{}}]++|{STRING}|{group}|{_GAP})++)')


_CALLING = {
    *("to_apply", "calls", "condition", "body", "select", "scatter", "called_computations"),
    *("true_computation", "false_computation", "branch_computations"),
}
_HEADER = token(rf"HloModule\s+%?([\w.-]+|{STRING}):?")
_TABLE = token(r"(FileNames|FunctionNames|FileLocations|StackFrames)(?![\w.-])(?!\s*[({])")
_ROW = token(r"(\d{1,9})\s")
_CLOSE, _END = token(r"\}"), token(r"\Z")
_ENTRY = token(r"ENTRY\s")
_DEFINITION = token(rf"(ROOT\s+)?(%?({NAME}))\s*=")
_OPCODE = token(r"([a-z][\w-]*+)\s*\(")
_USUAL = token(
    rf"(ROOT )?(%?({NAME})) = ([a-z]\w*+\[[\d,]*+\](?:\{{[\d,]*+\}})?+) "
    rf"(?!parameter|constant)([a-z][\w-]*+)\((%?{NAME}(?:, %?{NAME})*+)\)"
)
"""An instruction up to its attributes, as XLA prints one that makes an array from others."""
_OPERAND = token(rf"%?({NAME})(?!\s*[(\[])")
_ATTRIBUTE = token(rf",\s*({NAME})\s*=")
_GAP = r"(?<=\]) (?=[-\d{])|(?<=\d\]), device_ids=|(?<=[)}]) (?=\{)"
"""Where a value goes on after a space: in a literal, and in replica groups on a mesh."""
_INLINE = re.compile(rf"\{{\s*(?:ROOT\s+)?%?{NAME}\s*=")
_ELEMENTS = token(r"(?:[^()]++|\((?:[^()]++|\(\w*\))*+\))*+")
_SHAPE_OF_LITERAL = token(r"[a-z]\w*+\[[^\[\]]*+\](?:\{[^{}]*+\}(?=\s*+[^\s,)]))?")
_OLD_TUPLE_SHAPE = re.compile(r"\((?:[\s,()]|\w+\[[\d,]*\](?:\{[\d,]*\})?)*?\)\s*(?=\()")


class Reader:
    def __init__(self, scanner: Scanner) -> None:
        self.scanner = scanner
        self.computations: dict[str, Computation] = {}
        self.depth = 0
        self.shapes: dict[str, Shape] = {}
        """By their text."""

    def module(self) -> Module:
        scanner = self.scanner
        if scanner.at_end:
            scanner.fail("the input is empty")
        header = scanner.match(_HEADER)
        name, attributes = (header[1].strip('"'), self.attributes({})) if header else ("", {})
        if _DEFINITION.match(scanner.text, scanner.offset):
            return Module(
                self.body(Computation("main", scanner.offset), _END), attributes, {}, name
            )
        tables: dict[str, dict[int, Span]] = {}
        entry = last = None
        while last is None or not scanner.at_end:
            if table := scanner.match(_TABLE):
                rows = tables[table[1]] = {}
                while row := scanner.match(_ROW):
                    rows[int(row[1])] = self.value()
                continue
            is_entry, last = scanner.match(_ENTRY), self.computation()
            if is_entry and entry:
                scanner.fail(f"{entry.name} is the ENTRY already", at=last.start)
            entry = last if is_entry else entry
        if entry is None and "entry_computation_layout" in attributes:
            self.check_entry(last, attributes["entry_computation_layout"])
        return Module(entry or last, attributes, tables, name)

    def check_entry(self, last: Computation, layout: Span) -> None:
        """Without `ENTRY` the last computation is the entry, unless the file was cut short."""
        scanner, end = self.scanner, self.scanner.offset
        scanner.offset = layout.start
        scanner.expect("{")
        if type_of(read_shape(scanner)) != type_of(last.parameter_shapes):
            scanner.fail("the input ends before the ENTRY computation", at=end)

    def computation(self) -> Computation:
        scanner, start = self.scanner, self.scanner.offset
        computation = Computation(scanner.name("a computation"), start)
        if computation.name in self.computations:
            scanner.fail(f"the computation {computation.name} is defined twice", at=start)
        if scanner.sees("("):
            scanner.listed(self.signature_parameter, "()")
            scanner.expect("->")
            computation.result = read_shape(scanner)
        scanner.expect("{")
        self.body(computation, _CLOSE)
        if attributes := self.attributes({}):
            place = scanner.lines.place(start, computation.name)
            require_harmless(attributes, "computation", place)
        self.computations[computation.name] = computation
        return computation

    def signature_parameter(self) -> None:
        self.scanner.name()
        self.scanner.expect(":")
        read_shape(self.scanner)

    def body(self, computation: Computation, end: re.Pattern[str]) -> Computation:
        scanner, root = self.scanner, None
        names: dict[str, Instruction] = {}
        while not names or not scanner.match(end):
            usual = _USUAL.match(scanner.text, scanner.offset)
            found = usual or scanner.read(
                _DEFINITION, "an instruction or '}'" if names else "an instruction"
            )
            name, start = found[3], found.start(2)
            scanner.instruction = name
            if name in names:
                scanner.fail("this name is defined twice", at=start)
            if found[1] and root:
                scanner.fail(f"{root.name} is the ROOT already", at=start)
            if usual:
                instruction = self.usual(usual, names)
                computation.instructions.append(instruction)
            else:
                instruction = Instruction(name, start, self.optional_shape())
                self.operation(instruction, computation, names)
            instruction.attributes = self.attributes(instruction.called)
            names[name] = instruction
            root = instruction if found[1] else root
            scanner.instruction = ""
        computation.root = root or computation.instructions[-1]
        self.finish(computation)
        return computation

    def usual(self, found: re.Match[str], names: dict[str, Instruction]) -> Instruction:
        """What `optional_shape` and `operation` would read piece by piece."""
        scanner = self.scanner
        if (shape := self.shapes.get(found[4])) is None:
            scanner.offset = found.start(4)
            shape = self.shapes[found[4]] = read_shape(scanner)
        try:
            operands = [names[name] for name in found[6].replace("%", "").split(", ")]
        except KeyError:
            scanner.offset = found.start(6)
            operands = scanner.separated(
                lambda: self.named(scanner.read(_OPERAND, "a name"), names)
            )
        scanner.offset = found.end()
        return Instruction(found[3], found.start(2), shape, found[5], tuple(operands), {}, {})

    def named(self, found: re.Match[str], names: dict[str, Instruction]) -> Instruction:
        if found[1] not in names:
            self.scanner.fail(f"{found[1]} is not defined above this point", at=found.start())
        return names[found[1]]

    def finish(self, computation: Computation) -> None:
        computation.parameters.sort(key=lambda parameter: parameter.number)
        for number, parameter in enumerate(computation.parameters):
            if parameter.number != number:
                self.scanner.instruction = parameter.name
                message = f"expected parameter number {number}, found {parameter.number}"
                self.scanner.fail(message, at=parameter.start)
        computation.size = len(computation.instructions) + sum(
            callee.size
            for instruction in computation.instructions
            for callees in instruction.called.values()
            for callee in callees
        )
        place = self.scanner.lines.place(computation.start, computation.name)
        check_limit("the number of instructions", computation.size, MAX_EXPANSION, place)

    def optional_shape(self) -> Shape | None:
        scanner = self.scanner
        return read_shape(scanner) if STARTS_SHAPE.match(scanner.text, scanner.offset) else None

    def operation(
        self, instruction: Instruction, computation: Computation, names: dict[str, Instruction]
    ) -> None:
        """The opcode, and what follows it in parentheses."""
        scanner = self.scanner
        instruction.opcode = scanner.read(_OPCODE, "an opcode and '('")[1]
        if instruction.opcode in ("parameter", "constant") and instruction.shape is None:
            scanner.fail(f"a {instruction.opcode} needs a shape", at=instruction.start)
        if instruction.opcode == "parameter":
            instruction.number = scanner.integer()
            computation.parameters.append(instruction)
        elif instruction.opcode == "constant":
            instruction.literal = self.literal(instruction.shape)
        elif not scanner.sees(")"):
            operands = scanner.separated(lambda: self.operand(computation, names))
            instruction.operands = tuple(operands)
        scanner.expect(")")
        computation.instructions.append(instruction)

    def operand(self, computation: Computation, names: dict[str, Instruction]) -> Instruction:
        scanner, shape = self.scanner, None
        if not (found := scanner.match(_OPERAND)):
            shape = self.optional_shape()
            found = scanner.match(_OPERAND)
        if found:
            operand = self.named(found, names)
            if shape is not None and operand.shape is not None:
                self.compare(shape, operand, found.start())
            return operand
        if not _OPCODE.match(scanner.text, scanner.offset):
            scanner.fail_expecting("an operand")
        nested = Instruction(scanner.instruction, scanner.offset, shape)
        self.descend()
        self.operation(nested, computation, names)
        self.depth -= 1
        nested.name += f".{nested.opcode}"
        return nested

    def compare(self, shape: Shape, operand: Instruction, position: int) -> None:
        assert operand.shape is not None
        if shape is not operand.shape and type_of(shape) != type_of(operand.shape):
            actual, stated = describe_shape(operand.shape), describe_shape(shape)
            self.scanner.fail(f"{operand.name} is {actual}, not {stated}", at=position)

    def descend(self) -> None:
        self.depth += 1
        scanner = self.scanner
        scanner.check_limit("the nesting of instructions", self.depth, MAX_NESTING, scanner.offset)

    def literal(self, shape: Shape | None, is_item: bool = False) -> Tree[Span]:
        """Where the elements of each array are. Until 2019 a literal repeated its shape."""
        scanner = self.scanner
        if not isinstance(shape, tuple):
            scanner.match(_SHAPE_OF_LITERAL)
            return self.value() if is_item else self.elements()
        if scanner.sees("{...}"):
            elided = self.value()
            return map_tree(lambda _: elided, shape)
        scanner.match(_OLD_TUPLE_SHAPE)
        scanner.expect("(")
        items: list[Tree[Span]] = []
        for item in shape:
            if items:
                scanner.expect(",")
            items.append(self.literal(item, is_item=True))
        scanner.expect(")")
        return tuple(items)

    def elements(self) -> Span:
        """Up to the parenthesis that ends a constant. `find` is far faster than a pattern."""
        scanner, start = self.scanner, self.scanner.offset
        end = scanner.text.find(")", start)
        if end < 0 or scanner.text.find("(", start, end) >= 0:
            return slice(*scanner.read(_ELEMENTS, "a literal").span())
        scanner.offset = end
        return slice(start, end)

    def value(self) -> Span:
        scanner, start = self.scanner, self.scanner.offset
        found = scanner.match(_value(3))
        if not found or scanner.text.startswith(("(", "[", "{"), found.end(1)):
            scanner.offset = start  # The deep pattern is slow to compile, and seldom needed.
            found = scanner.read(_value(MAX_NESTING // 2), "a value with balanced brackets")
        return slice(*found.span(1))

    def attributes(self, called: dict[str, tuple[Computation, ...]]) -> dict[str, Span]:
        scanner = self.scanner
        attributes: dict[str, Span] = {}
        while found := scanner.match(_ATTRIBUTE):
            name = found[1]
            if name in attributes or name in called:
                scanner.fail(f"{name} is given twice", at=found.start(1))
            if name not in _CALLING:
                attributes[name] = self.value()
            elif scanner.sees("{") and not _INLINE.match(scanner.text, scanner.offset):
                called[name] = scanner.listed(self.callee)
            else:
                called[name] = (self.callee(),)
        return attributes

    def callee(self) -> Computation:
        scanner, start = self.scanner, self.scanner.offset
        if scanner.accept("{"):
            caller = scanner.instruction
            self.descend()
            computation = self.body(Computation(caller, start), _CLOSE)
            self.depth -= 1
            scanner.instruction = caller
            return computation
        if (name := scanner.name()) not in self.computations:
            scanner.fail(f"the computation {name} is not defined above this point", at=start)
        return self.computations[name]
