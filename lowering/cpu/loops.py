"""The CPU's skeletons for plain loop nests, and for updates in place."""

from collections.abc import Sequence
from functools import partial

from xdsl.ir import SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.arrays import Dims, count_of, shape_of
from xhlo.dialects.hlo.demand import squeezed
from xhlo.dialects.hlo.heroes import TINY
from xhlo.lowering.cpu.nest import LoopNest
from xhlo.lowering.footprint import Footprint, elements_at
from xhlo.lowering.nests import in_groups, store_elements, update_in_place
from xhlo.lowering.site import Kernel, Site


def compute(site: Site, values: Sequence[SSAValue]) -> Sequence[SSAValue]:
    """Leaves values in memory: one kernel for each shape, and one for all tiny ones."""

    def key(value: SSAValue) -> Dims | None:
        return None if count_of(value) <= TINY and not site.heroes else squeezed(shape_of(value))

    return in_groups(values, key, partial(_launch, site))


def _launch(site: Site, values: Sequence[SSAValue]) -> Sequence[SSAValue]:
    kernel = Kernel(site)
    outputs = [kernel.output_like(value) for value in values]
    shapes = dict.fromkeys(squeezed(shape_of(value)) for value in values)
    for shape in (shape for shape in shapes if 0 not in shape):
        members = [k for k, value in enumerate(values) if squeezed(shape_of(value)) == shape]
        requests = elements_at([values[k] for k in members], shape)
        nest = LoopNest(Footprint(shape, requests, site.ops), site.target.lanes)
        targets = [outputs[k] for k in members]
        nest.emit(
            kernel, partial(store_elements, kernel, requests, targets), may_fork=len(shapes) == 1
        )
        for output in targets if len(shapes) == 1 else ():
            kernel.may_overwrite(output, nest.footprint.read_in_place())
    return kernel.launch()


def materialize(site: Site, value: SSAValue) -> SSAValue:
    """The host's tensor with the bytes of `value`. This is how a fill loop becomes a kernel."""
    return site.in_memory(value) or compute(site, [value])[0]


def loop_skeleton(site: Site) -> Sequence[SSAValue]:
    return compute(site, site.outputs)


def update_skeleton(site: Site) -> Sequence[SSAValue]:
    op = site.hero(hlo.DynamicUpdateSliceOp)
    first, kernel = materialize(site, op.operand), Kernel(site)
    return update_in_place(
        kernel, op, first, lambda nest, body: LoopNest(nest, site.target.lanes).emit(kernel, body)
    )
