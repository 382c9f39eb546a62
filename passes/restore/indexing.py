"""XLA gives gather and scatter one form: a flat list of index vectors, and no batch."""

from collections.abc import Sequence

from xdsl.ir import Block, Region, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor, concatenate
from xhlo.dialects.hlo.indexed import Slices
from xhlo.dialects.ir.graph import body_of, inputs_of, yielded
from xhlo.dialects.types.arrays import count_of, element_of, rank_of, shape_of
from xhlo.dialects.types.elements import Kind
from xhlo.passes.simplify.folding import splat_of


def _unreshaped(value: SSAValue) -> SSAValue:
    return value.owner.operand if isinstance(value.owner, hlo.ReshapeOp) else value


def _components(slices: Slices) -> Sequence[SSAValue]:
    """The arrays that are joined along their last dimension into index vectors of XLA's form."""
    joined = _unreshaped(slices.indices)
    is_flat = rank_of(slices.indices) == 2 and slices.vector_dim == 1
    if not is_flat or slices.window_dims != tuple(range(1, 1 + rank_of(slices.operand))):
        return ()
    if not isinstance(op := joined.owner, hlo.ConcatenateOp) or not count_of(joined):
        return ()
    is_last = op.dimension == rank_of(joined) - 1
    return op.inputs if is_last and shape_of(joined)[-1] == shape_of(slices.indices)[1] else ()


def _counts(value: SSAValue, dimension: int) -> bool:
    """Whether each element is its own index along a dimension."""
    size, element = shape_of(value)[dimension], element_of(value)
    if element.kind not in Kind.INTEGER or size - 1 > element.limits[1]:
        return False
    if isinstance(value.owner, hlo.IotaOp) and value.owner.iota_dimension == dimension:
        return True
    return size == 1 and splat_of(value) == 0


class BatchAsIndices(RewritePattern):
    """scatter(x, concatenate(iota, i)) -> scatter(x, i) with a batch dimension. So too gather."""

    @op_type_rewrite_pattern
    def match_and_rewrite(
        self, op: hlo.GatherOp | hlo.ScatterOp, rewriter: PatternRewriter
    ) -> None:
        slices = op.slices
        window = op.slice_sizes if isinstance(op, hlo.GatherOp) else op.window
        paired: dict[int, int] = {}
        """For each batch dimension of the operand, that of the indices."""
        builder, others, first = Builder.before(op), list[Tensor](), 0
        for piece in _components(slices):
            *batch, width = shape_of(piece)
            d, first = slices.indexed_dims[first] if width else 0, first + width
            size = shape_of(slices.operand)[d] if width == window[d] == 1 else None
            along = (b for b, n in enumerate(batch) if n == size and _counts(piece, b))
            if (b := next((b for b in along if b not in paired.values()), None)) is None:
                others.append(Tensor(builder, piece))
            else:
                paired[d] = b
        if not (paired and others):
            return

        indices = concatenate(others, -1)
        batch, dims = indices.shape[:-1], sorted(paired)
        stack = *batch, *(size for d, size in enumerate(window) if d not in paired)
        window_dims, partners = range(len(batch), len(stack)), [paired[d] for d in dims]
        indexed = [d for d in slices.indexed_dims if d not in paired]
        if isinstance(op, hlo.GatherOp):
            (gathered,) = builder.emit(
                hlo.GatherOp,
                Tensor(builder, op.operand),
                indices,
                offset_dims=window_dims,
                operand_batching_dims=dims,
                start_indices_batching_dims=partners,
                start_index_map=indexed,
                index_vector_dim=len(batch),
                slice_sizes=window,
            )
            return rewriter.replace(op, [], [gathered.reshape(shape_of(op.result)).value])
        scattered = hlo.ScatterOp.of(
            *op.inputs,
            indices.value,
            *(Tensor(builder, update).reshape(stack).value for update in op.updates),
            regions=[op.combiner.clone()],
            update_window_dims=window_dims,
            input_batching_dims=dims,
            scatter_indices_batching_dims=partners,
            scatter_dims_to_operand_dims=indexed,
            index_vector_dim=len(batch),
            unique_indices=op.unique_indices,
        )
        rewriter.replace(op, scattered)


class ScatterToSelected(RewritePattern):
    """scatter(init, the places that reduce_window(x, iotas) selects) -> select_and_scatter(x)."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: hlo.ScatterOp, rewriter: PatternRewriter) -> None:
        pieces, shape = _components(op.slices), shape_of(op.inputs[0])
        places = list(map(_unreshaped, pieces))
        if not (places and isinstance(search := places[0].owner, hlo.ReduceWindowOp)):
            return
        x, *iotas = search.inputs
        init = _scalar_of(op.inputs[0])
        if (
            init is not None
            and len(op.inputs) == 1
            and places == list(search.results[1:])
            and all(shape_of(piece)[-1] == 1 for piece in pieces)
            and op.scatter_dims_to_operand_dims == tuple(range(len(shape)))
            and (shape_of(x), set(op.window)) == (shape, {1})
            and {*search.base_dilations, *search.window_dilations} == {1}
            and all(map(_counts, iotas, range(len(shape))))
            and all(splat_of(start) == -1 for start in search.inits[1:])
            and (select := _select_of(search.combiner))
        ):
            builder = Builder.before(op)
            start = Tensor(builder, init) if isinstance(init, SSAValue) else builder.insert(init)[0]
            source = Tensor(builder, op.updates[0]).reshape(shape_of(places[0]))
            regions = [select, op.combiner.clone()]
            operands = x, source.value, start.value
            rewriter.replace(
                op, hlo.SelectAndScatterOp.of(*operands, regions=regions, **search.settings)
            )


def _scalar_of(value: SSAValue) -> SSAValue | hlo.ConstantOp | None:
    """The one element of an array that repeats it, or a new constant that holds it."""
    if isinstance(op := value.owner, hlo.BroadcastOp) and not rank_of(op.operand):
        return op.operand
    return None if (element := splat_of(value)) is None else hlo.ConstantOp.holding(element)


def _select_of(combiner: Region) -> Region | None:
    """The `select` of a combiner that keeps `l` if `select(l, r)` and `l` is set, or `r` is not."""
    arguments, results = combiner.block.args, yielded(combiner)
    left, right = arguments[: len(results)], arguments[len(results) :]
    keeps = results[0].owner.pred if isinstance(results[0].owner, hlo.SelectOp) else None
    for result, *pair in zip(results, left, right, strict=True):
        if not isinstance(op := result.owner, hlo.SelectOp) or list(op.operands) != [keeps, *pair]:
            return None

    def is_set(test: SSAValue, place: SSAValue) -> bool:
        if not (isinstance(op := test.owner, hlo.CompareOp) and op.direction == "NE"):
            return False
        return op.lhs is place and splat_of(op.rhs) == -1

    if not (keeps and isinstance(either := keeps.owner, hlo.OrOp)):
        return None
    both, negation = either.lhs.owner, either.rhs.owner
    if not (isinstance(both, hlo.AndOp) and isinstance(negation, hlo.NotOp)):
        return None
    if not (is_set(both.rhs, left[1]) and is_set(negation.operand, right[1])):
        return None
    return function_of(combiner, [left[0], right[0]], both.lhs)


def function_of(region: Region, arguments: Sequence[SSAValue], result: SSAValue) -> Region | None:
    """The part of a region that computes `result`, if that needs just these arguments."""
    needed, ops = {result}, body_of(region.block)
    for op in reversed(ops):
        if not needed.isdisjoint(op.results):
            needed.update(inputs_of(op))
    if any(arg in needed and arg not in arguments for arg in region.block.args):
        return None
    block = Block(arg_types=[arg.type for arg in arguments])
    names: dict[SSAValue, SSAValue] = dict(zip(arguments, block.args, strict=True))
    block.add_ops([op.clone(names) for op in ops if not needed.isdisjoint(op.results)])
    block.add_op(hlo.ReturnOp.make([names.get(result, result)]))
    return Region(block)
