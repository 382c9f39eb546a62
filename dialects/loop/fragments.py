"""A GPU's tensor cores. A warp holds a small matrix as fragments, one in each of its threads.

A fragment is a run of a private buffer, laid out as PTX defines it for `mma.m16n8k16`. One
instruction sums over 32 bytes of each operand's k. Operands of f32 are cut to TF32.
"""

from xdsl.dialects.builtin import IndexType, MemRefType
from xdsl.ir import SSAValue
from xdsl.irdl import operand_def, region_def, var_operand_def

from xhlo.dialects.ir.op import Op, operation, require, setting
from xhlo.dialects.loop.control import require_region
from xhlo.dialects.loop.indexing import IndexingOp
from xhlo.dialects.types.arrays import element_of, is_array
from xhlo.dialects.types.elements import BF16, F16, F32, S8, S32, U8, Element

SUMS_OF: dict[tuple[Element, Element], Element] = {
    **{(element, element): F32 for element in (F16, BF16, F32)},
    **{(lhs, rhs): S32 for lhs in (S8, U8) for rhs in (S8, U8)},
}
"""The operands that the tensor cores multiply, and the type of their sums."""

STEP_BYTES, SWIZZLED_BYTES = 32, 128


class FragmentOp(IndexingOp):
    def check(self) -> None:
        require(len(self.map.data[1]) == len(self.inputs), "each buffer takes one index")
        require(all(is_array(buffer.type) for buffer in self.inputs), "expected buffers")


def _require_product(lhs: SSAValue, rhs: SSAValue, sums: SSAValue) -> None:
    total = SUMS_OF.get((element_of(lhs), element_of(rhs)))
    require(total, "the operands must both be f16, bf16 or f32, or both 8-bit integers")
    require(element_of(sums) is total, f"the sums must be {total}")


@operation
class LoadMatricesOp(FragmentOp):
    """`loop.load_matrices %shared, %fragment[%i, %j]` loads four matrices of 8 by 16 bytes.

    Each thread of a warp names one row with `%i`, and gets 4 bytes of each matrix, from `%j` on.
    """

    name = "loop.load_matrices"
    source = operand_def(MemRefType)
    fragment = operand_def(MemRefType)
    arguments = var_operand_def(IndexType)
    transposed = setting(bool, False)

    def check(self) -> None:
        super().check()
        element = element_of(self.source)
        require(element is element_of(self.fragment), "the buffers must have one element type")
        sizes = (2,) if self.transposed else (1, 2, 4)
        require(element.size in sizes, f"it cannot load {element} in this way")


@operation
class MmaOp(FragmentOp):
    """`loop.mma %a, %b, %sums[%i, %j, %k]` adds a product to a warp's 16 by 8 sums.

    The operands' fragments have 16 and 8 bytes, and that of the sums 4 elements.
    """

    name = "loop.mma"
    lhs = operand_def(MemRefType)
    rhs = operand_def(MemRefType)
    sums = operand_def(MemRefType)
    arguments = var_operand_def(IndexType)

    def check(self) -> None:
        super().check()
        _require_product(self.lhs, self.rhs, self.sums)


@operation
class GroupMmaOp(FragmentOp):
    """`loop.group_mma %a, %b, %sums[%i, %j, %k] columns = 128` is Hopper's `wgmma`.

    Four warps start to add a product to 64 rows of sums, or without `adds` to replace them. `%b`
    lies in shared memory, in swizzled lines of 128 bytes, and so does `%a` unless it is a
    fragment. An operand's lines run along k if its stride is 0. If not, they run across k, and
    that many elements lie between one line and its continuation.
    """

    name = "loop.group_mma"
    lhs = operand_def(MemRefType)
    rhs = operand_def(MemRefType)
    sums = operand_def(MemRefType)
    arguments = var_operand_def(IndexType)
    columns = setting(int)
    lhs_is_fragment = setting(bool, False)
    lhs_stride = setting(int, 0)
    rhs_stride = setting(int, 0)
    adds = setting(bool, True)

    def check(self) -> None:
        super().check()
        _require_product(self.lhs, self.rhs, self.sums)
        require(self.columns in range(16, 257, 16), "columns must be a multiple of 16, up to 256")
        is_along_k = self.lhs_stride == self.rhs_stride == 0
        require(is_along_k or element_of(self.lhs).size == 2, "only 16-bit lines can cross k")


@operation
class ProductsOp(Op):
    """Holds a batch of `loop.group_mma`, which go on after it has ended."""

    name = "loop.products"
    body = region_def("single_block")

    def check(self) -> None:
        require_region(self.body, (), ())


@operation
class AwaitProductsOp(Op):
    """Waits for all but the last `pending` batches of products. Then `sums` may be read."""

    name = "loop.await_products"
    sums = var_operand_def(MemRefType)
    pending = setting(int, 0)

    def check(self) -> None:
        require(self.pending >= 0, "pending must not be negative")
        are_sums = all(is_array(x.type) and element_of(x) in (F32, S32) for x in self.sums)
        require(are_sums, "sums must be f32 or s32")
