"""What both importers do about bounded dimensions, such as those of `f32[<=8]`.

The types of the IR have only the bounds. So where a declared type says more than the ops do, at the
entry function and at a reshape, ops are added that say it.
"""

import math
from collections.abc import Sequence
from functools import reduce

from xdsl.dialects.builtin import FunctionType
from xdsl.dialects.func import FuncOp
from xdsl.rewriter import InsertPoint

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.ir.op import SettingAttr, require
from xhlo.dialects.types.arrays import Dims, describe, tensor
from xhlo.dialects.types.elements import S32

NEEDING_FULL = "scan", "ragged_dot", "scaled_dot", "shuffle"
"""Ops that the importers spell out in terms of their operands' static shapes."""


def size_of(x: Tensor, d: int, may_be_bounded: bool = True) -> Tensor:
    op = hlo.GetDimensionSizeOp.of(x.value, dimension=d)
    if may_be_bounded:
        return x.builder.insert(op)[0]
    op.drop_all_references()
    return x.builder.constant(x.shape[d], S32)


def with_size(x: Tensor, d: int, size: Tensor) -> Tensor:
    return x.builder.emit(hlo.SetDimensionSizeOp, x, size, dimension=d)[0]


def full(x: Tensor) -> Tensor:
    """The same array, for an expansion that counts on its shape. It is an error if it is short."""
    sizes = [x.builder.constant(n, S32) for n in x.shape]
    return x.builder.emit(hlo.DynamicReshapeOp, x, *sizes, types=[x.value.type])[0] if sizes else x


def pass_sizes(entry: FuncOp, arguments: Sequence[Dims], results: Sequence[Dims]) -> None:
    """Has a function take and give true sizes, for these dimensions of each of its flat arrays."""
    if not any((*arguments, *results)):
        return
    block, ending = entry.body.block, entry.get_return_op()
    assert block.first_op is not None and ending is not None
    builder, left = Builder(InsertPoint.before(block.first_op), entry.location), iter(arguments)

    def sized(x: Tensor) -> Tensor:
        for d in next(left):
            size = block.insert_arg(tensor((), S32), len(block.args))
            x = with_size(x, d, Tensor(builder, size))
        return x

    for argument in block.args:
        users = {use.operation for use in argument.uses}
        new = Tensor(builder, argument).map_leaves(sized).value
        if new is not argument:
            argument.replace_uses_with_if(new, lambda use, users=users: use.operation in users)
    builder.point = InsertPoint.before(ending)
    leaves = [x for value in ending.operands for x in Tensor(builder, value).leaves()]
    sizes = [size_of(x, d).value for x, dims in zip(leaves, results, strict=True) for d in dims]
    ending.operands = [*ending.operands, *sizes]
    entry.function_type = FunctionType.from_lists(block.arg_types, ending.operand_types)
    entry.attributes[hlo.BOUNDED] = SettingAttr((_pairs(arguments), _pairs(results)))


def _pairs(dimensions: Sequence[Dims]) -> tuple[tuple[int, int], ...]:
    return tuple((k, d) for k, dims in enumerate(dimensions) for d in dims)


def reshaped(x: Tensor, bounds: Dims, bounded: Dims) -> Tensor:
    """A reshape whose `bounded` dimensions are the ones to shrink when `x` does.

    Where several of them could, it is the one that is listed first.
    """
    fits = math.prod(bounds) == math.prod(x.shape)
    require(fits, f"cannot reshape {describe(x.value)} to {list(bounds)}", "reshape_c2")
    groups = list(hlo.regroupings(x.shape, bounds))
    chosen = [next((d for d in bounded if d in group.new), group.open) for group in groups]
    if chosen == [group.open for group in groups]:
        return x.reshape(bounds)
    one, sizes = x.builder.constant(1, S32), [x.builder.constant(n, S32) for n in bounds]
    for (old, new, _), open in zip(groups, chosen, strict=True):
        if open is not None and (others := math.prod(bounds[d] for d in new if d != open)):
            sizes[open] = reduce(Tensor.__mul__, [size_of(x, d) for d in old], one) / others
    return x.builder.emit(hlo.DynamicReshapeOp, x, *sizes, types=[tensor(bounds, x.element)])[0]
