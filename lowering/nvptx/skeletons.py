"""A GPU's skeleton for each kind of fusion. A kind that has none gets `loop`."""

import math
from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.types.arrays import count_of
from xhlo.lowering.kernel.kernel import FusionLowering, Skeleton
from xhlo.lowering.nvptx.loops import compute, update_skeleton
from xhlo.lowering.nvptx.matmul.skeleton import dot_skeleton
from xhlo.lowering.nvptx.reductions import reduce, reduce_skeleton
from xhlo.lowering.nvptx.rows import row_skeleton
from xhlo.lowering.nvptx.scan import scan_skeleton
from xhlo.lowering.nvptx.scatter import scatter_selected, scatter_skeleton
from xhlo.lowering.nvptx.sorting.sort import sort_skeleton
from xhlo.lowering.nvptx.sorting.top_k import top_k_skeleton

LONGEST_SWEEP = 256
"""Of a reduction that a loop kernel leaves to one thread."""


def _is_long_reduction(op: Operation) -> bool:
    is_long = isinstance(op, hlo.ReduceOp) and math.prod(op.reduction_shape) > LONGEST_SWEEP
    return is_long and count_of(op.results[0]) > 0


def loop_skeleton(fusion: FusionLowering) -> Sequence[SSAValue]:
    """A fusion from the input may hold anything. What would crawl in a loop gets a kernel first."""
    for op in fusion.ops:
        if isinstance(op, hlo.SelectAndScatterOp) and all(map(count_of, op.operands)):
            fusion.computed[op.result] = scatter_selected(fusion, op)
        elif _is_long_reduction(op):
            fusion.computed.update(zip(op.results, reduce(fusion, [op], op.results), strict=True))
    return fusion.finish(compute)


SKELETONS: dict[str, Skeleton] = {
    "dot": dot_skeleton,
    "loop": loop_skeleton,
    "reduce": reduce_skeleton,
    "row": row_skeleton,
    "scan": scan_skeleton,
    "scatter": scatter_skeleton,
    "sort": sort_skeleton,
    "topk": top_k_skeleton,
    "update": update_skeleton,
}
