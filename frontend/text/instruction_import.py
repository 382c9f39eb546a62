"""Builds the ops of one computation. The rule of each opcode is written in these terms."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypeVar

from xdsl.dialects.builtin import LocationAttr, TupleType
from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.rewriter import InsertPoint

from xhlo.dialects import hlo
from xhlo.dialects.hlo import builder
from xhlo.dialects.types.arrays import element_of
from xhlo.dialects.types.elements import Element, Kind
from xhlo.errors import Error, InvalidProgramError
from xhlo.frontend.text.attributes import required_of, spellings_of
from xhlo.frontend.text.scanner import Scanner
from xhlo.frontend.text.shapes import Leaf, Shape, Tree, describe_shape, leaves, map_tree
from xhlo.frontend.text.syntax import Computation, Instruction

if TYPE_CHECKING:
    from xhlo.frontend.text.importer import Importer

T = TypeVar("T")
Value: TypeAlias = Tree[SSAValue]


def shape_of_value(value: Value) -> Shape:
    return map_tree(lambda leaf: Leaf(leaf.type), value)


def types_in(shape: Shape) -> list[Attribute]:
    return [leaf.type for leaf in leaves(shape)]


def arranged(values: Iterable[SSAValue], like: Tree[Any]) -> Value:
    """`values` as the leaves of a tree."""
    rest = iter(values)
    return map_tree(lambda _: next(rest), like)


def has_shape(value: Value, shape: Shape) -> bool:
    if isinstance(value, tuple) and isinstance(shape, tuple):
        return len(value) == len(shape) and all(map(has_shape, value, shape))
    if isinstance(value, tuple) or isinstance(shape, tuple):
        return False
    return value.type is shape.type or value.type == shape.type


@dataclass
class InstructionImport:
    """One instruction on its way into a block."""

    importer: Importer
    instruction: Instruction
    operands: list[Value]
    block: Block
    location: LocationAttr

    def __post_init__(self) -> None:
        self.opcode, self.shape = self.instruction.opcode, self.instruction.shape
        self.unread = {*self.instruction.attributes, *self.instruction.called}

    def fail(self, message: str, kind: type[Error] = InvalidProgramError) -> NoReturn:
        self.importer.scanner.fail(message, self.instruction.start, kind)

    # What the instruction says.

    def values(self, count: int) -> list[Value]:
        if len(self.operands) != count:
            self.fail(f"{self.opcode} takes {count} operands, found {len(self.operands)}")
        return self.operands

    def arrays(self, count: int | None = None) -> list[SSAValue]:
        return [self.array(v) for v in (self.operands if count is None else self.values(count))]

    def array(self, value: Value) -> SSAValue:
        if isinstance(value, tuple) or value.type.name != "tensor":
            self.fail(f"expected an array, found {describe_shape(shape_of_value(value))}")
        return value

    def declared(self) -> Shape:
        if self.shape is None:
            self.fail(f"{self.opcode} needs the shape of its result")
        return self.shape

    def declared_array(self) -> Leaf:
        shape = self.declared()
        if isinstance(shape, tuple) or shape.type.name != "tensor":
            self.fail(f"the result is declared as {describe_shape(shape)}, but is an array")
        return shape

    def attribute(self, name: str, read: Callable[[Scanner], T], default: T | None = None) -> T:
        """Reads an attribute, which is required unless it has a `default`."""
        if (span := self.instruction.attributes.get(name)) is None:
            return self.fail(f"{name} is missing") if default is None else default
        self.unread.discard(name)
        scanner = self.importer.scanner
        scanner.offset = span.start
        value = read(scanner)
        if scanner.offset < span.stop:
            scanner.fail_expecting(f"the end of {name}")
        return value

    def text(self, name: str) -> str:
        """An attribute that is a string, or anything else as it stands."""
        if (span := self.instruction.attributes.get(name)) is None:
            return ""
        self.unread.discard(name)
        text = self.importer.scanner.text[span]
        return self.attribute(name, Scanner.string) if text.startswith('"') else text

    def flag(self, name: str) -> bool:
        return self.attribute(name, Scanner.boolean, False)

    def settings(self, op: type[hlo.HloOp]) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        for name, spelling in spellings_of(op).items():
            if read := spelling.read:
                settings |= self.attribute(name, read, None if name in required_of(op) else {})
        return settings

    def computations(self, name: str) -> tuple[Computation, ...]:
        self.unread.discard(name)
        return self.instruction.called.get(name) or self.fail(f"{name} is missing")

    def computation(self, name: str) -> Computation:
        first, *others = self.computations(name)
        return self.fail(f"{name} must be one computation") if others else first

    # What it becomes.

    def emit(
        self,
        op: type[hlo.HloOp],
        *operands: SSAValue,
        types: Sequence[Attribute] | None = None,
        regions: Sequence[Region] = (),
        **settings: Any,
    ) -> Sequence[SSAValue]:
        """Appends an op. Without `types` it is checked now, so that they can be inferred."""
        if types is None:
            made = op.checked(*operands, regions=regions, **settings)
        else:
            made = op.make(operands, types, regions, **settings)
        self.append(made)
        return made.results

    def append(self, op: hlo.HloOp) -> None:
        op.location = self.location
        self.block.add_op(op)

    def result(self, op: type[hlo.HloOp], *operands: SSAValue, **settings: Any) -> Value:
        """Appends the op that gives the instruction's value. The keywords are those of `emit`."""
        types = None if self.shape is None else types_in(self.shape)
        return self.bundle(self.emit(op, *operands, types=types, **settings))

    def bundle(self, results: Sequence[SSAValue]) -> Value:
        is_tuple = len(results) != 1 or isinstance(self.shape, tuple)
        return tuple(results) if is_tuple else results[0]

    def graph(self) -> builder.Builder:
        """For rules that are easier to write with the operators of a `Tensor`."""
        return builder.Builder(InsertPoint.at_end(self.block), self.location)

    def tensor(self, value: SSAValue) -> builder.Tensor:
        """The value, with operators that append ops."""
        return builder.Tensor(self.graph(), value)

    def tensors(self, values: Sequence[SSAValue]) -> list[builder.Tensor]:
        """The values in one graph, so that they all follow it into a region."""
        graph = self.graph()
        return [builder.Tensor(graph, value) for value in values]

    def constant(self, values: Any) -> SSAValue:
        self.append(op := hlo.ConstantOp.holding(values))
        return op.result

    def zeros(self, shape: Shape) -> Value:
        return map_tree(lambda leaf: self.graph().zeros(leaf.type).value, shape)

    def convert(self, value: SSAValue, element: Element) -> SSAValue:
        return self.tensor(value).convert(element).value

    def in_type_of(self, value: SSAValue, argument: SSAValue) -> SSAValue:
        """`value` for a combiner's `argument`. A combiner works in its own float type."""
        own = element_of(self.array(argument))
        are_floats = element_of(value).kind is own.kind is Kind.FLOAT
        return self.convert(value, own) if are_floats else value

    def pack(self, value: Value) -> SSAValue:
        """One SSA value, for the ops that take tuples."""
        if not isinstance(value, tuple):
            return value
        return self.emit(hlo.TupleOp, *map(self.pack, value))[0]

    def unpack(self, value: SSAValue) -> Value:
        if not isinstance(value.type, TupleType):
            return value
        return tuple(
            self.unpack(self.emit(hlo.GetTupleElementOp, value, types=[type], index=k)[0])
            for k, type in enumerate(value.type.types)
        )

    def check_arguments(self, computation: Computation, arguments: Sequence[Value]) -> None:
        shapes = computation.parameter_shapes
        if not has_shape(tuple(arguments), shapes):
            given = describe_shape(shape_of_value(tuple(arguments)))
            self.fail(f"{computation.name} takes {describe_shape(shapes)}, but is given {given}")

    def region(
        self, computation: Computation, captured: Sequence[Value] | None = None
    ) -> tuple[Region, Value]:
        """A computation as a region, and its root. Its parameters are `captured`, or arguments."""
        if captured is None:
            block = Block(arg_types=types_in(computation.parameter_shapes))
            rest = iter(block.args)
            captured = [arranged(rest, shape) for shape in computation.parameter_shapes]
        else:
            block = Block()
            self.check_arguments(computation, captured)
        root = self.importer.inline(computation, captured, block)
        block.add_op(hlo.ReturnOp.make(leaves(root)))
        return Region(block), root
