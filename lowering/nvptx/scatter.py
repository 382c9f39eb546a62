"""A GPU's skeletons for scatter and select-and-scatter: fill the result, then update it."""

import math
from collections.abc import Sequence

from xdsl.ir import SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.arrays import count_of, shape_of
from xhlo.dialects.counts import ceil_div
from xhlo.dialects.index import Expr, Guard, Index, delinearize, linearize
from xhlo.lowering.builder import Scalars
from xhlo.lowering.elemental.folds import selected_in
from xhlo.lowering.footprint import Footprint, elements_at
from xhlo.lowering.nvptx.atomics import Updater
from xhlo.lowering.nvptx.grid import BLOCK, FULL_DEVICE, GpuKernel
from xhlo.lowering.nvptx.loops import materialize, spread
from xhlo.lowering.nvptx.serial import before
from xhlo.lowering.site import Site

IN_FLIGHT = 4
"""Updates that a thread loads before it applies any. On an H200, 1 takes three times as long."""


def scatter_skeleton(site: Site) -> Sequence[SSAValue]:
    op = site.hero(hlo.ScatterOp)
    firsts = [materialize(site, fill) for fill in op.inputs]
    shape, stack = shape_of(op.inputs[0]), shape_of(op.updates[0])
    if 0 in (*shape, *stack):
        return site.picked(op, firsts)
    kernel = GpuKernel(site)
    outputs = list(map(kernel.output_like, op.results, firsts))
    may_collide = not op.unique_indices and math.prod(op.sweep) > 1
    updater = Updater(kernel, op.combiner, outputs, may_collide)

    def fetch(at: Index) -> tuple[Sequence[Guard], Expr, Scalars]:
        _, index, guards = op.target(at, kernel.lookup)
        return guards, linearize(index, shape), [kernel[update, at] for update in op.updates]

    def apply(guards: Sequence[Guard], position: Expr, updates: Scalars) -> None:
        with kernel.when(guards):
            updater.apply(position, updates)

    if not updater.is_atomic:
        footprint = Footprint(stack, elements_at(op.updates, stack), site.ops)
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
    return site.picked(op, kernel.launch())


def scatter_selected(site: Site, op: hlo.SelectAndScatterOp) -> SSAValue:
    """Each thread takes a window, and adds its source value where the window selects."""
    first, windows = materialize(site, op.init), shape_of(op.source)
    kernel = GpuKernel(site, "select_and_scatter")
    output = kernel.output_like(op.result, first)
    updater = Updater(kernel, op.combiner, [output], math.prod(op.overlap) > 1)
    with kernel.threads(count_of(op.source)) as number:
        window = delinearize(number, windows)
        selected, update = selected_in(op, window, kernel), kernel[op.source, window]
        with kernel.when(selected >= 0):
            step = delinearize(kernel.bound(selected, 0, math.prod(op.window) - 1), op.window)
            updater.apply(linearize(op.candidate(window, step).at, shape_of(output)), [update])
    return kernel.launch()[0]
