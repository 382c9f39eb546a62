"""What a rule sees of the op that it translates: attributes, declared types and regions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import LocationAttr, TensorType
from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.rewriter import InsertPoint

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import (
    describe_all,
    flattened,
    is_value_type,
    require_lengths,
    with_leaves,
)
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import Dims, count_of, describe, element_of, shape_of, tensor
from xhlo.dialects.types.elements import Element, Kind
from xhlo.errors import UnsupportedError
from xhlo.frontend.stablehlo.syntax.literals import Dense
from xhlo.frontend.stablehlo.syntax.statements import Body, Statement

T = TypeVar("T")

_LONGEST_LIST = 1 << 12
"""Far beyond any rank. A short splat must not stand for a list that fills memory."""

_KINDS: dict[type, str] = {
    int: "an integer",
    bool: "true or false",
    str: "a name",
    float: "a float",
}


def static(type: Attribute) -> Attribute:
    if not is_value_type(type):
        raise UnsupportedError(f"nothing decides the sizes of {describe(type)}")
    return type


def filled(shape: Dims, sizes: Dims) -> Dims:
    """`shape`, with what `sizes` has in the place of each `?`."""
    return tuple(sizes[d] if n < 0 and d < len(sizes) else n for d, n in enumerate(shape))


def types_of(values: Sequence[Tensor]) -> list[Attribute]:
    return [each.value.type for each in values]


def _integers_in(values: NDArray[Any], count: int) -> Dims:
    """The integers of a literal of `count` elements, which may be a splat."""
    require(count <= _LONGEST_LIST, f"a list of {count} dimensions is too long")
    return tuple(map(int, np.broadcast_to(values.ravel(), count)))


def field_of(fields: Mapping[str, object], name: str, kind: type[T], default: T | None = None) -> T:
    """An attribute, or a field of one, which is required unless it has a `default`."""
    value = fields.get(name, default)
    if not isinstance(value, kind):
        expected = _KINDS.get(kind, f"a {kind.__name__.lower()} attribute")
        require(False, f"{name} is missing" if value is None else f"{name} must be {expected}")
    return cast(T, value)


@dataclass(eq=False)
class Context:
    """What a rule may know of the module around its statement. Refinement knows more of it."""

    meshes: dict[str, str] = field(default_factory=dict[str, str])
    devices: tuple[int, int] = (1, 1)
    """The numbers of replicas and of partitions that the module declares."""
    has_bounds: bool = False
    """Whether the module has bounded types. Then a value's shape may not be its true one."""

    def inline(self, body: Body, arguments: Sequence[SSAValue], block: Block) -> list[SSAValue]:
        """Appends the ops of `body` to `block`, and returns what its terminator is given."""
        raise NotImplementedError

    def known(self, value: SSAValue, insist: bool) -> NDArray[Any] | None:
        """To `insist` is to ask for the values of the program's arguments, if need be."""
        if not isinstance(constant := value.owner, hlo.ConstantOp):
            return None
        require(count_of(value) <= _LONGEST_LIST, f"a list of {count_of(value)} sizes is too long")
        return constant.array

    def call(
        self, callee: str, arguments: Sequence[SSAValue], types: Sequence[Attribute]
    ) -> hlo.CallOp:
        return hlo.CallOp.make(arguments, types, callee=callee)

    def platform(self) -> str:
        raise UnsupportedError("the platform is not known here")


class StatementImport(Builder):
    """Emits the ops that stand for one statement, all with its location."""

    def __init__(
        self, statement: Statement, block: Block, location: LocationAttr, context: Context
    ) -> None:
        super().__init__(InsertPoint.at_end(block), location)
        self.statement, self.context = statement, context
        self.name = statement.name
        self.kind = statement.kind
        self.attributes = statement.attributes
        self.bodies = statement.bodies
        self.quantized = statement.quantized
        self.declared = statement.result_types
        """The result types, whose sizes may be open."""

    def emit(self, kind: type[hlo.HloOp], *operands: Tensor, **settings: Any) -> list[Tensor]:
        """Checks the op at once, even if its `types` are given, so that rules can trust shapes."""
        op = kind.of(*(operand.value for operand in operands), **settings)
        if "types" in settings:
            op.infer()
        return self.insert(op)

    def call(
        self, callee: str, arguments: Sequence[Tensor], types: Sequence[Attribute] | None = None
    ) -> list[Tensor]:
        """A call whose results have these `types`, or else the declared ones."""
        values = [x.value for x in arguments]
        return self.insert(self.context.call(callee, values, types or self.declared))

    def known(self, sizes: Tensor, insist: bool = False) -> Dims | None:
        """The elements of a short list of integers, unless they come only at run time."""
        is_whole = sizes.element.kind not in Kind.INEXACT
        require(is_whole, f"sizes are {describe(sizes.value)}, not integers")
        values = self.context.known(sizes.value, insist)
        return None if values is None else _integers_in(values, count_of(sizes.value))

    def sizes(self, sizes: Tensor) -> Dims:
        """`known`, for an op that cannot do without them."""
        if (values := self.known(sizes, True)) is None:
            raise UnsupportedError(f"{self.name} has sizes that depend on the data of arrays")
        return values

    def size(self, scalar: Tensor) -> int:
        require(not scalar.shape, f"expected a scalar, found {describe(scalar.value)}")
        return self.sizes(scalar)[0]

    def get(self, name: str, kind: type[T], default: T | None = None) -> T:
        return field_of(self.attributes, name, kind, default)

    def listed(self, name: str) -> Sequence[object]:
        """A list of anything, which may be left out."""
        return cast(Sequence[object], self.get(name, tuple, ()))

    def integers(self, name: str, default: Sequence[int] | None = None) -> Dims:
        """A list, an `array<i64>` or a dense literal; flat, if it has two dimensions."""
        value = self.attributes.get(name, None if default is None else tuple(default))
        require(value is not None, f"{name} is missing")
        return self.as_integers(name, value)

    def pairs(self, name: str, default: Sequence[int]) -> Dims:
        """A matrix of two columns, flat."""
        value, flat = self.attributes.get(name), self.integers(name, default)
        if isinstance(value, Dense):
            is_matrix = shape_of(value.type)[1:] == (2,)
        else:
            is_matrix = value is None or all(len(_entries(row)) == 2 for row in _entries(value))
        require(is_matrix or not flat, f"{name} must be a matrix of two columns")
        return flat

    def setting(self, name: str, kind: Any, default: Any = None) -> Any:
        """An attribute, as a value of the `kind` that a setting of an `hlo` op is declared with."""
        return self.integers(name, default) if kind == Dims else self.get(name, kind, default)

    def fields(self, op: type[hlo.HloOp], **known: object) -> dict[str, Any]:
        """The settings of `op` from a struct, which leaves out fields that are zero or empty."""
        return {
            name: known[name] if name in known else self.setting(name, kind, kind())
            for name, (kind, _) in op.declared_settings().items()
        }

    def as_integers(self, name: str, value: object) -> Dims:
        if isinstance(value, Dense) and value.values is not None:
            require(element_of(value.type).kind not in Kind.INEXACT, f"{name} must hold integers")
            return _integers_in(value.values, count_of(value.type))
        items = [item for row in _entries(value) for item in _entries(row)]
        integers = tuple(int(item) for item in items if isinstance(item, int))
        is_list = isinstance(value, tuple) and len(integers) == len(items)
        require(is_list, f"{name} must be a list of integers")
        return integers

    @property
    def types(self) -> list[Attribute]:
        """The declared result types. Rules ask for them only where nothing else decides."""
        return list(map(static, self.declared))

    @property
    def is_open(self) -> bool:
        """Whether the declared results leave sizes open."""
        return any(map(hlo.is_open, self.declared))

    @property
    def open_shapes(self) -> list[Dims]:
        """The declared shapes, in which `?` is negative."""
        return [shape_of(x) if x.name == "tensor" else () for x in flattened(self.declared)]

    def declare_shapes(self, shapes: Sequence[Dims]) -> None:
        """Has the rule see results with these shapes. One in a tuple counts by itself."""
        require_lengths(len(self.open_shapes), **{"the list of shapes": shapes})
        require(all(n >= 0 for shape in shapes for n in shape), "sizes must not be negative")
        sized = zip(flattened(self.declared), shapes, strict=True)
        leaves = (tensor(s, element_of(t)) if t.name == "tensor" else t for t, s in sized)
        self.declared = [with_leaves(type, leaves) for type in self.declared]

    @property
    def gives_tensors(self) -> bool:
        return all(type.name == "tensor" for type in self.declared)

    @property
    def elements(self) -> list[Element]:
        return list(map(element_of, self.declared))

    def declare_elements(self, elements: Sequence[Element | None]) -> None:
        """Has the rule see results with these element types, where one is given."""
        pairs = zip(self.declared, elements, strict=True)
        self.declared = [_with_element(t, e) if e else t for t, e in pairs]

    @property
    def _tensor(self) -> Attribute:
        if [type.name for type in self.declared] != ["tensor"]:
            require(False, f"{self.name} gives one tensor, not {describe_all(self.declared)}")
        return self.declared[0]

    @property
    def shape(self) -> Dims:
        return shape_of(static(self._tensor))

    @property
    def rank(self) -> int:
        return len(shape_of(self._tensor))

    @property
    def element(self) -> Element:
        return element_of(self._tensor)

    def inline(self, body: Body, arguments: Sequence[Tensor]) -> list[Tensor]:
        results = self.context.inline(body, [each.value for each in arguments], self.point.block)
        return [Tensor(self, result) for result in results]

    def computation(self, body: Body, types: Sequence[Attribute] | None = None) -> Region:
        """One of the op's regions. `types` may settle what its arguments leave open."""
        if types is None:
            types = [static(type) for _, type in body.arguments]
        return self.region(lambda *arguments: self.inline(body, arguments), types)


def _with_element(type: Attribute, element: Element) -> Attribute:
    shape = shape_of(type)
    return TensorType(element.type, shape) if hlo.is_open(type) else tensor(shape, element)


def _entries(value: object) -> Sequence[object]:
    return cast(Sequence[object], value) if isinstance(value, tuple) else [value]
