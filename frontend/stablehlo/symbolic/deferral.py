"""A statement as an `hlo.symbolic` op, and back."""

import struct
from collections.abc import Sequence
from typing import Any, cast

from xdsl.ir import Attribute, Region, SSAValue
from xdsl.utils.hints import isa

from xhlo.dialects import hlo
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import count_of, element_of, shape_of
from xhlo.dialects.types.elements import Kind
from xhlo.errors import Error
from xhlo.frontend.stablehlo.syntax.attributes import AttributeParser, Dictionary
from xhlo.frontend.stablehlo.syntax.literals import Dense
from xhlo.frontend.stablehlo.syntax.quantization import read_quantization
from xhlo.frontend.stablehlo.syntax.scanner import quoted
from xhlo.frontend.stablehlo.syntax.statements import Body, Quantized, Statement

_TEXT = "#"
_QUANTIZED = "xhlo.quantized"
_Texts = tuple[str, ...]


def deferred(
    statement: Statement, operands: Sequence[SSAValue], regions: Sequence[Region]
) -> hlo.SymbolicOp:
    given = [(name, _plain(value)) for name, value in statement.attributes.items()]
    if statement.quantized:
        spelled = [[q.text if q else "" for q in side] for side in statement.quantized]
        given.append((_QUANTIZED, spelled))
    types = statement.result_types
    return hlo.SymbolicOp.make(operands, types, regions, op=statement.name, given=given)


def statement_of(op: hlo.SymbolicOp) -> Statement:
    """Its bodies have no statements, since their ops are in the regions of `op`."""
    statement = Statement(op.op, 0, result_types=op.result_types)
    statement.attributes |= {name: _attribute(value) for name, value in op.given}
    statement.bodies += (Body([("", t) for t in r.block.arg_types], []) for r in op.regions)
    if sides := statement.attributes.pop(_QUANTIZED, None):
        require(isa(sides, tuple[_Texts, _Texts, _Texts]), f"{_QUANTIZED} is malformed")
        lists = ([read_quantization(q) if q else None for q in side] for side in cast(Any, sides))
        statement.quantized = Quantized(*lists)
    return statement


def _plain(value: object) -> Any:
    if isinstance(value, tuple):
        return [_plain(item) for item in cast(tuple[object, ...], value)]
    is_number = isinstance(value, int | float) and abs(value) <= 1 << 64
    return value if is_number or isinstance(value, str) else (_TEXT, _spelled(value))


def _attribute(value: Any) -> object:
    match value:
        case (str(mark), str(text)) if mark == _TEXT:
            try:
                return AttributeParser(text, "").attribute()
            except Error as error:
                error.place = None  # It is the op's.
                raise
        case tuple():
            return tuple(map(_attribute, cast(Any, value)))
        case _:
            return value


def _spelled(value: Any) -> str:
    """In StableHLO's syntax."""
    match value:
        case str():
            return quoted(value)
        case int():
            return str(value).lower()
        case float():
            return f"{_bits(value)} : f64"
        case complex():
            return f"#complex.number<:f64 {_bits(value.real)}, {_bits(value.imag)}>"
        case Dictionary():
            return value.text
        case dict():
            fields = cast(dict[str, object], value).items()
            return f"#stablehlo.mesh<{', '.join(f'{k} = {_spelled(v)}' for k, v in fields)}>"
        case Dense():
            return f"{_literal(value)} : {value.type}"
        case Attribute():
            return str(value)
        case _:
            return f"[{', '.join(map(_spelled, value))}]"


def _bits(number: float) -> str:
    return f"0x{struct.pack('>d', number).hex()}"


def _literal(dense: Dense) -> str:
    if dense.values is None:
        return "dense_resource<__elided__>"
    if not count_of(dense.type):
        return "dense<>"
    if element_of(dense.type).kind in Kind.INEXACT:
        return f'dense<"0x{dense.values.tobytes().hex()}">'
    shape = shape_of(dense.type) if dense.values.size > 1 else ()
    return f"dense<{dense.values.astype(object).reshape(shape).tolist()}>".lower()
