"""A GPU's skeletons for scatter and select-and-scatter: fill the result, then update it."""

import math
from collections.abc import Callable, Sequence

from xdsl.ir import Region, SSAValue

from xhlo.analysis.footprint import Footprint, elements_at
from xhlo.dialects import hlo
from xhlo.dialects.hlo.monoids import multiplies_floats
from xhlo.dialects.index import Expr, Guard, Index, delinearize, linearize
from xhlo.dialects.types.arrays import count_of, element_of, shape_of
from xhlo.dialects.types.counts import ceil_div
from xhlo.lowering.elemental.folder import Folder
from xhlo.lowering.elemental.folds import selected_in
from xhlo.lowering.kernel.kernel import FusionLowering
from xhlo.lowering.kernel.records import Records
from xhlo.lowering.nvptx.atomics import Updater
from xhlo.lowering.nvptx.grid import BLOCK, FULL_DEVICE, GpuKernel
from xhlo.lowering.nvptx.loops import materialize, spread
from xhlo.lowering.nvptx.serial import before
from xhlo.lowering.scalar.builder import Scalars

IN_FLIGHT = 4
"""Updates that a thread loads before it applies any. On an H200, 1 takes three times as long."""


def scatter_skeleton(fusion: FusionLowering) -> Sequence[SSAValue]:
    op = fusion.anchor(hlo.ScatterOp)
    firsts = [materialize(fusion, fill) for fill in op.inputs]
    if not all(map(count_of, (op.inputs[0], op.updates[0]))):
        return fusion.picked(op, firsts)
    if op.may_collide and multiplies_floats(op.combiner):
        # The updates arrive in any order, so the products are kept where none can overflow.
        totals = _scatter(fusion, op, _recast(fusion, op, firsts, is_start=True), Folder.of)
        return fusion.picked(op, _recast(fusion, op, totals, is_start=False))
    return fusion.picked(op, _scatter(fusion, op, firsts, Folder.in_order))


def _recast(
    fusion: FusionLowering, op: hlo.ScatterOp, tensors: Sequence[SSAValue], is_start: bool
) -> Sequence[SSAValue]:
    """Makes accumulators of the inputs at the start, and results of the accumulators at the end."""
    kernel, shape = GpuKernel(fusion, "loop"), shape_of(op.inputs[0])
    folder = Folder.of(op.combiner, kernel)
    with kernel.threads(math.prod(shape)) as k:
        values = Records.inputs(kernel, tensors)[k]
        values = folder.widen(values) if is_start else folder.narrow(values)
        Records.outputs(kernel, shape, [value.element for value in values])[k] = values
    return kernel.launch()


def _scatter(
    fusion: FusionLowering,
    op: hlo.ScatterOp,
    firsts: Sequence[SSAValue],
    folder_of: Callable[[Region, GpuKernel], Folder],
) -> Sequence[SSAValue]:
    kernel, shape, stack = GpuKernel(fusion), shape_of(op.inputs[0]), shape_of(op.updates[0])
    outputs = [kernel.output(shape, element_of(first), first) for first in firsts]
    updater = Updater(kernel, op.combiner, outputs, op.may_collide, folder_of(op.combiner, kernel))

    def fetch(at: Index) -> tuple[Sequence[Guard], Expr, Scalars]:
        _, index, guards = op.target(at, kernel.lookup)
        return guards, linearize(index, shape), [kernel[update, at] for update in op.updates]

    def apply(guards: Sequence[Guard], position: Expr, updates: Scalars) -> None:
        with kernel.when(guards):
            updater.apply(position, updates)

    if not updater.is_atomic:
        footprint = Footprint(stack, elements_at(op.updates, stack), fusion.ops)
        spread(kernel, footprint, op.updates, lambda at: apply(*fetch(at)))
    else:
        # The atomics of a warp are cheapest on neighbours, so a thread's own lie a block apart.
        count = math.prod(stack)
        steps = IN_FLIGHT if count > FULL_DEVICE else 1
        with kernel.grid(ceil_div(count, steps * BLOCK), BLOCK) as (block, thread):
            numbers = [(block * steps + k) * BLOCK + thread for k in range(steps)]
            fetched = [fetch(delinearize(kernel.clamped(n, count), stack)) for n in numbers]
            for number, (guards, position, updates) in zip(numbers, fetched, strict=True):
                apply([*guards, *before(number, count)], position, updates)
    return kernel.launch()


def scatter_selected(fusion: FusionLowering, op: hlo.SelectAndScatterOp) -> SSAValue:
    """Each thread takes a window, and adds its source value where the window selects."""
    first, windows = materialize(fusion, op.init), shape_of(op.source)
    kernel = GpuKernel(fusion, "select_and_scatter")
    output = kernel.output_like(op.result, first)
    updater = Updater(kernel, op.combiner, [output], op.may_collide)
    with kernel.threads(count_of(op.source)) as number:
        window = delinearize(number, windows)
        selected, update = selected_in(op, window, kernel), kernel[op.source, window]
        with kernel.when(selected >= 0):
            step = delinearize(kernel.bound(selected, 0, math.prod(op.window) - 1), op.window)
            updater.apply(linearize(op.candidate(window, step).at, shape_of(output)), [update])
    return kernel.launch()[0]
