"""Turns the computations of HLO text into functions and regions.

The entry becomes `@main`, and what `call` names becomes a private function. Any other computation
is copied into a region wherever it is used. Tuples are taken apart on the way, and remain only at
the edges of `@main` and of custom calls.
"""

import re
from collections.abc import Hashable, Sequence
from functools import cached_property, partial
from typing import Any, cast

from xdsl.dialects import func
from xdsl.dialects.builtin import LocationAttr, ModuleOp, UnitAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from xhlo.dialects import hlo
from xhlo.dialects.hlo.devices import declare_devices
from xhlo.dialects.hlo.modules import function_of
from xhlo.dialects.hlo.program import OPTIMIZED
from xhlo.dialects.ir.op import SettingAttr
from xhlo.dialects.ir.places import location_at, name_hint, placed
from xhlo.dialects.ir.search import ops_in
from xhlo.dialects.ir.verify import verify
from xhlo.dialects.types.arrays import is_array, rank_of
from xhlo.dialects.types.limits import MAX_NESTING, check_limit
from xhlo.errors import Error, InvalidProgramError, ParseError, Place, UnsupportedError
from xhlo.frontend.bounds import NEEDING_FULL, full, pass_sizes
from xhlo.frontend.harmless import require_harmless
from xhlo.frontend.notes import MESHES, named_meshes, note_module
from xhlo.frontend.opcodes import UNSUPPORTED
from xhlo.frontend.repeats import Repeats
from xhlo.frontend.shardings import mesh_size
from xhlo.frontend.text.aliases import read_aliases
from xhlo.frontend.text.instruction_import import (
    InstructionImport,
    Value,
    arranged,
    has_shape,
    shape_of_value,
    types_in,
)
from xhlo.frontend.text.notes import CONTROL, note_control, note_entry, note_instruction, read_hints
from xhlo.frontend.text.rules import asynchronous
from xhlo.frontend.text.rules.requests import obeying_requests
from xhlo.frontend.text.rules.table import RULES, Rule
from xhlo.frontend.text.scanner import Scanner
from xhlo.frontend.text.shapes import Shape, describe_shape, leaves, type_of
from xhlo.frontend.text.sources import Sources
from xhlo.frontend.text.syntax import Computation, Instruction, Module, Reader

_HEADER = {"input_output_alias", "is_scheduled", "replica_count", "num_partitions"}
"""The attributes of a module that are read."""

_SHORT_LITERAL = 64

_TILED = re.compile(r"\bdevices=\[")

_BOUND = re.compile(r"<=\s*[0-9]")


def parse(text: str, filename: str) -> ModuleOp:
    scanner = Scanner(text, filename)
    return Importer(scanner, Reader(scanner).module()).module()


def _rule_for(b: InstructionImport) -> Rule:
    if rule := RULES.get(b.opcode):
        return rule
    step = asynchronous.STEP.fullmatch(b.opcode)
    if step and step[1] in RULES and step[1] not in ("constant", "async-start"):
        return RULES[f"async-{step[2]}"]
    if (step[1] if step else b.opcode) in UNSUPPORTED:
        b.fail(f"{b.opcode} is not supported yet", UnsupportedError)
    from difflib import get_close_matches

    advice = "".join(f"; did you mean {name}?" for name in get_close_matches(b.opcode, RULES, 1))
    b.fail(f"there is no opcode {b.opcode}{advice}", ParseError)


def _pass_sizes(module: ModuleOp, entry: Computation, root: Value) -> None:
    """A result whose shape is not declared may be bounded along any dimension, if anything is."""
    arguments = [leaf.bounded for leaf in leaves(entry.parameter_shapes)]
    if declared := [shape for shape in (entry.root.shape, entry.result) if shape is not None]:
        alike = zip(*map(leaves, declared), strict=True)
        results = [sorted({d for leaf in each for d in leaf.bounded}) for each in alike]
    elif any(arguments) or ops_in(module, hlo.SetDimensionSizeOp, hlo.DynamicReshapeOp):
        results = [range(rank_of(x) if is_array(x.type) else 0) for x in leaves(root)]
    else:
        return
    pass_sizes(hlo.entry_of(module), arguments, list(map(tuple, results)))


class Importer:
    def __init__(self, scanner: Scanner, syntax: Module) -> None:
        self.scanner = scanner
        self._syntax = syntax
        self._sources = Sources(scanner, syntax.tables)
        self._functions: dict[str, func.FuncOp] = {}
        self._signatures: dict[Computation, tuple[str, Shape]] = {}
        self._depth = 0
        self._repeats = Repeats()
        self._has_control = CONTROL in scanner.text
        self.hints = read_hints(scanner, syntax.attributes.get("frontend_attributes"))
        """The module's frontend attributes."""
        self.receptions: dict[object, dict[str, Any]] = {}
        """The settings of each `recv` so far, by its context and by its channel."""
        self.devices = self._count("replica_count"), self._count("num_partitions")
        """The numbers of replicas and of partitions that the module declares."""

    @cached_property
    def meshes(self) -> dict[str, str]:
        return named_meshes(self.hints.get(MESHES, ""))

    @cached_property
    def is_partitioned(self) -> bool:
        """Whether there are several partitions. JAX tells that only by meshes or shardings."""
        sizes = self.devices[1], *map(mesh_size, self.meshes.values())
        return max(sizes) > 1 or _TILED.search(self.scanner.text) is not None

    @cached_property
    def may_have_bounds(self) -> bool:
        text, signs = self.scanner.text, ("set-dimension-size", "dynamic-reshape", "SliceToDynamic")
        return any(sign in text for sign in signs) or _BOUND.search(text) is not None

    def header(self, name: str) -> str:
        """An attribute of the module, as it stands."""
        return self.scanner.text[self._syntax.attributes.get(name, slice(0))]

    def _count(self, name: str) -> int:
        if (span := self._syntax.attributes.get(name)) is None:
            return 1
        self.scanner.offset, self.scanner.instruction = span.start, ""
        if (count := self.scanner.integer()) < 1:
            self.scanner.fail(f"{name} must be positive", span.start, InvalidProgramError)
        return count

    def module(self) -> ModuleOp:
        entry = self._syntax.entry
        require_harmless(self._syntax.attributes.keys() - _HEADER, "module")
        block = Block(arg_types=[type_of(shape) for shape in entry.parameter_shapes])
        arguments = [
            self._builder(parameter, [], block).unpack(argument)
            if isinstance(parameter.shape, tuple)
            else argument
            for parameter, argument in zip(entry.parameters, block.args, strict=True)
        ]
        root = self.inline(entry, arguments, block)
        pack = self._builder(entry.root, [], block).pack
        results = root if isinstance(root, tuple) and len(root) != 1 else [root]
        main = self._define(hlo.ENTRY, entry, block, [pack(result) for result in results])
        if span := self._syntax.attributes.get("input_output_alias"):
            self.scanner.offset, self.scanner.instruction = span.start, ""
            if pairs := read_aliases(self.scanner, entry.parameter_shapes, shape_of_value(root)):
                main.attributes[hlo.DONATED] = SettingAttr(pairs)
        note_entry(self.scanner, self._sources, self._syntax, main, shape_of_value(root))
        module = ModuleOp(list(self._functions.values()))
        if self.may_have_bounds:
            _pass_sizes(module, entry, root)
        if self.header("is_scheduled") == "true":
            module.attributes[OPTIMIZED] = UnitAttr()
        declare_devices(module, *self.devices)
        note_module(module, self._syntax.name, self.hints, {}, self.scanner.text)
        verify(module, self._repeats.copies)
        return module

    def function(self, computation: Computation) -> tuple[str, Shape]:
        """A function that takes and returns the leaves of `computation`: its name and result."""
        if computation not in self._signatures:
            shapes = computation.parameter_shapes
            block = Block(arg_types=types_in(shapes))
            rest = iter(block.args)
            root = self.inline(computation, [arranged(rest, shape) for shape in shapes], block)
            name = computation.name
            while name == hlo.ENTRY or name in self._functions:
                name += f".{len(self._functions)}"
            self._define(name, computation, block, leaves(root))
            self._signatures[computation] = name, shape_of_value(root)
        return self._signatures[computation]

    def _define(
        self, name: str, computation: Computation, block: Block, results: Sequence[SSAValue]
    ) -> func.FuncOp:
        function = self._functions[name] = function_of(name, block, results)
        function.location = location_at(self._place(computation))
        return function

    def inline(self, computation: Computation, arguments: Sequence[Value], block: Block) -> Value:
        """Appends the ops of `computation` to `block`, and gives its root."""
        caller = self.scanner.instruction
        self._depth += 1
        check_limit("the nesting of computations", self._depth, MAX_NESTING)
        values: dict[Instruction, Value] = {}
        made: dict[Instruction, Operation] = {}
        for instruction in computation.instructions:
            if instruction.opcode == "parameter":
                self._refuse_unknown(instruction, {*instruction.attributes, *instruction.called})
                value = arguments[instruction.number]
            else:
                operands, previous = [values[o] for o in instruction.operands], block.last_op
                value = self._add(instruction, operands, block)
                if (last := block.last_op) is not None and last is not previous:
                    made[instruction] = last
                note_instruction(self.scanner, instruction, operands, value, made.get(instruction))
            values[instruction] = value
            if not isinstance(value, tuple) and value.name_hint is None:
                value.name_hint = name_hint(instruction.name)
        if self._has_control:
            note_control(self.scanner, values, made)
        root = values[computation.root]
        if computation.result is not None:
            self._check_shape(computation.root, root, computation.result, "the signature's result")
        self._depth -= 1
        self.scanner.instruction = caller
        return root

    def _place(self, named: Instruction | Computation) -> Place:
        return self.scanner.lines.place(named.start, named.name)

    def _refuse_unknown(self, instruction: Instruction, unread: set[str]) -> None:
        if unread:
            require_harmless(unread, instruction.opcode, self._place(instruction))

    def _check_shape(self, instruction: Instruction, value: Value, shape: Shape, what: str) -> None:
        if not has_shape(value, shape):
            declared, actual = describe_shape(shape), describe_shape(shape_of_value(value))
            message = f"{what} is declared as {declared}, but is {actual}"
            raise InvalidProgramError(message, self._place(instruction))

    def _location(self, instruction: Instruction) -> LocationAttr:
        self.scanner.instruction = instruction.name
        place = partial(self.scanner.lines.place, instruction.start, instruction.name)
        return location_at(place, *self._sources.find(instruction.attributes.get("metadata")))

    def _builder(
        self, instruction: Instruction, operands: list[Value], block: Block
    ) -> InstructionImport:
        return InstructionImport(self, instruction, operands, block, self._location(instruction))

    def _add(self, instruction: Instruction, operands: list[Value], block: Block) -> Value:
        """Copies the op of an earlier instruction of the same form, or else applies a rule."""
        if (form := self._form(instruction, operands)) is None:
            return self._build(instruction, operands, block)
        arrays = cast(list[SSAValue], operands.copy())
        if op := self._repeats.copy(form, arrays, block):
            op.location = self._location(instruction)
            return op.results[0]
        previous, value = block.last_op, self._build(instruction, operands, block)
        if not isinstance(value, tuple):
            self._repeats.remember(form, arrays, [value], previous)
        return value

    def _form(self, instruction: Instruction, operands: list[Value]) -> Hashable:
        """What an instruction says but for names. None for those that are not worth a look."""
        literal, text = instruction.literal, self.scanner.text
        spans = [*instruction.attributes.items()]
        if isinstance(literal, slice):
            if literal.stop - literal.start > _SHORT_LITERAL:
                return None
            spans.append(("", literal))
        if isinstance(instruction.shape, tuple) or tuple in map(type, operands):
            return None
        # Equal shapes are one object. A bitcast reads the layout in that of its operand.
        shapes = [id(each.shape) for each in (instruction, *instruction.operands)]
        attributes = [(name, text[span]) for name, span in spans if name != "metadata"]
        return instruction.opcode, *shapes, *attributes, *instruction.called.items()

    def _build(self, instruction: Instruction, operands: list[Value], block: Block) -> Value:
        b = self._builder(instruction, operands, block)
        try:
            if self.may_have_bounds and b.opcode.replace("-", "_") in NEEDING_FULL:
                b.operands = [full(x).value for x in b.tensors(b.arrays())]
            value = obeying_requests(_rule_for(b), b)
        except (VerifyException, Error) as failure:
            raise placed(failure, self._place(instruction)) from None
        self._refuse_unknown(instruction, b.unread)
        if instruction.shape is not None:
            self._check_shape(instruction, value, instruction.shape, "the result")
        return value
