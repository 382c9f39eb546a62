"""How each float type spends its bits."""

import functools
import math

import numpy as np
from xdsl.dialects.builtin import IntegerType

from xhlo.dialects.types.elements import BY_NAME, S8, Element, Kind


class Format:
    """A float format. A *code* is a value's bits as an integer; codes grow with the magnitude."""

    def __init__(self, element: Element) -> None:
        info, bits = element.floats, element.bits
        with np.errstate(all="ignore"):
            zero, infinity, nan = np.array([0, math.inf, math.nan]).astype(element.dtype)
        own_integer = Element(f"s{bits}", Kind.SIGNED, bits, IntegerType(bits), S8.dtype)
        self.integer = BY_NAME.get(own_integer.name, own_integer)
        """The signed integer type of the same width."""

        self.exponent_bits, self.mantissa_bits = int(info.nexp), int(info.nmant)
        self.magnitude_mask = (1 << self.exponent_bits + self.mantissa_bits) - 1
        self.mantissa_mask = (1 << self.mantissa_bits) - 1
        self.sign_bit = (self.magnitude_mask + 1) % (1 << bits)
        """Zero for a format with no sign."""

        self.has_infinity = math.isinf(infinity)
        self.nan_code = int(nan.view(f"u{element.size}")) if math.isnan(nan) else None
        self.has_zero = float(zero) == 0
        """Without a zero there are no subnormals either."""
        self.has_negative_zero = self.sign_bit not in (0, self.nan_code)

        self.min_exponent = int(info.minexp)
        """That of the least normal number."""
        self.bias = self.has_zero - self.min_exponent
        self.least_normal, self.largest = 2.0**self.min_exponent, float(info.max)
        self.epsilon = 2.0**-self.mantissa_bits
        """The step from 1 to the next number."""

    def code(self, value: float) -> int:
        """The code of a positive normal number, rounded toward zero."""
        fraction, exponent = math.frexp(value)
        return (exponent + self.bias - 2 << self.mantissa_bits) + int(2 * fraction / self.epsilon)


format_of = functools.cache(Format)
