"""Keys that are equal for IR that differs only in locations and in the names that it defines."""

import json
from collections.abc import Hashable
from typing import Any

from xdsl.ir import Attribute, Operation, Region, SSAValue

from xhlo.dialects.ir.op import SettingAttr
from xhlo.dialects.types.arrays import describe
from xhlo.dialects.types.blobs import Bytes


def structural_key(op: Operation, numbers: dict[SSAValue, int] | None = None) -> Hashable:
    """Values that are in `numbers` count by their number, and all others by their identity."""
    numbers = {} if numbers is None else numbers
    operands = tuple(map(numbers.get, op.operands, op.operands))
    regions = tuple([region_key(region, numbers) for region in op.regions]) if op.regions else ()
    for result in op.results:
        numbers[result] = len(numbers)
    properties = sorted(op.properties.items())
    plain = [(name, p.data if type(p) is SettingAttr else p) for name, p in properties]
    return type(op), operands, regions, *[_spelling(result.type) for result in op.results], *plain


def region_key(region: Region, numbers: dict[SSAValue, int]) -> Hashable:
    block = region.block
    for arg in block.args:
        numbers[arg] = len(numbers)
    types = [_spelling(arg.type) for arg in block.args]
    return *types, *[structural_key(op, numbers) for op in block.ops]


def spelled(key: Any) -> str:
    """A key in which all values count by number, as a text that is the same in every process."""
    return json.dumps(key, default=_plain)


def _plain(item: Any) -> Any:
    if isinstance(item, Attribute):
        return [item.name, vars(item)["data"]] if item.name == "hlo.literal" else _spelling(item)
    return memoryview(item).hex() if isinstance(item, Bytes) else repr(item)


def _spelling(type: Attribute) -> str:
    """To hash or compare an xDSL type is slow, so its text stands for it, and is kept on it."""
    if (text := vars(type).get("spelling")) is None:
        text = vars(type)["spelling"] = describe(type) if type.name == "tensor" else str(type)
    return text
