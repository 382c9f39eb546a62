"""What the ops of both dialects share: settings that read as plain values, and one syntax.

    %y = hlo.reverse %x dimensions = [0] : tensor<4xf32>

Operands come first, then the settings that differ from their defaults, the result types and the
regions.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from functools import cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar, cast

from xdsl.ir import Attribute, Block, Data, Operation, Region, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    OptPropertyDef,
    VariadicDef,
    irdl_attr_definition,
    irdl_op_definition,
    prop_def,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.hints import isa

from xhlo.dialects.ir.shortcuts import (
    copy_of,
    defaults_of,
    new_op,
    quicken_accessors,
    quicken_xdsl,
    set_operands,
)

quicken_xdsl()

T = TypeVar("T")
OpT = TypeVar("OpT", bound="Op")


@irdl_attr_definition
class SettingAttr(Data[Any]):
    """A bool, a number, a string, or a nested tuple of them."""

    name = "hlo.setting"

    def __post_init__(self) -> None:
        """Its op verifies it."""

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Any:
        with parser.in_angle_brackets():
            return parse_value(parser)

    def print_parameter(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            print_value(printer, self.data)


def parse_value(parser: AttrParser) -> Any:
    items = parser.parse_optional_comma_separated_list(
        parser.Delimiter.SQUARE, lambda: parse_value(parser)
    )
    if items is not None:
        return tuple(items)
    if (text := parser.parse_optional_str_literal()) is not None:
        return text
    if (escaped := parser.parse_optional_bytes_literal()) is not None:
        return escaped.decode(errors="surrogateescape")  # All but ASCII is printed as bytes.
    if (flag := parser.parse_optional_boolean()) is not None:
        return flag
    number = parser.parse_number()
    if not abs(number) <= (1 << 64 if isinstance(number, int) else sys.float_info.max):
        parser.raise_error("this number is out of range")
    return number


def print_value(printer: Printer, value: Any) -> None:
    if isinstance(value, tuple):
        with printer.in_square_brackets():
            printer.print_list(cast(Any, value), lambda item: print_value(printer, item))
    elif isinstance(value, str):
        printer.print_bytes_literal(value.encode(errors="surrogateescape"))
    elif isinstance(value, float):
        printer.print_string(f"{value:.17e}" if "." not in repr(value) else repr(value))
    else:
        printer.print_string(str(value).lower())


class Setting(NamedTuple):
    kind: Any
    default: Any
    """None if the setting is required."""


def setting(kind: type[T], default: T | None = None) -> T:
    """Declares a property that reads as a plain value of type `kind`."""
    field: Any = prop_def(SettingAttr, None if default is None else SettingAttr(default))
    field.setting = Setting(kind, default)
    return field


_SETTINGS: dict[type[Op], dict[str, Setting]] = {}


@cache
def _own_settings(cls: type) -> list[tuple[str, Setting]]:
    found = ((name, getattr(field, "setting", None)) for name, field in vars(cls).items())
    return [(name, each) for name, each in found if isinstance(each, Setting)]


def operation(cls: type[OpT]) -> type[OpT]:
    """`irdl_op_definition`, for an op that may have settings."""
    _SETTINGS[cls] = dict(item for base in reversed(cls.__mro__) for item in _own_settings(base))
    irdl_op_definition(cls)
    for name in _SETTINGS[cls]:
        setattr(cls, name, property(lambda op, name=name: op.properties[name].data))
    quicken_accessors(cls)
    return cls


@cache
def _optional_properties(cls: type[Op]) -> list[str]:
    """The names of the optional properties, which print after the settings."""
    properties = cls.get_irdl_definition().properties
    return [name for name, each in properties.items() if isinstance(each, OptPropertyDef)]


def defined_ops(dialect: str) -> list[type[Operation]]:
    return [cls for cls in _SETTINGS if cls.name.startswith(f"{dialect}.")]


def require(condition: object, message: str, constraint: str = "") -> None:
    """One rule of a verifier. A `constraint` such as `slice_c3` names it as StableHLO does."""
    if not condition:
        raise VerifyException(f"{message} ({constraint})" if constraint else message)


_LISTS = list, tuple, range


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, cast(Any, value))) if isinstance(value, _LISTS) else value


def _property(value: Any) -> Attribute:
    return value if isinstance(value, Attribute) else SettingAttr(_frozen(value))


def _is_of(value: Any, kind: Any) -> bool:
    """`isa`, which is slow, with a short way for nearly all settings."""
    if (given := cast(object, type(value))) is tuple and kind == tuple[int, ...]:
        return set(map(type, value)) <= {int} or isa(value, kind)
    return given is kind or isa(value, kind)


def parse_use(parser: Parser) -> SSAValue:
    """An operand that is defined above, and so needs no type."""
    return parser.expect(lambda: parse_optional_use(parser), "expected an operand")


def parse_optional_use(parser: Parser) -> SSAValue | None:
    if (operand := parser.parse_optional_unresolved_operand()) is None:
        return None
    values = parser.ssa_values.get(operand.operand_name, ())
    if operand.index >= len(values):
        parser.raise_error(f"{operand.span.text} is not defined at this point", operand.span)
    return values[operand.index]


def _parse_argument(parser: Parser) -> Parser.Argument:
    argument = parser.parse_argument()
    argument.location = parser.parse_optional_location()
    return argument


class Op(IRDLOperation):
    """The base of the ops of `hlo` and `loop`."""

    if not TYPE_CHECKING:
        operands = property(attrgetter("_operands"), set_operands)

    @classmethod
    def make(
        cls,
        operands: Sequence[SSAValue] = (),
        types: Sequence[Attribute] = (),
        regions: Sequence[Region] = (),
        **settings: Any,
    ) -> Self:
        properties = defaults_of(cls).copy()
        for name, value in settings.items():
            properties[name] = _property(value)
        return new_op(cls, operands, types, properties, regions)

    def clone(
        self,
        value_mapper: dict[SSAValue, SSAValue] | None = None,
        block_mapper: dict[Block, Block] | None = None,
        *,
        clone_name_hints: bool = True,
        clone_operands: bool = True,
    ) -> Self:
        """xDSL's own `clone` of a region sets the operands once more, to the same values."""
        return copy_of(self, {} if value_mapper is None else value_mapper, clone_name_hints)

    @classmethod
    def declared_settings(cls) -> Mapping[str, Setting]:
        return _SETTINGS[cls]

    @property
    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _SETTINGS[type(self)]}

    def set(self, **settings: Any) -> None:
        self.properties.update({name: SettingAttr(_frozen(v)) for name, v in settings.items()})

    @property
    def block(self) -> Block:
        """The block of the first region."""
        return self.regions[0].block

    def verify_operand_count(self) -> None:
        """xDSL checks this too, but not in a user's words."""
        operands = self.get_irdl_definition().operands
        lists = sum(isinstance(definition, VariadicDef) for _, definition in operands)
        extra = len(self.operands) - (len(operands) - lists)
        if extra < 0 or (extra % lists if lists else extra):
            names = ", ".join(name for name, _ in operands)
            require(False, f"expected the operands ({names}), found {len(self.operands)}")

    def verify_settings(self) -> None:
        for name, (kind, _) in _SETTINGS[type(self)].items():
            require(name in self.properties, f"{name} is missing")
            if not _is_of(value := getattr(self, name), kind):
                require(False, f"{name} cannot be {value!r}")

    def verify_(self) -> None:
        self.verify_settings()
        self.check()

    def check(self) -> None:
        """The op's own constraints."""

    def print(self, printer: Printer) -> None:
        self.print_head(printer)
        for name, (_, default) in _SETTINGS[type(self)].items():
            if (value := getattr(self, name)) != default:
                printer.print_string(f" {name} = ")
                print_value(printer, value)
        for name in _optional_properties(type(self)):
            if name in self.properties:
                printer.print_string(f" {name} = ")
                printer.print_attribute(self.properties[name])
        printer.print_op_attributes(self.attributes, print_keyword=True)
        if self.results:
            printer.print_string(" : ")
            printer.print_list(self.result_types, printer.print_attribute)
        for number, region in enumerate(self.regions):
            printer.print_string(", " if number else " ")
            self.print_body(printer, region)

    def print_head(self, printer: Printer) -> None:
        """What stands between the op's name and its settings."""
        if self.operands:
            printer.print_string(" ")
            printer.print_list(self.operands, printer.print_operand)

    def print_body(self, printer: Printer, region: Region, named: int = 0) -> None:
        """A region with its arguments, but for the first few, which the head has `named`."""
        if arguments := region.block.args[named:]:
            with printer.in_parens():
                printer.print_list(arguments, printer.print_block_argument)
            printer.print_string(" ")
        printer.print_region(region, print_entry_block_args=False)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands, settings = cls.parse_head(parser)
        optional = _optional_properties(cls)
        while name := parser.parse_optional_keyword_in([*_SETTINGS[cls], *optional]):
            parser.parse_punctuation("=")
            settings[name] = parser.parse_attribute() if name in optional else parse_value(parser)
        attributes = parser.parse_optional_attr_dict_with_keyword()
        types: list[Attribute] = []
        if parser.parse_optional_punctuation(":"):
            types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        regions: list[Region] = []
        if cls.get_irdl_definition().regions:
            regions = parser.parse_comma_separated_list(
                parser.Delimiter.NONE, lambda: cls.parse_body(parser)
            )
        op = cls.make(operands, types, regions, **settings)
        op.attributes.update(attributes.data if attributes else {})
        return op

    @classmethod
    def parse_head(cls, parser: Parser) -> tuple[list[SSAValue], dict[str, Any]]:
        """The operands, and any properties that are not settings."""
        if not cls.get_irdl_definition().operands:
            return [], {}
        operands = parser.parse_optional_undelimited_comma_separated_list(
            lambda: parse_optional_use(parser), lambda: parse_use(parser)
        )
        return operands or [], {}

    @classmethod
    def parse_body(cls, parser: Parser, *named: Parser.Argument) -> Region:
        arguments = parser.parse_optional_comma_separated_list(
            parser.Delimiter.PAREN, lambda: _parse_argument(parser)
        )
        region = parser.parse_region([*named, *(arguments or ())])
        return region if region.blocks else Region(Block())
