"""Takes back updates that were made in place, at the cost of their windows alone."""

from collections.abc import Sequence

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.types.arrays import shape_of, tensor

Update = hlo.DynamicUpdateSliceOp | hlo.ScatterOp


def undone_unless(is_kept: Tensor, updates: Sequence[Update], array: Tensor) -> Tensor:
    """`array` is the result of the updates, one after another. Gives it, or what they began on."""
    for op in reversed(updates):
        old = _read(op, Tensor(Builder.before(op), op.operands[0]))
        view = array.reshape(shape_of(op.results[0]))
        array = _write(op, view, _read(op, view).where(is_kept, old)).reshape(array.shape)
    return array


def _read(op: Update, array: Tensor) -> Tensor:
    """What lies in the windows of an update. A window that it drops is read from elsewhere."""
    builder = array.builder
    if isinstance(op, hlo.DynamicUpdateSliceOp):
        return array.dynamic_slice([Tensor(builder, x) for x in op.starts], shape_of(op.update))
    return builder.emit(
        hlo.GatherOp,
        array,
        Tensor(builder, op.indices),
        offset_dims=op.update_window_dims,
        collapsed_slice_dims=op.inserted_window_dims,
        operand_batching_dims=op.input_batching_dims,
        start_indices_batching_dims=op.scatter_indices_batching_dims,
        start_index_map=op.scatter_dims_to_operand_dims,
        index_vector_dim=op.index_vector_dim,
        slice_sizes=op.window,
    )[0]


def _write(op: Update, array: Tensor, values: Tensor) -> Tensor:
    builder = array.builder
    if isinstance(op, hlo.DynamicUpdateSliceOp):
        return array.dynamic_update_slice(values, [Tensor(builder, x) for x in op.starts])
    assign = builder.region(_second, [tensor((), array.element)] * 2)
    operands = array, Tensor(builder, op.indices), values
    return builder.emit(hlo.ScatterOp, *operands, regions=[assign], **op.settings)[0]


def _second(old: Tensor, new: Tensor) -> Tensor:
    return new
