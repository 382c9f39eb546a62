"""Bounded types. `tensor<?xf32, #stablehlo.bounds<8>>` is read as `tensor<8xf32>`, with a mark.

The mark takes no part in comparisons, so only a rule that asks for it sees it.
"""

import re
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


def marked(type: Attribute, dimensions: Dims) -> Attribute:
    if dimensions:
        vars(type := copy(type))["bounded_dimensions"] = dimensions
    return type


def bounded_dimensions(type: Attribute) -> Dims:
    return vars(type).get("bounded_dimensions", ())
