"""What every HLO op can tell: its result types, and which elements a result element needs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self

from xdsl.dialects.builtin import DYNAMIC_INDEX, ArrayAttr, NoneAttr, TensorType, TupleType
from xdsl.ir import Attribute, Operation, ParametrizedAttribute, Region, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition, result_def, traits_def, var_operand_def
from xdsl.traits import IsTerminator, Pure

from xhlo.dialects.index import Expr, Guard, Index
from xhlo.dialects.ir.graph import yielded
from xhlo.dialects.ir.op import Op, operation, require
from xhlo.dialects.ir.shortcuts import set_results, unchecked
from xhlo.dialects.types.arrays import Dims, describe, element_of, is_array, shape_of, tensor
from xhlo.dialects.types.elements import BY_TYPE, PRED, Element


@irdl_attr_definition
class TokenType(ParametrizedAttribute, TypeAttribute):
    """Orders side effects, and holds no data."""

    name = "hlo.token"


def is_value_type(type: Attribute) -> bool:
    if type.name == "tensor":
        return is_array(type) and isinstance(vars(type)["encoding"], NoneAttr)
    if isinstance(type, TupleType):
        return all(map(is_value_type, type.types))
    return isinstance(type, TokenType)


def is_open(type: Attribute) -> bool:
    """Whether `type` is a type of HLO but for some sizes, which are `?`."""
    if isinstance(type, TupleType):
        items = type.types.data
        return any(map(is_open, items)) and all(is_open(x) or is_value_type(x) for x in items)
    fields = vars(type)
    is_plain = type.name == "tensor" and isinstance(fields["encoding"], NoneAttr)
    return is_plain and DYNAMIC_INDEX in shape_of(type) and fields["element_type"] in BY_TYPE


def tuple_type(items: Iterable[Attribute]) -> Attribute:
    return unchecked(TupleType, types=unchecked(ArrayAttr, data=tuple(items)))


def flattened(types: Iterable[Attribute]) -> Iterator[Attribute]:
    """The arrays and tokens in `types`, in order."""
    for type in types:
        yield from flattened(type.types) if isinstance(type, TupleType) else [type]


def with_leaves(type: Attribute, leaves: Iterator[Attribute]) -> Attribute:
    """The next `leaves`, in tuples like those of `type`."""
    if isinstance(type, TupleType):
        return tuple_type([with_leaves(item, leaves) for item in type.types])
    return next(leaves)


def leaf_types(types: Iterable[Attribute]) -> list[Attribute]:
    """`types` once tuples are taken apart, and tokens are empty arrays."""
    return [tensor([0], PRED) if type == TokenType() else type for type in flattened(types)]


class HloOp(Op):
    """An op of the `hlo` dialect. Its verifier infers the result types and compares."""

    CONSTRAINTS: ClassVar[Mapping[str, int]] = {}
    """For the checks that it shares with other ops, the numbers in StableHLO's specification."""

    TAKES_OPEN_TYPES: ClassVar[bool] = False
    """Whether its operands and results may have symbolic sizes."""

    @classmethod
    def of(
        cls,
        *operands: SSAValue,
        types: Sequence[Attribute] = (),
        regions: Sequence[Region] = (),
        **settings: Any,
    ) -> Self:
        """Builds the op. Pass `types` only where operands and settings leave the result open."""
        op = cls.make(operands, types, regions, **settings)
        if not types:
            set_results(op, op.infer())
        return op

    @classmethod
    def checked(cls, *operands: SSAValue, regions: Sequence[Region] = (), **settings: Any) -> Self:
        """Like `of`, for operands and settings that come from a user and may be anything."""
        op = cls.make(operands, (), regions, **settings)
        op.verify_operand_count()
        op.verify_settings()
        set_results(op, op.infer())
        return op

    @property
    def opcode(self) -> str:
        """The op's name in HLO text."""
        return self.name.partition(".")[2].replace("_", "-")

    def constraint(self, check: str, offset: int = 0) -> str:
        """The name of one of `CONSTRAINTS`, such as `reduce_c6`, or of one that follows it."""
        number = self.CONSTRAINTS.get(check)
        return f"{self.name.partition('.')[2]}_c{number + offset}" if number else ""

    @property
    def has_effects(self) -> bool:
        """Whether the op must run, in its order among such ops, even if its results are unused."""
        regions = self.regions
        return bool(regions) and any(has_effects(op) for region in regions for op in region.ops)

    def infer(self) -> Sequence[Attribute]:
        """Checks the op's constraints, and returns the types that its results must have."""
        raise NotImplementedError

    def check(self) -> None:
        for value in (*self.operands, *self.results):
            if not (is_value_type(value.type) or (self.TAKES_OPEN_TYPES and is_open(value.type))):
                require(False, f"{value.type} is not a type of HLO")
        inferred = tuple(self.infer())
        if inferred != self.result_types:
            found, expected = describe_all(self.result_types), describe_all(inferred)
            require(False, f"the result is declared as {found}, but is {expected}")


class EffectOp(HloOp):
    """An op that runs, in its order among such ops, whatever its settings and its regions."""

    @property
    def has_effects(self) -> bool:
        return True


def has_effects(op: Operation) -> bool:
    return isinstance(op, HloOp) and op.has_effects


class Read(NamedTuple):
    """An element of an operand. It is needed, and exists, only where all guards hold."""

    operand: SSAValue
    at: Index
    guards: tuple[Guard, ...] = ()


class Lookup(Protocol):
    def __call__(self, indices: SSAValue, at: Index, low: int, high: int, /) -> Expr:
        """An element of an integer tensor, clamped to [low, high], as a term of an index."""
        ...


def no_lookup(indices: SSAValue, at: Index, low: int, high: int, /) -> Expr:
    raise AssertionError("this op takes no indices from data")


class IndexedOp(HloOp):
    """An op with an indexing rule. Such an op can be fused into any other."""

    traits = traits_def(Pure())

    @property
    def reduction_shape(self) -> Dims:
        """The extents of the loops that one result element takes: a reduced shape, a window."""
        return ()

    def reads(self, at: Index, step: Index, lookup: Lookup) -> Sequence[Read]:
        """The indexing rule: what result element `at` needs at `step` of its reduction."""
        raise NotImplementedError


class ArrayOp(IndexedOp):
    """An indexed op with one result."""

    result = result_def(TensorType)


@operation
class ReturnOp(HloOp):
    """Ends a nested computation, and gives its results."""

    name = "hlo.return"
    values = var_operand_def()
    traits = traits_def(IsTerminator())

    TAKES_OPEN_TYPES: ClassVar[bool] = True

    def infer(self) -> Sequence[Attribute]:
        return ()


def describe_all(values: Sequence[SSAValue | Attribute]) -> str:
    return ", ".join(map(describe, values)) or "nothing"


def require_types(subject: str, values: Sequence[SSAValue], declared: Sequence[Attribute]) -> None:
    if not fit([value.type for value in values], declared):
        found, expected = describe_all(values), describe_all(declared)
        require(False, f"{subject} {found}, but declared as {expected}")


def fit(types: Sequence[Attribute], declared: Sequence[Attribute]) -> bool:
    return len(types) == len(declared) and all(map(_fits, types, declared))


def _fits(type: Attribute, declared: Attribute) -> bool:
    """Whether the two are equal, but for the dimensions that `declared` leaves open."""
    if type is declared:
        return True
    if isinstance(type, TupleType) and isinstance(declared, TupleType):
        return fit(type.types.data, declared.types.data)
    if not type.name == declared.name == "tensor":
        return type == declared
    shape, sizes = shape_of(type), shape_of(declared)
    return (
        element_of(type) is element_of(declared)
        and len(shape) == len(sizes)
        and all(size < 0 or size == actual for size, actual in zip(sizes, shape, strict=True))
    )


def require_same_shape(*values: SSAValue, constraint: str = "") -> Dims:
    shape = shape_of(values[0])
    for value in values[1:]:
        if shape_of(value) != shape:
            pair = f"{describe(values[0])} and {describe(value)}"
            require(False, f"operand shapes {pair} differ", constraint)
    return shape


def require_same_element(*values: SSAValue, constraint: str = "") -> Element:
    element = element_of(values[0])
    for value in values[1:]:
        if element_of(value) is not element:
            pair = f"{describe(values[0])} and {describe(value)}"
            require(False, f"element types of {pair} differ", constraint)
    return element


def require_dimensions(
    name: str, dimensions: Dims, rank: int, in_range: str = "", unique: str = ""
) -> None:
    """The last two name the constraints that this checks. By default they are one."""
    if dimensions and not 0 <= min(dimensions) <= max(dimensions) < rank:
        require(False, f"{name} {list(dimensions)} must lie in [0, {rank})", in_range)
    if len(set(dimensions)) != len(dimensions):
        require(False, f"{name} {list(dimensions)} has a repeat", unique or in_range)


def require_lengths(rank: int, constraint: str = "", /, **lists: Sequence[object]) -> None:
    for name, values in lists.items():
        if len(values) != rank:
            require(False, f"{name} has {len(values)} entries, expected {rank}", constraint)


def require_signature(
    name: str,
    region: Region,
    inputs: Sequence[Attribute],
    outputs: Sequence[Attribute] | None,
    constraint: str = "",
) -> Sequence[Attribute]:
    """Checks a nested computation, and returns its result types. `outputs` may be left open."""
    require(
        len(region.blocks) == 1 and isinstance(region.block.last_op, ReturnOp),
        f"{name} must be one block that ends with hlo.return",
    )
    takes, gives = region.block.arg_types, tuple(value.type for value in yielded(region))
    if takes != tuple(inputs):
        message = f"{name} takes {describe_all(takes)}, expected {describe_all(inputs)}"
        require(False, message, constraint)
    if outputs is not None and gives != tuple(outputs):
        message = f"{name} returns {describe_all(gives)}, expected {describe_all(outputs)}"
        require(False, message, constraint)
    return gives


def scalars_of(values: Sequence[SSAValue]) -> list[Attribute]:
    return [tensor((), element_of(value)) for value in values]


def other_dimensions(rank: int, *taken: Dims) -> Dims:
    return tuple(sorted(set(range(rank)).difference(*taken)))


def assemble(*parts: tuple[Dims, Sequence[Expr]]) -> Index:
    """An index, from the values of each group of its dimensions."""
    placed = {d: expr for dims, exprs in parts for d, expr in zip(dims, exprs, strict=True)}
    return tuple(placed[d] for d in range(len(placed)))
