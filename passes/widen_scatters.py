"""Has a scatter that sums narrow floats accumulate in f32, and round once."""

import math
from collections.abc import Sequence
from typing import get_args

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, Region
from xdsl.passes import ModulePass

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.hlo.monoids import operators_of
from xhlo.dialects.ir.graph import all_ops, copy_before, replace, yielded
from xhlo.dialects.ir.search import ops_in
from xhlo.dialects.types.arrays import Dims, count_of, element_of, tensor
from xhlo.dialects.types.elements import F32, Kind

Scatter = hlo.ScatterOp | hlo.SelectAndScatterOp


class WidenScattersPass(ModulePass):
    """Has a scatter add narrow floats in f32. In bf16, a sum of ones would stall at 256.

        %y = hlo.scatter %x, %i, %u : tensor<8xbf16>   =>   %wx = hlo.convert %x : tensor<8xf32>
                                                            %wu = hlo.convert %u
                                                            %wy = hlo.scatter %wx, %i, %wu
                                                            %y = hlo.convert %wy : tensor<8xbf16>

    Where a few windows go into a large array, only they are widened, and the array is still
    updated in place.
    """

    name = "hlo-widen-scatters"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not any(map(_narrow_sums, ops_in(op, *get_args(Scatter)))):
            return
        # A fusion from the input could not be one kernel any more.
        for fusion in reversed(ops_in(op, hlo.FusionOp)):
            if any(map(_narrow_sums, fusion.block.ops)):
                replace(fusion, copy_before(fusion, fusion.body, fusion.arguments))
        for inner in all_ops(op):
            if isinstance(inner, Scatter) and _narrow_sums(inner):
                replace(inner, [result.value for result in _widened(inner)])


def _narrow_sums(op: Operation) -> list[int]:
    """The results of a scatter in which several updates of narrow floats may add up."""
    if not isinstance(op, Scatter) or not op.may_collide:
        return []
    return [
        k
        for k, operator in enumerate(_operators_of(op.combiner))
        if operator in (hlo.AddOp, hlo.SubtractOp)
        and element_of(op.results[k]).kind is Kind.FLOAT
        and element_of(op.results[k]).bits < 32
    ]


def _operators_of(combiner: Region) -> Sequence[type[hlo.HloOp]]:
    op = yielded(combiner)[0].owner
    is_difference = isinstance(op, hlo.SubtractOp) and tuple(op.operands) == combiner.block.args
    return [hlo.SubtractOp] if is_difference else operators_of(combiner)


def _widened(op: Scatter) -> list[Tensor]:
    builder, count, elements = Builder.before(op), len(op.results), map(element_of, op.results)
    wide = [F32 if k in _narrow_sums(op) else element for k, element in enumerate(elements)]
    operands = [Tensor(builder, value) for value in op.operands]

    def combine(*pair: Tensor) -> list[Tensor]:
        return list(map(Tensor.apply, pair, _operators_of(op.combiner), pair[count:]))

    regions = [region.clone() for region in op.regions[:-1]]
    regions.append(builder.region(combine, [tensor((), element) for element in wide] * 2))
    if isinstance(op, hlo.SelectAndScatterOp):
        operands[1:] = (x.convert(F32) for x in operands[1:])
    elif count == 1 and _touches_little(op):
        return [_window_by_window(op, *operands, combiner=regions[0])]
    else:
        operands[:count] = map(Tensor.convert, operands, wide)
        operands[-count:] = map(Tensor.convert, operands[-count:], wide)
    totals = builder.emit(type(op), *operands, regions=regions, **op.settings)
    return list(map(Tensor.convert, totals, map(element_of, op.results)))


def _touches_little(op: hlo.ScatterOp) -> bool:
    """Whether windows coincide or lie apart, and comparing them all costs less than a copy."""
    lie_apart = all(op.window[d] == 1 for d in op.scatter_dims_to_operand_dims)
    work = math.prod(op.reduction_shape) * count_of(op.indices) + 4 * count_of(op.updates[0])
    return lie_apart and not op.input_batching_dims and 0 < work < count_of(op.inputs[0])


def _window_by_window(
    op: hlo.ScatterOp, x: Tensor, indices: Tensor, updates: Tensor, *, combiner: Region
) -> Tensor:
    """Sums the updates of each place into the first of them, and then assigns those sums."""
    builder, slices, count = x.builder, op.slices, math.prod(op.reduction_shape)
    along = [slices.vector_dim] * (slices.vector_dim < len(indices.shape))
    vectors = indices.transpose(*slices.batch_dims, *along).reshape(count, len(slices.indexed_dims))
    updates = updates.transpose(*slices.stacking_dims, *slices.window_dims)
    updates = updates.reshape(count, *updates.shape[len(slices.stacking_dims) :])
    window_dims = range(1, len(updates.shape))

    def gather(array: Tensor, at: Tensor, indexed: Dims, collapsed: Dims, sizes: Dims) -> Tensor:
        return builder.emit(
            hlo.GatherOp,
            array,
            at,
            offset_dims=window_dims,
            collapsed_slice_dims=collapsed,
            start_index_map=indexed,
            index_vector_dim=1,
            slice_sizes=sizes,
        )[0]

    def scatter(*operands: Tensor, indexed: Dims, collapsed: Dims, combiner: Region) -> Tensor:
        return builder.emit(
            hlo.ScatterOp,
            *operands,
            regions=[combiner],
            update_window_dims=window_dims,
            inserted_window_dims=collapsed,
            scatter_dims_to_operand_dims=indexed,
            index_vector_dim=1,
        )[0]

    coincide = vectors[:, None].equals(vectors).reduce(Tensor.__and__, True, [2])
    first = builder.iota(count).where(coincide, count).reduce(Tensor.minimum, count, [1])
    in_x = {"indexed": slices.indexed_dims, "collapsed": slices.collapsed_dims}
    in_rows = {"indexed": (0,), "collapsed": (0,)}
    old = gather(x, vectors, sizes=op.window, **in_x).convert(F32)
    sums = scatter(old, first, updates.convert(F32), combiner=combiner, **in_rows)
    new = gather(sums, first, sizes=(1, *sums.shape[1:]), **in_rows).convert(x.element)
    assign = builder.region(_assign, [tensor((), x.element)] * 2)
    return scatter(x, vectors, new, combiner=assign, **in_x)


def _assign(old: Tensor, update: Tensor) -> Tensor:
    return update
