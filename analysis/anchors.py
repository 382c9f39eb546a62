"""Which ops are worth a kernel that is built around them."""

import math
from collections.abc import Sequence

from xdsl.ir import Operation

from xhlo.analysis.demand import UNROLLED_STEPS, cost_of
from xhlo.dialects.hlo.elementwise import ElementwiseOp
from xhlo.dialects.hlo.fusion import ANCHORS, UNPLANNED, FusionOp
from xhlo.dialects.hlo.indexed import ScatterOp
from xhlo.dialects.hlo.movement import BroadcastOp, DynamicUpdateSliceOp
from xhlo.dialects.hlo.products import ProductOp
from xhlo.dialects.hlo.reductions import ReduceOp, ReduceWindowOp
from xhlo.dialects.hlo.sources import ConstantOp
from xhlo.dialects.ir.graph import inputs_of, yielded
from xhlo.dialects.types.arrays import count_of, shape_of

TINY = 8
"""A tensor of up to this many elements is computed without a loop."""

MOST_SCALAR_WORK = 1000
"""Instructions. Beyond this, even a tiny tensor is worth the lanes of a vector."""


def is_worth_lanes(ops: Sequence[Operation], count: int) -> bool:
    """Whether a tiny fusion does much work, and the same to each of its `count` elements."""
    are_in_step = all(isinstance(op, ElementwiseOp | ConstantOp | BroadcastOp) for op in ops)
    if count <= 2 or not are_in_step:
        return False
    return sum(cost_of(op) * count_of(op.results[0]) for op in ops) > MOST_SCALAR_WORK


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
        return kind if whole > TINY and 0 < 2 * part <= whole else None
    return kind


def kind_of(fusion: FusionOp) -> str:
    """The kind of a fusion. One from the input has the kind that its contents allow, or `loop`."""
    if fusion.kind not in UNPLANNED:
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
    forms = {
        (op.reduction_shape, op.dimensions) if isinstance(op, ReduceOp) else op for op in anchors
    }
    return kind if len(forms) == len(set(map(shape_of, [*fed, *outputs]))) == 1 else "loop"
