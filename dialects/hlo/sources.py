"""Ops that make a tensor from nothing."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute, Data, SSAValue
from xdsl.irdl import irdl_attr_definition, prop_def, result_def
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer

from xhlo.dialects.hlo.base import ArrayOp, HloOp, Lookup, Read, require_dimensions
from xhlo.dialects.index import Expr, Index
from xhlo.dialects.ir.op import operation, require, setting
from xhlo.dialects.ir.places import place_of
from xhlo.dialects.types.arrays import bytes_of, describe, element_of, rank_of, shape_of, tensor
from xhlo.dialects.types.blobs import Bytes, bytes_in, from_hex
from xhlo.dialects.types.elements import BY_DTYPE, BY_NAME, Element, Kind
from xhlo.errors import UnsupportedError

LONGEST_LISTED = 64
"""Longer constants print in hexadecimal."""


@irdl_attr_definition
class LiteralAttr(Data[tuple[str, Bytes]]):
    """An element type's name and row-major bytes: `f32<1.5, -inf>`, `s8<"0x01ff">`.

    The builtin dense attribute would lose NaN payloads, negative zeros and sub-byte elements.
    """

    name = "hlo.literal"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[str, Bytes]:
        with parser.in_angle_brackets():
            return _parse_literal(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.text}>")

    @property
    def text(self) -> str:
        name, data = self.data
        element = BY_NAME[name].part
        if len(data) <= LONGEST_LISTED * element.size:
            words = [_spell(value, element) for value in np.frombuffer(data, element.dtype)]
            if _encode(words, element) == data:
                return f"{name}<{', '.join(words)}>"
        return f'{name}<"0x{memoryview(data).hex()}">'


def _spell(value: Any, element: Element) -> str:
    if element.kind is not Kind.FLOAT:
        return str(int(value))
    digits, _, exponent = str(value if element.bits >= 32 else np.float32(value)).partition("e")
    return f"{digits}{'' if '.' in digits else '.0'}e{exponent}" if exponent else digits


def _encode(words: Sequence[str], element: Element) -> Bytes:
    if element.kind is Kind.FLOAT:
        with np.errstate(all="ignore"):
            return bytes_in(np.array([float(word) for word in words], element.dtype))
    values, (low, high) = [int(word) for word in words], element.limits
    if not all(low <= value <= high for value in values):
        raise OverflowError
    return bytes_in(np.array(values, element.dtype))


def _parse_literal(parser: AttrParser) -> tuple[str, Bytes]:
    def word() -> str:
        sign = "-" if parser.parse_optional_punctuation("-") else ""
        return sign + str(parser.parse_optional_keyword_in({"inf", "nan"}) or parser.parse_number())

    name = parser.parse_identifier()
    text, start = parser.lexer.input.content, parser.lexer.pos
    try:
        if text.startswith('<"0x', start - 1) and (end := text.find('"', start + 3)) >= 0:
            # The lexer would copy the digits several times, and look at each.
            literal = BY_NAME[name].name, from_hex(text, start + 3, end)
            parser.lexer.pos = end + 1
            with parser.in_angle_brackets():
                return literal
        with parser.in_angle_brackets():
            if (digits := parser.parse_optional_str_literal()) is not None:
                return BY_NAME[name].name, from_hex(
                    digits, 2 * digits.startswith("0x"), len(digits)
                )
            words = [word()]
            while parser.parse_optional_punctuation(","):
                words.append(word())
            return name, _encode(words, BY_NAME[name].part)
    except (KeyError, ValueError, OverflowError):
        parser.raise_error(f"this is not a literal of type {name}")


@operation
class ConstantOp(ArrayOp):
    """`hlo.constant f32<1.0, 2.5> : tensor<2xf32>`. A lone element stands for all."""

    name = "hlo.constant"
    literal = prop_def(LiteralAttr)

    @classmethod
    def holding(cls, values: ArrayLike, shape: Sequence[int] | None = None) -> Self:
        """A constant with the type and elements of an array; with `shape`, a scalar repeated."""
        array = np.asarray(values)
        element = BY_DTYPE[array.dtype]
        size = element.size
        data = bytes_in(array) if array.size else bytes(size)
        if len(data) > size and data[size:] == data[:-size]:
            data = memoryview(data)[:size].tobytes()
        type = tensor(array.shape if shape is None else shape, element)
        return cls.make(types=[type], literal=LiteralAttr((element.name, data)))

    @property
    def is_splat(self) -> bool:
        return len(self.literal.data[1]) == element_of(self.result).size

    @property
    def array(self) -> NDArray[Any]:
        """The value, read-only."""
        flat = np.frombuffer(self.literal.data[1], element_of(self.result).dtype)
        shape = shape_of(self.result)
        return np.broadcast_to(flat.reshape(()), shape) if self.is_splat else flat.reshape(shape)

    def infer(self) -> Sequence[Attribute]:
        name, data = self.literal.data
        fits = name == element_of(self.result).name
        if not (fits and (self.is_splat or len(data) == bytes_of(self.result))):
            require(False, f"the literal does not fit {describe(self.result)}")
        if name == "pred":
            require(np.frombuffer(data, np.uint8).max(initial=0) <= 1, "a pred must be 0 or 1")
        return self.result_types

    def reads(self, at: Index, step: Index, lookup: Lookup) -> Sequence[Read]:
        return []

    def print_head(self, printer: Printer) -> None:
        printer.print_string(f" {self.literal.text}")

    @classmethod
    def parse_head(cls, parser: Parser) -> tuple[list[SSAValue], dict[str, Any]]:
        return [], {"literal": LiteralAttr(_parse_literal(parser))}


@operation
class ElidedConstantOp(HloOp):
    """A constant that a dump printed as `{...}`. It goes through passes, but cannot run."""

    name = "hlo.elided_constant"
    result = result_def(TensorType)

    def refusal(self) -> UnsupportedError:
        return UnsupportedError(
            "this constant was left out of the dump, so the module cannot run. Dump it in full, "
            "with XLA_FLAGS=--xla_dump_large_constants, or save `lowered.as_text()` in JAX",
            place_of(self),
        )

    def infer(self) -> Sequence[Attribute]:
        return self.result_types


@operation
class IotaOp(ArrayOp):
    """Each element is its own index along `iota_dimension`."""

    name = "hlo.iota"
    iota_dimension = setting(int)

    def infer(self) -> Sequence[Attribute]:
        require_dimensions("iota_dimension", (self.iota_dimension,), rank_of(self.result))
        return self.result_types

    def reads(self, at: Index, step: Index, lookup: Lookup) -> Sequence[Read]:
        return []


def known_index(indices: SSAValue, at: Index, low: int, high: int) -> Expr | None:
    """What a `Lookup` gives, if that needs no run-time value."""
    source = indices.owner
    if low >= high:
        return Expr(low)
    if not isinstance(source, ConstantOp) or 0 in shape_of(indices):
        return None
    if not source.is_splat and any(expr.terms for expr in at):
        return None
    # Under a guard that never holds, `at` may lie outside.
    place = [min(max(i.constant, 0), n - 1) for i, n in zip(at, shape_of(indices), strict=True)]
    return Expr(min(max(int(source.array[tuple(place)]), low), high))
