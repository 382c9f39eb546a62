"""The CPU's skeleton for each kind of fusion. A kind that has none gets `loop`."""

from xhlo.lowering.cpu.loops import loop_skeleton, update_skeleton
from xhlo.lowering.cpu.matmul.skeleton import dot_skeleton
from xhlo.lowering.cpu.rows import row_skeleton
from xhlo.lowering.cpu.scan import scan_skeleton
from xhlo.lowering.cpu.scatter import scatter_skeleton
from xhlo.lowering.cpu.sorting.sort import sort_skeleton
from xhlo.lowering.cpu.sorting.top_k import top_k_skeleton
from xhlo.lowering.kernel.kernel import Skeleton

SKELETONS: dict[str, Skeleton] = {
    "dot": dot_skeleton,
    "loop": loop_skeleton,
    "row": row_skeleton,
    "scan": scan_skeleton,
    "scatter": scatter_skeleton,
    "sort": sort_skeleton,
    "topk": top_k_skeleton,
    "update": update_skeleton,
}
