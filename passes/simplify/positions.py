"""Where slices and updates start."""

from typing import TypeAlias

from xdsl.ir import Operation, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.ir.graph import yielded
from xhlo.dialects.types.arrays import count_of, rank_of, shape_of
from xhlo.dialects.types.elements import S64
from xhlo.passes.simplify.folding import constant_of, splat_of

Start: TypeAlias = int | SSAValue | None
"""A number, a tensor of one element, or None if it is not the same for all windows."""


def starts_of(op: Operation) -> list[Start]:
    """For each dimension of the array that a slice reads or an update writes, before clamping."""
    match op:
        case hlo.SliceOp():
            return list(op.starts)
        case hlo.DynamicSliceOp() | hlo.DynamicUpdateSliceOp():
            return list(map(start_of, op.starts))
        case _:
            assert isinstance(op, hlo.ScatterOp)
            starts: list[Start] = [0] * rank_of(op.inputs[0])
            for k, d in enumerate(op.scatter_dims_to_operand_dims):
                starts[d] = _component(op.indices, op.index_vector_dim, k)
            return [None if d in op.input_batching_dims else x for d, x in enumerate(starts)]


def start_of(value: SSAValue) -> Start:
    while isinstance(value.owner, hlo.ReshapeOp | hlo.BroadcastOp):
        value = value.owner.operand
    if (number := splat_of(value)) is not None:
        return int(number.item())
    return value if count_of(value) == 1 else None


def _component(vectors: SSAValue, dimension: int, k: int) -> Start:
    if (*shape_of(vectors), 1)[dimension] == 1:
        return start_of(vectors)
    if (array := constant_of(vectors)) is not None:
        numbers = set(array.take(k, dimension).flat)
        return int(numbers.pop()) if len(numbers) == 1 else None
    if isinstance(op := vectors.owner, hlo.ConcatenateOp) and op.dimension == dimension:
        for piece in op.inputs:
            if k < shape_of(piece)[dimension]:
                return _component(piece, dimension, k)
            k -= shape_of(piece)[dimension]
    return None


def assigns(op: hlo.ScatterOp) -> bool:
    """Whether a scatter has one result, in which an update replaces the element."""
    return tuple(yielded(op.combiner)) == op.combiner.block.args[1:]


def clamped(start: Tensor, last: int) -> Tensor:
    """A start of any integer type as an s64 from 0 to `last`."""
    return start.maximum(0).minimum(min(last, start.element.limits[1])).convert(S64)
