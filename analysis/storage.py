"""Which tensors of the host function can share their bytes."""

from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue

from xhlo.analysis.anchors import anchor_kind
from xhlo.dialects import hlo, loop
from xhlo.dialects.hlo.fusion import FusionKind
from xhlo.dialects.ir.graph import home_of, yielded

RENAMES = hlo.ReshapeOp | hlo.OptBarrierOp
"""Outside a fusion, these leave their operands' bytes where they are."""


def origin(value: SSAValue) -> SSAValue:
    """The tensor whose bytes a value merely renames."""
    while isinstance(value, OpResult) and isinstance(value.op, RENAMES):
        value = value.op.operands[value.index]
    return value


def previous_version(value: SSAValue) -> SSAValue | None:
    """The tensor that a result starts as, if its op can make it in place."""
    if not isinstance(value, OpResult):
        return None
    match op := value.op:
        case loop.LaunchOp() | hlo.CustomCallOp():
            return op.updated.get(value)
        case hlo.WhileOp():
            return op.initial[value.index]
        case hlo.DynamicUpdateSliceOp() | hlo.ScatterOp() if anchor_kind(op):
            return op.operands[value.index]
        case hlo.FusionOp() if op.kind in (FusionKind.UPDATE, FusionKind.SCATTER):
            (anchor,) = op.anchors
            first = origin(anchor.operands[anchor.results.index(yielded(op.body)[value.index])])
            return op.operands[first.index] if isinstance(first, BlockArgument) else None
        case hlo.ConditionalOp():
            firsts = (first_version(yielded(r)[value.index], r.block) for r in op.branches)
            outer = (first for first in firsts if not op.is_ancestor(first.owner))
            return next((x for x in outer if not isinstance(x.owner, hlo.ConstantOp)), None)
        case _:
            return None


def updated_by(op: Operation) -> dict[SSAValue, SSAValue]:
    """The previous version of each result that has one."""
    if isinstance(op, (hlo.ElementwiseOp, hlo.ViewOp)):
        return {}
    return {result: first for result in op.results if (first := previous_version(result))}


def first_version(value: SSAValue, block: Block) -> SSAValue:
    """The tensor that becomes `value` by renames, and by updates in place within a block."""
    value = origin(value)
    while home_of(value) is block and (earlier := previous_version(value)):
        value = origin(earlier)
    return value
