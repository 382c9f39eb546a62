"""jaxlib's product of a sparse matrix with a dense one."""

from collections.abc import Sequence

import numpy as np

from xhlo.dialects import hlo
from xhlo.dialects.hlo.base import describe_all
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.ir.op import require
from xhlo.dialects.types.elements import S32, S64
from xhlo.frontend.custom_calls.table import Call, target


@target("cpu_csr_sparse_dense_ffi")
def csr_product(
    call: Call, data: Tensor, starts: Tensor, columns: Tensor, dense: Tensor
) -> Sequence[Tensor]:
    """A CSR matrix times a vector or a matrix. A column that `dense` lacks counts as zeros."""
    fit = (
        (len(data.shape), len(starts.shape), columns.shape) == (1, 1, data.shape)
        and (len(dense.shape), dense.element) in ((1, data.element), (2, data.element))
        and {starts.element, columns.element} <= {S32, S64}
        and starts.shape[0] > 0
    )
    operands = describe_all([x.value for x in (data, starts, columns, dense)])
    require(fit, f"{call.target} cannot take {operands}")
    call.entries()
    size, *width = dense.shape
    if 0 in (*data.shape, *dense.shape):
        return [call.graph.constant(0, data.element, (starts.shape[0] - 1, *width))]
    (rows,) = call.graph.emit(
        hlo.GatherOp,
        dense,
        columns,
        offset_dims=[1] * len(width),
        collapsed_slice_dims=[0],
        start_index_map=[0],
        index_vector_dim=1,
        slice_sizes=[1, *width],
    )
    last = min(size - 1, np.iinfo(columns.element.dtype).max)
    exists = ((columns >= 0) & (columns <= last)).broadcast(rows.shape, [0])
    terms = data.broadcast(rows.shape, [0]) * rows.where(exists, 0)
    return call.graph.emit(hlo.SegmentSumOp, terms, starts)
