"""XLA has a top-k only for f32. For other types, it sorts whole rows and keeps their start."""

from xdsl.ir import Region
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from xhlo.dialects import hlo
from xhlo.dialects.hlo.builder import Builder, Tensor
from xhlo.dialects.ir.graph import yielded
from xhlo.dialects.ir.structural import region_key
from xhlo.dialects.types.arrays import count_of, element_of, shape_of
from xhlo.dialects.types.elements import S32, Kind
from xhlo.passes.restore.indexing import function_of


class SliceOfConvert(RewritePattern):
    """slice(convert(x)) -> convert(slice(x)), where nothing else reads the converted array."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: hlo.SliceOp, rewriter: PatternRewriter) -> None:
        if isinstance(cast := op.operand.owner, hlo.ConvertOp) and op.operand.has_one_use():
            part = rewriter.insert(hlo.SliceOp.of(cast.operand, **op.settings)).result
            rewriter.replace(op, hlo.ConvertOp.of(part, types=op.result_types))
            rewriter.erase(cast)


class StartOfSort(RewritePattern):
    """sort(x)[..., :k] -> x at the places of topk(key(x)), where integer keys decide the order."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: hlo.SliceOp, rewriter: PatternRewriter) -> None:
        if not isinstance(sort := op.operand.owner, hlo.SortOp) or not count_of(op.result):
            return
        (*batch, length), k = shape_of(op.operand), op.limits[-1]
        readers = [use.operation for result in sort.results for use in result.uses]
        if (
            sort.dimension == len(batch)
            and k < length <= S32.limits[1]
            and shape_of(op.result) == (*batch, k)
            and all(isinstance(r, hlo.SliceOp) and r.settings == op.settings for r in readers)
            and (order := _key_of(sort.comparator))
        ):
            builder, (key, largest) = Builder.before(sort), order
            inputs = [Tensor(builder, value) for value in sort.inputs]
            (keys,) = builder.emit(hlo.MapOp, inputs[0], regions=[key])
            _, places = builder.emit(hlo.TopKOp, keys, k=k, largest=largest)
            for result, x in zip(sort.results, inputs, strict=True):
                start = _take(x, places).value
                for use in list(result.uses):
                    rewriter.replace(use.operation, [], [start])


def _key_of(comparator: Region) -> tuple[Region, bool] | None:
    """The `f` of a comparator `f(a) > f(b)` on the first input, and whether it is > and not <."""
    test, (a, b, *_) = yielded(comparator)[0].owner, comparator.block.args
    if not (isinstance(test, hlo.CompareOp) and test.direction in ("GT", "LT")):
        return None
    left, right = function_of(comparator, [a], test.lhs), function_of(comparator, [b], test.rhs)
    if not (left and right and element_of(test.lhs).kind in Kind.INTEGER):
        return None
    return (left, test.direction == "GT") if region_key(left, {}) == region_key(right, {}) else None


def _take(x: Tensor, places: Tensor) -> Tensor:
    """The elements at `places` in each row."""
    last = len(x.shape) - 1
    return x.builder.emit(
        hlo.GatherOp,
        x,
        places,
        collapsed_slice_dims=[last],
        operand_batching_dims=range(last),
        start_indices_batching_dims=range(last),
        start_index_map=[last],
        index_vector_dim=last + 1,
        slice_sizes=[1] * (last + 1),
    )[0]
