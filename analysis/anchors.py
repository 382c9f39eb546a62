"""The ops that shape the kernel around them, and the kinds of fusion that they give.

| kind | anchor | what else it holds |
| --- | --- | --- |
| `loop` | none | outputs of any shapes |
| `reduce` | independent `reduce`s, all alike | producers; consumers at the same index |
| `dot` | a `dot` or a `convolution` | producers; consumers at the same index |
| `update` | a `dynamic_update_slice`, in place | producers |
| `scatter`, `scan`, `sort`, `topk` | that op | producers |
| `row` | none | `loop` and `reduce` fusions, its stages |
"""

import math

from xdsl.ir import Operation

from xhlo.analysis.demand import UNROLLED_STEPS
from xhlo.dialects.hlo.elementwise import ElementwiseOp
from xhlo.dialects.hlo.indexed import ScatterOp
from xhlo.dialects.hlo.monoids import monoids_of
from xhlo.dialects.hlo.movement import DynamicUpdateSliceOp
from xhlo.dialects.hlo.ordering import SortOp, TopKOp
from xhlo.dialects.hlo.products import ProductOp
from xhlo.dialects.hlo.reductions import ReduceOp, ReduceWindowOp
from xhlo.dialects.hlo.structure import FusionOp
from xhlo.dialects.ir.graph import inputs_of, yielded
from xhlo.dialects.types.arrays import count_of, shape_of

ANCHORS: dict[str, type[Operation]] = {
    "reduce": ReduceOp,
    "dot": ProductOp,
    "update": DynamicUpdateSliceOp,
    "scatter": ScatterOp,
    "scan": ReduceWindowOp,
    "sort": SortOp,
    "topk": TopKOp,
}

TINY = 8
"""A tensor of up to this many elements is computed without a loop."""


FEWEST_SUMMED_ROWS, MOST_SUMMED_COLUMNS, SMALLEST_SUMMED = 64, 1 << 14, 1 << 14
"""For a sum of columns to go block by block: its partial sums must be few beside its input."""


def anchor_kind(op: Operation) -> str | None:
    """The kind of fusion that an op needs if it is to run well. None if it suits any."""
    kind = next((kind for kind, anchor in ANCHORS.items() if isinstance(op, anchor)), None)
    if isinstance(op, ReduceWindowOp) and op.scan is None:
        return None
    if isinstance(op, ReduceOp | ReduceWindowOp | ProductOp):
        return kind if math.prod(op.reduction_shape) > UNROLLED_STEPS else None
    if isinstance(op, ScatterOp) and math.prod(op.reduction_shape) > 1:
        return kind
    if isinstance(op, DynamicUpdateSliceOp | ScatterOp):
        whole, part = count_of(op.results[0]), count_of(op.operands[-1 if kind == "scatter" else 1])
        return kind if whole > TINY and 2 * part <= whole else None
    return kind


def kind_of(fusion: FusionOp) -> str:
    """The kind of a fusion. One from the input has the kind that its contents allow, or `loop`."""
    if fusion.kind != "given":
        return fusion.kind
    anchors = [op for op in fusion.block.ops if anchor_kind(op)]
    outputs = list(yielded(fusion.body))
    kind = anchor_kind(anchors[0]) if anchors else None
    if kind not in ("dot", "reduce"):
        return (
            kind if kind and len(anchors) == 1 and outputs == list(anchors[0].results) else "loop"
        )
    fed = {result for anchor in anchors for result in anchor.results}
    for op in fusion.block.ops:
        if op.results and not fed.isdisjoint(inputs_of(op)):
            if not isinstance(op, ElementwiseOp) or op.regions:
                return "loop"
            fed.update(op.results)
    sweeps = {
        (op.reduction_shape, op.dimensions) if isinstance(op, ReduceOp) else op for op in anchors
    }
    return kind if len(sweeps) == len(set(map(shape_of, [*fed, *outputs]))) == 1 else "loop"


def sums_columns(op: Operation) -> bool:
    """Whether an op folds many leading rows into a few elements, in an order that is free."""
    if not isinstance(op, ReduceOp) or not monoids_of(op.combiner):
        return False
    shape, steps = shape_of(op.inputs[0]), math.prod(op.reduction_shape)
    is_leading = all(shape[d] == 1 or d > max(op.dimensions, default=0) for d in op.kept)
    is_tall = steps >= FEWEST_SUMMED_ROWS and math.prod(shape) > SMALLEST_SUMMED
    return is_leading and is_tall and count_of(op.results[0]) <= MOST_SUMMED_COLUMNS
