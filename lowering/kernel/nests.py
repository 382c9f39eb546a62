"""The bodies of plain loop nests. The platforms differ only in how they spread the loops."""

from collections.abc import Callable, Sequence

from xdsl.ir import SSAValue

from xhlo.analysis.footprint import Footprint, Requests
from xhlo.dialects import hlo
from xhlo.dialects.index import Expr, Index, delinearize
from xhlo.dialects.types.arrays import count_of, shape_of
from xhlo.lowering.kernel.fusion import Tensors
from xhlo.lowering.kernel.kernel import Kernel


def store_elements(
    kernel: Kernel, requests: Requests, outputs: Sequence[SSAValue], at: Index
) -> None:
    """Computes all before it stores any, as an output may lie where an input does."""
    elements = [(kernel[request], request[1]) for request in requests(at)]
    for (element, index), output in zip(elements, outputs, strict=True):
        kernel.store(element, output, index)


def nest_body(kernel: Kernel, footprint: Footprint) -> Callable[[Index], None]:
    """Gives the kernel its outputs, and returns what writes them at one point of the nest.

    An update in place runs over the update alone, and writes it into the operand.
    """
    fusion = kernel.fusion
    if fusion.kind == hlo.FusionKind.UPDATE:
        op = fusion.anchor(hlo.DynamicUpdateSliceOp)
        output = kernel.output_like(op.result, fusion.materialize(op.operand))
        corner = op.corner(kernel.lookup)
        return lambda at: kernel.store(
            kernel[op.update, at], output, tuple(map(Expr.__add__, corner, at))
        )
    outputs = list(map(kernel.output_like, fusion.outputs))
    if not set(map(count_of, outputs)).isdisjoint(map(count_of, fusion.op.operands)):
        kernel.may_overwrite(outputs, footprint.read_in_place())
    return lambda at: store_elements(kernel, footprint.requests, outputs, at)


def launch_nest(kernel: Kernel) -> Tensors:
    tensors, fusion = kernel.launch(), kernel.fusion
    return fusion.picked(tensors) if fusion.kind == hlo.FusionKind.UPDATE else tensors


def launch_straight(kernel: Kernel) -> Tensors:
    """Computes every element at a constant index, so that values pass in registers."""
    values = kernel.fusion.outputs
    outputs = list(map(kernel.output_like, values))
    elements = [
        (kernel[value, delinearize(Expr(k), shape_of(value))], output, Expr(k))
        for value, output in zip(values, outputs, strict=True)
        for k in range(count_of(value))
    ]
    for element, output, place in elements:
        kernel.store(element, output, place)
    # Nothing is read after the first store, so a loop's counter can be stepped where it lies.
    kernel.may_overwrite(outputs, kernel.fusion.op.block.args)
    return kernel.launch()
