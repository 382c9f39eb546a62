"""Attributes that hold a frozen dataclass, and print its fields by name.

    #hlo.rows<block = 8, split = 4>

A field is a bool, an int, an enum, a tuple of ints, or an int that may be None and is then left
out. `Annotated[int, range(1, 65)]` lists the values that a field may have.
"""

from collections.abc import Sequence
from dataclasses import MISSING, fields
from functools import cache
from typing import Annotated, Any, ClassVar, TypeVar, get_args, get_origin, get_type_hints

from xdsl.ir import Data
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.str_enum import StrEnum

from xhlo.dialects.ir.op import require

T = TypeVar("T")


class RecordAttr(Data[T]):
    record: ClassVar[Any]
    """The dataclass."""

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> T:
        hints, values = _hints(cls.record), dict[str, Any]()

        def parse_field() -> None:
            unset = [name for name in hints if name not in values]
            name = parser.expect(
                lambda: parser.parse_optional_keyword_in(unset),
                f"expected a field of {cls.name}: {', '.join(unset) or 'none is left'}",
            )
            parser.parse_punctuation("=")
            values[name] = _parse(parser, hints[name])

        parser.parse_comma_separated_list(parser.Delimiter.ANGLE, parse_field)
        for field in fields(cls.record):
            if field.name not in values and field.default is MISSING:
                parser.raise_error(f"{cls.name} needs the field {field.name}")
        return cls.record(**values)

    def print_parameter(self, printer: Printer) -> None:
        items = (f"{k} = {_spelled(v)}" for k, v in vars(self.data).items() if v is not None)
        printer.print_string(f"<{', '.join(items)}>")

    def check_fields(self) -> None:
        for name, hint in _hints(self.record).items():
            _check(name, getattr(self.data, name), hint)


@cache
def _hints(record: type) -> dict[str, Any]:
    hints = get_type_hints(record, include_extras=True)
    return {field.name: hints[field.name] for field in fields(record)}


def _parse(parser: AttrParser, hint: Any) -> Any:
    kind = get_args(hint)[0] if get_origin(hint) is Annotated else hint
    if get_origin(kind) is tuple:
        return tuple(
            parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_integer)
        )
    if isinstance(kind, type) and issubclass(kind, StrEnum):
        return parser.parse_str_enum(kind)
    return parser.parse_boolean() if kind is bool else parser.parse_integer(allow_boolean=False)


def _spelled(value: Any) -> str:
    return str(value).lower().replace(",)", ")").replace("(", "[").replace(")", "]")


def _check(name: str, value: Any, hint: Any) -> None:
    arguments = get_args(hint)
    if get_origin(hint) is tuple:
        items = arguments[:1] * len(value) if ... in arguments else arguments
        require(len(value) == len(items), f"{name} has {len(value)} entries, expected {len(items)}")
        for item, item_hint in zip(value, items, strict=True):
            _check(f"an entry of {name}", item, item_hint)
    elif get_origin(hint) is Annotated and value not in arguments[1]:
        require(False, f"{name} is {value}, expected {_described(arguments[1])}")


def _described(allowed: Sequence[Any]) -> str:
    if isinstance(allowed, range) and allowed.step == 1:
        return f"{allowed[0]} to {allowed[-1]}"
    return f"one of {', '.join(map(str, allowed))}"
