"""XLA's `map` can hold no control flow, and can see no array from outside."""

from collections.abc import Sequence
from functools import partial

from xdsl.ir import Operation, Region, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Tensor, map_by_loop
from xhlo.dialects.ir.graph import all_ops, body_of, captured, yielded
from xhlo.dialects.types.arrays import count_of, element_of, is_array, rank_of, tensor


def without_map(op: hlo.MapOp, *inputs: Tensor) -> Tensor | None:
    """The same on whole arrays, which undoes `hlo-map-loops`; or else one element at a time."""
    ops = all_ops(op)
    has_control_flow = any(isinstance(each, hlo.WhileOp | hlo.ConditionalOp) for each in ops)
    outer = [x for x in captured(op.body) if not isinstance(x.owner, hlo.ConstantOp)]
    if not has_control_flow and all(map(is_scalar, outer)):
        return None
    if count_of(op.result) and all(map(_is_uniform, ops)):
        return _on_arrays(op.body, {}, inputs[0], *inputs)[0]
    return map_by_loop(op.body, *inputs)


def is_scalar(value: SSAValue) -> bool:
    return is_array(value.type) and not rank_of(value)


def _is_uniform(op: Operation) -> bool:
    """Whether all elements take the same way through this op."""
    kinds = hlo.ElementwiseOp, hlo.ViewOp, hlo.ConstantOp, hlo.ReturnOp
    is_known = op.trip_count >= 0 if isinstance(op, hlo.WhileOp) else not op.regions
    is_plain = isinstance(op, (*kinds, hlo.WhileOp)) and is_known
    return is_plain and all(map(is_scalar, (*op.operands, *op.results)))


def _on_arrays(
    region: Region, arrays: dict[SSAValue, Tensor], like: Tensor, *arguments: Tensor
) -> list[Tensor]:
    """Does what a region does to scalars to arrays of one shape. Other values are repeated."""
    builder = like.builder

    def spread(values: Sequence[SSAValue]) -> list[Tensor]:
        return [arrays.get(x, Tensor(builder, x)).broadcast(like.shape) for x in values]

    def goes_on(loop: hlo.WhileOp, *state: Tensor) -> Tensor:
        return _on_arrays(loop.condition, arrays, like, *state)[0][(0,) * len(like.shape)]

    arrays.update(zip(region.block.args, arguments, strict=True))
    for op in body_of(region.block):
        operands = spread(op.operands)
        if isinstance(op, hlo.WhileOp):
            body = partial(_on_arrays, op.body, arrays, like)
            results = builder.while_loop(partial(goes_on, op), body, *operands)
        elif isinstance(op, hlo.ElementwiseOp):
            types = [tensor(like.shape, element_of(op.result))]
            results = builder.emit(type(op), *operands, types=types, **op.settings)
        else:
            results = operands or builder.insert(op.clone())
        arrays.update(zip(op.results, results, strict=True))
    return spread(yielded(region))
