"""The element-wise ops that follow an anchor which has no indexing rule."""

from xdsl.ir import SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.fusion import followers
from xhlo.dialects.index import Index, linearize, reshape_index
from xhlo.dialects.types.arrays import shape_of
from xhlo.lowering.kernel.kernel import Kernel
from xhlo.lowering.scalar.values import Scalar


class Epilogue:
    """Gives a kernel its outputs, and computes them from the elements of the anchor's result."""

    def __init__(self, kernel: Kernel) -> None:
        fusion = kernel.fusion
        self.kernel, self.result = kernel, fusion.anchors[0].results[0]
        self.ops = followers([self.result], fusion.ops)
        self.outputs = [(value, kernel.output_like(value)) for value in fusion.outputs]

    def store(self, element: Scalar, at: Index) -> None:
        kernel, shape = self.kernel, shape_of(self.result)

        def place(value: SSAValue) -> Index:
            return reshape_index(at, shape, shape_of(value))

        kernel.cache(self.result, element, place(self.result))
        # The indices of a reshape and its inverse need not cancel, and the anchor has no pattern.
        for op in self.ops:
            if isinstance(op, hlo.ReshapeOp):
                kernel.cache(op.result, kernel[op.operand, place(op.operand)], place(op.result))
        for value, output in self.outputs:
            kernel.store(kernel[value, place(value)], output, linearize(at, shape))
