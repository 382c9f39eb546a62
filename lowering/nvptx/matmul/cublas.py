"""A dot as a call of cuBLAS, with kernels before and after it for whatever was fused with it."""

from xdsl.ir import SSAValue

from xhlo.analysis.demand import generic_index
from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import no_lookup, other_dimensions
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.hlo.schedules.gpu import Cublas
from xhlo.dialects.index import Expr, Index, linearize, strides
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.arrays import count_of, element_of, shape_of
from xhlo.dialects.types.elements import BF16, C64, C128, F16, F32, F64
from xhlo.lowering.kernel.fusion import FusionLowering, Tensors
from xhlo.lowering.kernel.parts import feed
from xhlo.lowering.nvptx.matmul.product import FlatOperand, FlatProduct
from xhlo.runtime.cuda import abi


def suits_cublas(product: FlatProduct) -> bool:
    op, element = product.op, element_of(product.left.value)
    results = [element, F32] if element in (F16, BF16) else [element]
    return (
        product.fusion.target.has_cublas
        and isinstance(op, hlo.DotOp)
        and element is element_of(product.right.value)
        and element in (F16, BF16, F32, F64, C64, C128)
        and element_of(op.result) in results
        and max(map(count_of, (*op.operands, op.result))) // product.batch.size < 1 << 31
        and product.batch.size < 1 << 31
    )


def needs_kernels(product: FlatProduct) -> bool:
    """Whether cuBLAS would leave some of the fusion's work undone."""
    fusion, sources = product.fusion, map(_source, (product.left, product.right))
    is_stored = all(layout and fusion.in_memory(value) for value, layout in sources)
    return not is_stored or fusion.outputs != [_written(product)]


def cublas_skeleton(fusion: FusionLowering, schedule: Cublas) -> Tensors:
    product = FlatProduct(fusion)
    require(suits_cublas(product), "cuBLAS is not at hand, or does not take this product")
    result = _written(product)
    (lhs, left), (rhs, right) = (_stored(fusion, each) for each in (product.left, product.right))
    m, n = product.left.extent, product.right.extent
    transposed = abi.Strides(right.batch_stride, right.column_stride, right.row_stride)
    layouts = left, transposed, abi.Strides(m * n, n, 1)
    gemm = abi.Gemm(product.batch.size, m, n, product.length, *layouts)
    call = hlo.CustomCallOp.of(lhs, rhs, types=[result.type], target=abi.GEMM, config=gemm.config)
    feed(fusion.op, [result], fusion.insert(call))
    return fusion.compute(fusion.outputs)


def _written(product: FlatProduct) -> SSAValue:
    """The value that cuBLAS gives: the product, or a reshape that is its only use."""
    value = product.op.result
    while isinstance(user := value.get_user_of_unique_use(), hlo.ReshapeOp):
        value = user.result
    return value


def _source(operand: FlatOperand) -> tuple[SSAValue, abi.Strides | None]:
    """The furthest value behind an operand's views in which it is a matrix that cuBLAS can read."""
    counters = generic_index(operand.shape)
    value, at, _ = operand.read(*counters)
    found = value, None
    while True:
        if layout := _layout(operand, counters, linearize(at, shape_of(value))):
            found = value, layout
        if not isinstance(view := value.owner, hlo.ViewOp):
            return found
        value, at, _ = view.reads(at, (), no_lookup)[0]


def _layout(operand: FlatOperand, counters: Index, offset: Expr) -> abi.Strides | None:
    _, extent, length = operand.shape
    batch, row, column = (offset.stride(i.variables()[0]) if i.terms else 0 for i in counters)
    if batch is None or row is None or column is None or offset.constant or batch < 0:
        return None
    is_row_major = column == 1 and length <= row < 1 << 31
    is_column_major = row == 1 and extent <= column < 1 << 31
    return abi.Strides(batch, row, column) if is_row_major or is_column_major else None


def _stored(fusion: FusionLowering, operand: FlatOperand) -> tuple[SSAValue, abi.Strides]:
    value, layout = _source(operand)
    if layout is not None:
        return fusion.materialize(value), layout
    product, x = operand.product, Tensor(Builder.before(operand.product.op), operand.value)
    axes = product.batch.members + operand.axes.members + product.reduction.members
    order = product.dimensions(operand.side, axes)
    matrices = x.transpose(*order, *other_dimensions(len(x.shape), tuple(order)))
    return fusion.materialize(matrices.value), abi.Strides(*strides(operand.shape))
