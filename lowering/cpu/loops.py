"""The CPU's skeletons for plain loop nests, and for updates in place."""

from collections.abc import Sequence
from functools import partial

from xdsl.ir import SSAValue

from xhlo.analysis.anchors import TINY
from xhlo.analysis.demand import squeezed
from xhlo.analysis.footprint import Footprint, elements_at
from xhlo.dialects import hlo
from xhlo.dialects.types.arrays import Dims, count_of, shape_of
from xhlo.lowering.cpu.nest import LoopNest
from xhlo.lowering.kernel.kernel import FusionLowering, Kernel
from xhlo.lowering.kernel.nests import in_groups, store_elements, update_in_place


def compute(fusion: FusionLowering, values: Sequence[SSAValue]) -> Sequence[SSAValue]:
    """Leaves values in memory: one kernel for each shape, and one for all tiny ones."""

    def key(value: SSAValue) -> Dims | None:
        return None if count_of(value) <= TINY and not fusion.anchors else squeezed(shape_of(value))

    return in_groups(values, key, partial(_launch, fusion))


def _launch(fusion: FusionLowering, values: Sequence[SSAValue]) -> Sequence[SSAValue]:
    kernel = Kernel(fusion)
    outputs = [kernel.output_like(value) for value in values]
    shapes = dict.fromkeys(squeezed(shape_of(value)) for value in values)
    for shape in (shape for shape in shapes if 0 not in shape):
        members = [k for k, value in enumerate(values) if squeezed(shape_of(value)) == shape]
        requests = elements_at([values[k] for k in members], shape)
        nest = LoopNest(Footprint(shape, requests, fusion.ops), fusion.target.lanes)
        targets = [outputs[k] for k in members]
        nest.emit(
            kernel, partial(store_elements, kernel, requests, targets), may_fork=len(shapes) == 1
        )
        for output in targets if len(shapes) == 1 else ():
            kernel.may_overwrite(output, nest.footprint.read_in_place())
    return kernel.launch()


def materialize(fusion: FusionLowering, value: SSAValue) -> SSAValue:
    """The host's tensor with the bytes of `value`. This is how a fill loop becomes a kernel."""
    return fusion.in_memory(value) or compute(fusion, [value])[0]


def loop_skeleton(fusion: FusionLowering) -> Sequence[SSAValue]:
    return compute(fusion, fusion.outputs)


def update_skeleton(fusion: FusionLowering) -> Sequence[SSAValue]:
    op = fusion.anchor(hlo.DynamicUpdateSliceOp)
    first, kernel = materialize(fusion, op.operand), Kernel(fusion)
    return update_in_place(
        kernel, op, first, lambda nest, body: LoopNest(nest, fusion.target.lanes).emit(kernel, body)
    )
