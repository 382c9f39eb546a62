"""What the platforms' skeletons for plain loop nests share. They differ in how they spread one."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

from xdsl.ir import SSAValue

from xhlo.analysis.footprint import Footprint, Requests, elements_at
from xhlo.dialects import hlo
from xhlo.dialects.index import Expr, Index
from xhlo.dialects.types.arrays import shape_of
from xhlo.lowering.kernel.kernel import Kernel

Spread: TypeAlias = Callable[[Footprint, Callable[[Index], None]], None]
"""Writes loops that call a body at each point of a nest."""


def in_groups(
    values: Sequence[SSAValue],
    key: Callable[[SSAValue], Hashable],
    launch: Callable[[Sequence[SSAValue]], Sequence[SSAValue]],
) -> list[SSAValue]:
    """A tensor for each value, from one launch for all values that have the same key."""
    groups: dict[Hashable, list[SSAValue]] = defaultdict(list)
    for value in values:
        groups[key(value)].append(value)
    tensors = {name: iter(launch(group)) for name, group in groups.items()}
    return [next(tensors[key(value)]) for value in values]


def store_elements(
    kernel: Kernel, requests: Requests, outputs: Sequence[SSAValue], at: Index
) -> None:
    """Computes all before it stores any, as an output may lie where an input does."""
    elements = [(kernel[request], request[1]) for request in requests(at)]
    for (element, index), output in zip(elements, outputs, strict=True):
        kernel.store(element, output, index)


def update_in_place(
    kernel: Kernel, op: hlo.DynamicUpdateSliceOp, first: SSAValue, spread: Spread
) -> Sequence[SSAValue]:
    """Runs over the update alone, and writes it into `first`, the operand in memory."""
    output, corner = kernel.output_like(op.result, first), op.corner(kernel.lookup)

    def write(at: Index) -> None:
        kernel.store(kernel[op.update, at], output, tuple(map(Expr.__add__, corner, at)))

    if 0 not in (shape := shape_of(op.update)):
        requests = elements_at([op.update], shape)
        spread(Footprint(shape, requests, kernel.fusion.ops, stored=shape_of(op.result)), write)
    return kernel.launch()
