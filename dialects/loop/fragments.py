"""A GPU's matrix units. A warp holds a small matrix as fragments, one in each of its threads.

A fragment is a run of a private buffer, laid out as PTX defines it for `mma.m16n8k16`.
"""

from xdsl.dialects.builtin import IndexType, MemRefType
from xdsl.irdl import operand_def, var_operand_def

from xhlo.dialects.ir.op import operation, require, setting
from xhlo.dialects.loop.indexing import IndexingOp
from xhlo.dialects.types.arrays import element_of, is_array
from xhlo.dialects.types.elements import BF16, F16, F32


class FragmentOp(IndexingOp):
    def check(self) -> None:
        require(len(self.map.data[1]) == len(self.inputs), "each buffer takes one index")
        require(
            all(is_array(buffer.type) for buffer in self.inputs)
            and {element_of(buffer) for buffer in self.inputs[:2]} in ({F16}, {BF16}),
            "the first two buffers must both hold f16 or both bf16",
        )


@operation
class LoadMatricesOp(FragmentOp):
    """`loop.load_matrices %shared, %fragment[%i, %j]` loads four 8x8 matrices for a warp.

    Each thread names one row with `%i`, and gets two elements of each matrix, from `%j` on.
    """

    name = "loop.load_matrices"
    source = operand_def(MemRefType)
    fragment = operand_def(MemRefType)
    arguments = var_operand_def(IndexType)
    transposed = setting(bool, False)


@operation
class MmaOp(FragmentOp):
    """`loop.mma %a, %b, %sums[%i, %j, %k]` adds the product of a 16x16 and a 16x8 matrix.

    The fragments have 8, 4 and 4 elements.
    """

    name = "loop.mma"
    lhs = operand_def(MemRefType)
    rhs = operand_def(MemRefType)
    sums = operand_def(MemRefType)
    arguments = var_operand_def(IndexType)

    def check(self) -> None:
        super().check()
        require(element_of(self.sums) is F32, "the sums must be f32")
