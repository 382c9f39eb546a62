"""A dot as a call of cuBLAS, with kernels before and after it for whatever was fused with it."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from xhlo.analysis.demand import generic_index
from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import no_lookup
from xhlo.dialects.hlo.movement import ViewOp
from xhlo.dialects.index import Index, linearize, strides
from xhlo.dialects.types.arrays import count_of, element_of, shape_of
from xhlo.dialects.types.elements import BF16, C64, C128, F16, F32, F64
from xhlo.lowering.nvptx.grid import GpuKernel
from xhlo.lowering.nvptx.loops import compute, materialize, spread
from xhlo.lowering.nvptx.matmul.matrices import Factor, Matrices
from xhlo.runtime.cuda import abi


def suits_cublas(matrices: Matrices) -> bool:
    op, element = matrices.op, element_of(matrices.left.operand)
    results = [element, F32] if matrices.is_narrow else [element]
    return (
        matrices.fusion.target.has_cublas
        and isinstance(op, hlo.DotOp)
        and element is element_of(matrices.right.operand)
        and element in (F16, BF16, F32, F64, C64, C128)
        and element_of(op.result) in results
        and max(map(count_of, (*op.operands, op.result))) // matrices.batch < 1 << 31
        and matrices.batch < 1 << 31
    )


def needs_kernels(matrices: Matrices) -> bool:
    """Whether cuBLAS would leave some of the fusion's work undone."""
    fusion, sources = matrices.fusion, map(_source, (matrices.left, matrices.right))
    is_stored = all(layout and fusion.in_memory(value) for value, layout in sources)
    return not is_stored or fusion.outputs != [_written(matrices)]


def call_cublas(matrices: Matrices) -> Sequence[SSAValue]:
    fusion, result = matrices.fusion, _written(matrices)
    (lhs, left), (rhs, right) = map(_stored, (matrices.left, matrices.right))
    m, n = matrices.left.extent, matrices.right.extent
    gemm = abi.Gemm(
        matrices.batch,
        m,
        n,
        matrices.depth,
        left,
        abi.Matrices(right.batch_stride, right.column_stride, right.row_stride),
        abi.Matrices(m * n, n, 1),
    )
    types = [result.type]
    call = hlo.CustomCallOp.of(lhs, rhs, types=types, target=abi.GEMM, config=gemm.config)
    (fusion.computed[result],) = fusion.insert(call)
    return fusion.finish(compute)


def _written(matrices: Matrices) -> SSAValue:
    """The value that cuBLAS gives: the product, or a reshape that is its only use."""
    value = matrices.op.result
    while isinstance(user := value.get_user_of_unique_use(), hlo.ReshapeOp):
        value = user.result
    return value


def _source(factor: Factor) -> tuple[SSAValue, abi.Matrices | None]:
    """The furthest value behind a factor's views in which it is a matrix that cuBLAS can read."""
    counters = generic_index(factor.shape)
    value, at, _ = factor.read(*counters)
    found = value, None
    while True:
        if (layout := _layout(factor, counters, value, at)) is not None:
            found = value, layout
        if not isinstance(view := value.owner, ViewOp):
            return found
        value, at, _ = view.reads(at, (), no_lookup)[0]


def _layout(factor: Factor, counters: Index, value: SSAValue, at: Index) -> abi.Matrices | None:
    offset, (_, extent, depth) = linearize(at, shape_of(value)), factor.shape
    batch, row, column = (offset.stride(i.variables()[0]) if i.terms else 0 for i in counters)
    if batch is None or row is None or column is None or offset.constant or batch < 0:
        return None
    is_matrix = (column == 1 and depth <= row < 1 << 31) or (
        row == 1 and extent <= column < 1 << 31
    )
    return abi.Matrices(batch, row, column) if is_matrix else None


def _stored(factor: Factor) -> tuple[SSAValue, abi.Matrices]:
    fusion, (value, layout) = factor.matrices.fusion, _source(factor)
    if layout is not None:
        return materialize(fusion, value), layout
    kernel = GpuKernel(fusion, "pack")
    packed = kernel.output(factor.shape, element_of(factor.operand))

    def pack(at: Index) -> None:
        kernel.store(kernel[factor.read(*at)[:2]], packed, at)

    spread(kernel, factor.footprint(), [packed], pack)
    return kernel.launch()[0], abi.Matrices(*strides(factor.shape))
