"""A GPU's skeleton for scatter: fill the result, then update it."""

import math
from collections.abc import Sequence

from xhlo.dialects import hlo
from xhlo.dialects.hlo.monoids import multiplies_floats
from xhlo.dialects.hlo.schedules.gpu import AtomicScatter
from xhlo.dialects.index import Expr, Guard, Index, delinearize, linearize
from xhlo.dialects.types.arrays import element_of, shape_of
from xhlo.dialects.types.counts import ceil_div
from xhlo.lowering.elemental.folder import Folder
from xhlo.lowering.kernel.fusion import FusionLowering, Tensors
from xhlo.lowering.kernel.records import Records
from xhlo.lowering.nvptx.atomics import Updater
from xhlo.lowering.nvptx.grid import BLOCK, GpuKernel
from xhlo.lowering.nvptx.serial import before
from xhlo.lowering.scalar.values import Scalars


def scatter_skeleton(fusion: FusionLowering, schedule: AtomicScatter) -> Tensors:
    op = fusion.anchor(hlo.ScatterOp)
    firsts = [fusion.materialize(fill) for fill in op.inputs]
    if not (op.may_collide and multiplies_floats(op.combiner)):
        return fusion.picked(_scatter(fusion, schedule, firsts, in_order=True))
    # The updates arrive in any order, so the products are kept where none can overflow.
    totals = _scatter(fusion, schedule, _recast(fusion, op, firsts, is_start=True), in_order=False)
    return fusion.picked(_recast(fusion, op, totals, is_start=False))


def _recast(fusion: FusionLowering, op: hlo.ScatterOp, tensors: Tensors, is_start: bool) -> Tensors:
    """Makes accumulators of the inputs at the start, and results of the accumulators at the end."""
    kernel, shape = GpuKernel(fusion, "loop"), shape_of(op.inputs[0])
    folder = Folder.of(op.combiner, kernel)
    with kernel.threads(math.prod(shape)) as k:
        values = Records.inputs(kernel, tensors)[k]
        kernel.store_new(folder.widen(values) if is_start else folder.narrow(values), shape, k)
    return kernel.launch()


def _scatter(
    fusion: FusionLowering, schedule: AtomicScatter, firsts: Tensors, in_order: bool
) -> Tensors:
    op = fusion.anchor(hlo.ScatterOp)
    kernel, shape, stack = GpuKernel(fusion), shape_of(op.inputs[0]), shape_of(op.updates[0])
    outputs = [kernel.output(shape, element_of(first), first) for first in firsts]
    folder = (Folder.in_order if in_order else Folder.of)(op.combiner, kernel)
    updater = Updater(kernel, op, outputs, folder)

    def fetch(at: Index) -> tuple[Sequence[Guard], Expr, Scalars]:
        _, index, guards = op.target(at, kernel.lookup)
        return guards, linearize(index, shape), [kernel[update, at] for update in op.updates]

    def apply(guards: Sequence[Guard], position: Expr, updates: Scalars) -> None:
        with kernel.when(guards):
            updater.apply(position, updates)

    if not updater.is_atomic:
        with kernel.points(stack, schedule.lanes) as at:
            apply(*fetch(at))
    else:
        # The atomics of a warp are cheapest on neighbours, so a thread's own lie a block apart.
        count, steps = math.prod(stack), schedule.in_flight
        with kernel.grid(ceil_div(count, steps * BLOCK), BLOCK) as (block, thread):
            numbers = [(block * steps + k) * BLOCK + thread for k in range(steps)]
            fetched = [fetch(delinearize(kernel.clamped(n, count), stack)) for n in numbers]
            for number, (guards, position, updates) in zip(numbers, fetched, strict=True):
                apply([*guards, *before(number, count)], position, updates)
    return kernel.launch()
