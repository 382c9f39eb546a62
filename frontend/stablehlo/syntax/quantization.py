"""Quantised element types, such as `!quant.uniform<i8:f32, 0.5:10>`.

A quantised tensor is read as a tensor of its integers, whose encoding is the text in `<...>`.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Attribute

from xhlo.dialects.hlo.base import flattened
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import Dims
from xhlo.dialects.types.elements import BY_NAME, Element, Kind
from xhlo.errors import ParseError, UnsupportedError

_INTEGER = r"-?[0-9]{1,18}"
_PAIR = rf"-?[0-9]++(?:\.[0-9]*+(?:[eE][-+]?[0-9]++)?)?(?::{_INTEGER})?"
_TYPE = re.compile(
    rf"<(?P<storage>\w+)(?:<(?P<low>{_INTEGER}):(?P<high>{_INTEGER})>)?:(?P<expressed>\w+)"
    rf"(?:,(?P<pair>{_PAIR})|:(?P<axis>{_INTEGER}),\{{(?P<pairs>{_PAIR}(?:,{_PAIR})*+)\}})>"
)


class Quantization(NamedTuple):
    """An integer `q` of type `storage` stands for the float `(q - zero_point) * scale`."""

    storage: Element
    limits: tuple[int, int]
    expressed: Element
    axis: int | None
    """The dimension along which scales and zero points vary, or None if there is one of each."""
    scales: tuple[float, ...]
    zero_points: Dims

    def __str__(self) -> str:
        pairs = ", ".join(map("{:g}:{}".format, self.scales[:3], self.zero_points))
        more = ", ..." * (len(self.scales) > 3)
        rest = f", {pairs}" if self.axis is None else f":{self.axis}, {{{pairs}{more}}}"
        return f"quantised<{self.storage}:{self.expressed}{rest}>"

    @property
    def text(self) -> str:
        """What `read_quantization` reads as this."""
        pairs = ",".join(map("{:.17e}:{}".format, self.scales, self.zero_points))
        rest = f",{pairs}" if self.axis is None else f":{self.axis},{{{pairs}}}"
        storage = self.storage.name.replace("s", "i")
        return f"<{storage}<{self.limits[0]}:{self.limits[1]}>:{self.expressed}{rest}>"

    def require_shape(self, shape: Dims) -> None:
        if self.axis is not None:
            require(0 <= self.axis < len(shape), f"there is no dimension {self.axis} to quantise")
            size, count = shape[self.axis], len(self.scales)
            require(size == count or size < 0, f"there are {count} scales for a size of {size}")


@lru_cache(maxsize=256)
def read_quantization(text: str) -> Quantization:
    if not (found := _TYPE.fullmatch(text := "".join(text.split()))):
        if ":{" in text:
            raise UnsupportedError("quantisation in blocks is not supported")
        raise ParseError("expected a quantised type such as !quant.uniform<i8:f32, 0.5:10>")
    require(found["storage"][:2] != "si", "a signed storage type is spelled as i8 is")
    storage = BY_NAME.get(re.sub("^i", "s", found["storage"]).replace("ui", "u"))
    if storage is None or storage.kind not in Kind.INTEGER or storage.bits > 32:
        raise UnsupportedError(f"the storage type {found['storage']} is not supported")
    expressed = BY_NAME.get(found["expressed"].lower())
    if expressed is None or expressed.kind is not Kind.FLOAT:
        raise ParseError(f"the expressed type must be a float, not {found['expressed']}")
    low, high = (int(found["low"]), int(found["high"])) if found["low"] else storage.limits
    pairs = [pair.partition(":") for pair in (found["pair"] or found["pairs"]).split(",")]
    scales = tuple(float(scale) for scale, _, _ in pairs)
    zero_points = tuple(int(zero_point or 0) for _, _, zero_point in pairs)
    floats = expressed.floats
    is_held = float(floats.smallest_subnormal) <= min(scales) and max(scales) <= float(floats.max)
    require(storage.limits[0] <= low < high <= storage.limits[1], f"{storage} has no such range")
    require(is_held, f"each scale must be positive, and within the range of {expressed}")
    require(all(low <= k <= high for k in zero_points), f"a zero point is not {low} to {high}")
    axis = int(found["axis"]) if found["axis"] else None
    return Quantization(storage, (low, high), expressed, axis, scales, zero_points)


def quantizations(types: Iterable[Attribute]) -> list[Quantization | None]:
    """One for each array and token in `types`."""
    encodings = (getattr(type, "encoding", None) for type in flattened(types))
    return [read_quantization(x.data) if isinstance(x, StringAttr) else None for x in encodings]
