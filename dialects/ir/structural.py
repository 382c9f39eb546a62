"""Keys that are equal for IR that differs only in locations and in the names that it defines."""

from collections.abc import Hashable

from xdsl.ir import Operation, Region, SSAValue


def structural_key(op: Operation, numbers: dict[SSAValue, int] | None = None) -> Hashable:
    """Values that are in `numbers` count by their number, and all others by their identity."""
    numbers = {} if numbers is None else numbers
    operands = tuple([numbers.get(value, value) for value in op.operands])
    regions = tuple([region_key(region, numbers) for region in op.regions])
    for result in op.results:
        numbers[result] = len(numbers)
    return type(op), operands, op.result_types, frozenset(op.properties.items()), regions


def region_key(region: Region, numbers: dict[SSAValue, int]) -> Hashable:
    for arg in region.block.args:
        numbers[arg] = len(numbers)
    return region.block.arg_types, tuple([structural_key(op, numbers) for op in region.block.ops])
