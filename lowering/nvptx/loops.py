"""A GPU's skeletons for plain loop nests, and for updates in place."""

import math
from collections.abc import Callable, Sequence

from xdsl.ir import SSAValue

from xhlo.analysis.anchors import TINY
from xhlo.analysis.demand import squeezed
from xhlo.analysis.footprint import Footprint, elements_at
from xhlo.dialects import hlo
from xhlo.dialects.index import Expr, Index, delinearize
from xhlo.dialects.types.arrays import Dims, count_of, shape_of
from xhlo.dialects.types.counts import ceil_div
from xhlo.lowering.kernel.kernel import FusionLowering
from xhlo.lowering.kernel.nests import in_groups, store_elements, update_in_place
from xhlo.lowering.nvptx.access import lanes_for
from xhlo.lowering.nvptx.grid import GpuKernel
from xhlo.lowering.nvptx.tiles import Tiling

FEWEST_THREADS = 1 << 13
"""A nest gives up wide accesses rather than have fewer threads, as it would wait on latency."""

MOST_WORK = 2400
"""Operations in a thread, over all its lanes. More would spill registers."""


def spread(
    kernel: GpuKernel,
    footprint: Footprint,
    outputs: Sequence[SSAValue],
    body: Callable[[Index], None],
) -> None:
    """Calls `body` at each point of a nest, with neighbouring points in neighbouring threads."""
    count = math.prod(footprint.shape)
    if (tiling := Tiling.of(footprint, outputs)) is not None:
        return tiling.emit(kernel, body)
    lanes = lanes_for([*outputs, *(load.value for load in footprint.loads)])
    while lanes > 1 and (
        count < lanes * FEWEST_THREADS or footprint.work * lanes > MOST_WORK * count
    ):
        lanes //= 2
    with kernel.threads(ceil_div(count, lanes)) as number:
        first = number * lanes
        with kernel.loop((lanes, count - first), "vector", lanes=lanes) as lane:
            body(delinearize(first + lane, footprint.shape))


def compute(fusion: FusionLowering, values: Sequence[SSAValue]) -> Sequence[SSAValue]:
    """Leaves values of the fusion in memory: a kernel for each shape, and one for the tiny."""

    def key(value: SSAValue) -> Dims | None:
        return None if count_of(value) <= TINY else squeezed(shape_of(value))

    def launch(group: Sequence[SSAValue]) -> Sequence[SSAValue]:
        shape = key(group[0])
        return _compute_tiny(fusion, group) if shape is None else _compute(fusion, group, shape)

    return in_groups(values, key, launch)


def _compute(fusion: FusionLowering, values: Sequence[SSAValue], shape: Dims) -> Sequence[SSAValue]:
    kernel, requests = GpuKernel(fusion, "loop"), elements_at(values, shape)
    outputs = [kernel.output_like(value) for value in values]
    footprint = Footprint(shape, requests, fusion.uncomputed)
    spread(kernel, footprint, outputs, lambda at: store_elements(kernel, requests, outputs, at))
    for output in outputs:
        kernel.may_overwrite(output, footprint.read_in_place())
    return kernel.launch()


def _compute_tiny(fusion: FusionLowering, values: Sequence[SSAValue]) -> Sequence[SSAValue]:
    """One thread does all, at constant indices, so that values pass in registers."""
    kernel = GpuKernel(fusion, "tiny")
    outputs = [kernel.output_like(value) for value in values]
    elements = [
        (kernel[value, delinearize(Expr(k), shape_of(value))], output, Expr(k))
        for value, output in zip(values, outputs, strict=True)
        for k in range(count_of(value))
    ]
    for element, output, place in elements:
        kernel.store(element, output, place)
    # Nothing is read after the first store, so a loop's counter can be stepped where it lies.
    for output in outputs:
        kernel.may_overwrite(output, fusion.op.block.args)
    return kernel.launch()


def materialize(fusion: FusionLowering, value: SSAValue) -> SSAValue:
    """The host's tensor with the bytes of `value`. This is how a fill loop becomes a kernel."""
    return fusion.in_memory(value) or compute(fusion, [value])[0]


def update_skeleton(fusion: FusionLowering) -> Sequence[SSAValue]:
    op = fusion.anchor(hlo.DynamicUpdateSliceOp)
    first, kernel = materialize(fusion, op.operand), GpuKernel(fusion)
    return update_in_place(
        kernel, op, first, lambda nest, body: spread(kernel, nest, [op.update], body)
    )
