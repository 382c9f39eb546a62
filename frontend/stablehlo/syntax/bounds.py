"""Bounded types. `tensor<?xf32, #stablehlo.bounds<8>>` is read as `tensor<8xf32>`, with a mark.

The mark takes no part in comparisons, so only a rule that asks for it sees it. In a symbolic module
the dimension stays a `?`, and the mark is only a limit to check.
"""

import re
from collections.abc import Mapping
from copy import copy

from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Attribute

from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import Dims

_BOUND = r"(?:[0-9]{1,18}|\?|-1)"
_LIST = re.compile(rf"<(?:bounds=\[)?({_BOUND}(?:,{_BOUND})*+)?\]?>")


def read_bounds(text: str, shape: Dims) -> dict[int, int]:
    """The bound of each dimension that has one."""
    found = _LIST.fullmatch("".join(text.split()))
    items = re.findall(_BOUND, text)
    fits = found and len(items) == len(shape)
    require(fits, f"expected a bound or ? for each of {len(shape)} dimensions")
    bounds = {d: int(item) for d, item in enumerate(items) if item.isdecimal()}
    require(
        all(shape[d] == DYNAMIC_INDEX for d in bounds), "a static dimension cannot have a bound"
    )
    return bounds


def marked(type: Attribute, bounds: Mapping[int, int]) -> Attribute:
    if bounds:
        vars(type := copy(type))["bounds"] = bounds
    return type


def bounds_of(type: Attribute) -> Mapping[int, int]:
    return vars(type).get("bounds", {})


def bounded_dimensions(type: Attribute) -> Dims:
    return tuple(bounds_of(type))
