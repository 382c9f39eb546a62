"""Where slices and updates start, and which values an integer can take."""

from typing import TypeAlias

from xdsl.ir import BlockArgument, Operation, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor
from xhlo.dialects.ir.graph import yielded
from xhlo.dialects.types.arrays import count_of, element_of, rank_of, shape_of
from xhlo.dialects.types.elements import S64, Kind
from xhlo.passes.simplify.folding import constant_of, splat_of

Start: TypeAlias = int | SSAValue | None
"""A number, a tensor of one element, or None if it is not the same for all windows."""

DEEPEST = 8
"""Ops that are looked through to bound an integer."""


def starts_of(op: Operation) -> list[Start]:
    """For each dimension of the array that a slice reads or an update writes, before clamping."""
    match op:
        case hlo.SliceOp():
            return list(op.starts)
        case hlo.DynamicSliceOp() | hlo.DynamicUpdateSliceOp():
            return list(map(_start, op.starts))
        case _:
            assert isinstance(op, hlo.ScatterOp)
            starts: list[Start] = [0] * rank_of(op.inputs[0])
            for k, d in enumerate(op.scatter_dims_to_operand_dims):
                starts[d] = _component(op.indices, op.index_vector_dim, k)
            return [None if d in op.input_batching_dims else x for d, x in enumerate(starts)]


def _start(value: SSAValue) -> Start:
    while isinstance(value.owner, hlo.ReshapeOp | hlo.BroadcastOp):
        value = value.owner.operand
    if (number := splat_of(value)) is not None:
        return int(number.item())
    return value if count_of(value) == 1 else None


def _component(vectors: SSAValue, dimension: int, k: int) -> Start:
    if (*shape_of(vectors), 1)[dimension] == 1:
        return _start(vectors)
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


def counts_of(value: SSAValue) -> range | None:
    """The values that the counter of a loop takes, step by step."""
    loop = value.block.parent_op() if isinstance(value, BlockArgument) else None
    if not isinstance(loop, hlo.WhileOp) or value not in loop.body.block.args:
        return None
    k = loop.body.block.args.index(value)
    advance = yielded(loop.body)[k].owner
    is_integer = element_of(value).kind in Kind.INTEGER
    if not (is_integer and isinstance(advance, hlo.AddOp) and advance.lhs is value):
        return None
    first, step = _start(loop.initial[k]), _start(advance.rhs)
    if not (isinstance(first, int) and isinstance(step, int) and step > 0 and loop.trip_count > 0):
        return None
    counts = range(first, first + step * loop.trip_count, step)
    return counts if counts[-1] <= element_of(value).limits[1] else None


def bounds_of(value: SSAValue, depth: int = 0) -> tuple[int, int]:
    """The least and the greatest that the elements of a tensor of integers can be."""
    least, greatest = low, high = element_of(value).limits
    match op := value.owner if depth < DEEPEST and count_of(value) else None:
        case hlo.ConstantOp():
            array = op.array.flat[:1] if op.is_splat else op.array
            low, high = int(array.min()), int(array.max())
        case hlo.IotaOp():
            low, high = 0, shape_of(value)[op.iota_dimension] - 1
        case hlo.ViewOp() | hlo.DynamicSliceOp() | hlo.ConvertOp():
            if element_of(op.operands[0]).kind in Kind.INTEGER:
                low, high = bounds_of(op.operands[0], depth + 1)
        case hlo.AddOp() | hlo.SubtractOp():
            (a, b), (c, d) = (bounds_of(operand, depth + 1) for operand in op.operands)
            low, high = (a + c, b + d) if isinstance(op, hlo.AddOp) else (a - d, b - c)
        case _ if not rank_of(value) and (counts := counts_of(value)):
            low, high = counts[0], counts[-1]
        case _:
            pass
    # A result that does not fit its type has wrapped.
    return (low, high) if least <= low and high <= greatest else (least, greatest)
