"""How each float type spends its bits."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any, cast

import ml_dtypes
import numpy as np
from xdsl.dialects.builtin import IntegerType

from xhlo.dialects.types.elements import BY_NAME, S8, Element, Kind


@dataclass(frozen=True)
class Format:
    """A float format. A *code* is a value's bits as an integer; codes grow with the magnitude."""

    integer: Element
    """The signed integer type of the same width."""
    exponent_bits: int
    mantissa_bits: int
    min_exponent: int
    """That of the least normal number."""
    largest: float
    has_infinity: bool
    nan_code: int | None
    has_zero: bool
    """Without a zero there are no subnormals either."""

    @property
    def bias(self) -> int:
        return self.has_zero - self.min_exponent

    @property
    def sign_bit(self) -> int:
        """Zero for a format with no sign."""
        return (1 << self.exponent_bits + self.mantissa_bits) % (1 << self.integer.bits)

    @property
    def magnitude_mask(self) -> int:
        return (1 << self.exponent_bits + self.mantissa_bits) - 1

    @property
    def mantissa_mask(self) -> int:
        return (1 << self.mantissa_bits) - 1

    @property
    def has_negative_zero(self) -> bool:
        return self.sign_bit not in (0, self.nan_code)

    @property
    def epsilon(self) -> float:
        """The step from 1 to the next number."""
        return 2.0**-self.mantissa_bits

    @property
    def least_normal(self) -> float:
        return 2.0**self.min_exponent

    def code(self, value: float) -> int:
        """The code of a positive normal number, rounded toward zero."""
        fraction, exponent = math.frexp(value)
        return (exponent + self.bias - 2 << self.mantissa_bits) + int(2 * fraction / self.epsilon)


@functools.cache
def format_of(element: Element) -> Format:
    def rounded(value: float) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.array(value).astype(element.dtype)

    info = cast(Any, ml_dtypes).finfo(element.dtype)
    bits, nan = element.bits, rounded(math.nan)
    own_integer = Element(f"s{bits}", Kind.SIGNED, bits, IntegerType(bits), S8.dtype)
    return Format(
        integer=BY_NAME.get(own_integer.name, own_integer),
        exponent_bits=int(info.nexp),
        mantissa_bits=int(info.nmant),
        min_exponent=int(info.minexp),
        largest=float(info.max),
        has_infinity=math.isinf(rounded(math.inf)),
        nan_code=int(nan.view(f"u{element.size}")) if math.isnan(nan) else None,
        has_zero=float(rounded(0)) == 0,
    )
