"""Element types: one table that links their HLO names, xDSL types and NumPy types."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Flag, auto
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Attribute


class Kind(Flag):
    BOOL = auto()
    SIGNED = auto()
    UNSIGNED = auto()
    FLOAT = auto()
    COMPLEX = auto()
    INTEGER = SIGNED | UNSIGNED
    INEXACT = FLOAT | COMPLEX
    NUMBER = INTEGER | INEXACT
    ANY = BOOL | NUMBER


@dataclass(frozen=True, eq=False, repr=False)
class Element:
    """An element type. There is one object for each, so `is` compares them."""

    name: str
    kind: Kind
    bits: int
    type: Attribute
    dtype: np.dtype[Any]

    @cached_property
    def size(self) -> int:
        """Bytes in memory. An element of under 8 bits has a byte of its own, as in NumPy."""
        return self.dtype.itemsize

    @cached_property
    def part(self) -> Element:
        """The type of a complex number's two parts; any other type is its own."""
        return {C64: F32, C128: F64}.get(self, self)

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer or bool type."""
        half = 1 << self.bits - 1
        return (-half, half - 1) if self.kind is Kind.SIGNED else (0, 2 * half - 1)

    @cached_property
    def floats(self) -> np.finfo[Any]:
        """The precision and the range of a float type, or of a complex type's parts."""
        finfo: Any = ml_dtypes.finfo
        return finfo(self.dtype)

    def __repr__(self) -> str:
        return self.name


BY_NAME: dict[str, Element] = {}
BY_TYPE: dict[Attribute, Element] = {}
BY_DTYPE: dict[np.dtype[Any], Element] = {}


def _define(name: str, kind: Kind, bits: int, type: Attribute, numpy_name: str) -> Element:
    dtype = np.dtype(getattr(ml_dtypes, numpy_name, numpy_name))
    element = BY_NAME[name] = BY_TYPE[type] = BY_DTYPE[dtype] = Element(
        name, kind, bits, type, dtype
    )
    return element


def _signed(bits: int) -> Element:
    return _define(f"s{bits}", Kind.SIGNED, bits, builtin.IntegerType(bits), f"int{bits}")


def _unsigned(bits: int) -> Element:
    type = builtin.IntegerType(bits, builtin.Signedness.UNSIGNED)
    return _define(f"u{bits}", Kind.UNSIGNED, bits, type, f"uint{bits}")


PRED = _define("pred", Kind.BOOL, 1, builtin.i1, "bool")
S2, S4, S8, S16, S32, S64 = map(_signed, (2, 4, 8, 16, 32, 64))
U2, U4, U8, U16, U32, U64 = map(_unsigned, (2, 4, 8, 16, 32, 64))
BF16 = _define("bf16", Kind.FLOAT, 16, builtin.BFloat16Type(), "bfloat16")
F16 = _define("f16", Kind.FLOAT, 16, builtin.f16, "float16")
F32 = _define("f32", Kind.FLOAT, 32, builtin.f32, "float32")
F64 = _define("f64", Kind.FLOAT, 64, builtin.f64, "float64")
C64 = _define("c64", Kind.COMPLEX, 64, builtin.ComplexType(builtin.f32), "complex64")
C128 = _define("c128", Kind.COMPLEX, 128, builtin.ComplexType(builtin.f64), "complex128")

for _bits, _formats in {
    8: ("E3M4", "E4M3", "E4M3FN", "E4M3FNUZ", "E4M3B11FNUZ", "E5M2", "E5M2FNUZ", "E8M0FNU"),
    6: ("E2M3FN", "E3M2FN"),
    4: ("E2M1FN",),
}.items():
    for _format in _formats:
        _type = getattr(builtin, f"Float{_bits}{_format}Type")()
        _name = _format.lower()
        _define(f"f{_bits}{_name}", Kind.FLOAT, _bits, _type, f"float{_bits}_{_name}")


def signed(bits: int) -> Element:
    return BY_NAME[f"s{bits}"]


def unsigned(bits: int) -> Element:
    return BY_NAME[f"u{bits}"]


def complex_of(part: Element) -> Element:
    return {F32: C64, F64: C128}[part]
