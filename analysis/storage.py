"""Which tensors of the host function can share their bytes."""

from collections.abc import Sequence

from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue

from xhlo.analysis.anchors import anchor_kind
from xhlo.dialects import hlo, loop
from xhlo.dialects.hlo.fusion import FusionKind
from xhlo.dialects.ir.graph import home_of, yielded
from xhlo.dialects.ir.op import SettingAttr

RENAMES = hlo.ReshapeOp | hlo.OptBarrierOp
"""Outside a fusion, these leave their operands' bytes where they are."""


def origin(value: SSAValue) -> SSAValue:
    """The tensor whose bytes a value merely renames."""
    while isinstance(value, OpResult) and isinstance(value.op, RENAMES):
        value = value.op.operands[value.index]
    return value


def updated_by(op: Operation) -> dict[SSAValue, SSAValue]:
    """For each result that an op can make in place, the tensor that it starts as."""
    match op:
        case loop.LaunchOp() | hlo.CustomCallOp():
            return op.updated
        case hlo.WhileOp():
            return dict(zip(op.results, op.initial, strict=True))
        case hlo.DynamicUpdateSliceOp() | hlo.ScatterOp() if anchor_kind(op):
            return dict(zip(op.results, op.operands, strict=False))
        case hlo.FusionOp() if op.kind in (FusionKind.UPDATE, FusionKind.SCATTER):
            (anchor,) = op.anchors
            firsts = (origin(anchor.operands[anchor.results.index(x)]) for x in yielded(op.body))
            pairs = zip(op.results, firsts, strict=True)
            return {r: op.operands[x.index] for r, x in pairs if isinstance(x, BlockArgument)}
        case hlo.ConditionalOp():
            starts = (
                (result, first)
                for branch in op.branches
                for result, value in zip(op.results, yielded(branch), strict=True)
                if home_of(first := first_version(value)) is not branch.block
                and not isinstance(first.owner, hlo.ConstantOp)
            )
            return dict(starts)
        case _:
            return {}


def first_version(value: SSAValue) -> SSAValue:
    """The tensor that becomes `value` by renames, and by updates in place within its block."""
    block = home_of(value)
    while isinstance(op := (value := origin(value)).owner, Operation) and op.parent is block:
        if (earlier := updated_by(op).get(value)) is None:
            break
        value = earlier
    return value


def donations_of(entry: FuncOp) -> Sequence[tuple[int, int]]:
    """Pairs of the number of a donated argument and that of the result which gets its buffer."""
    donated = entry.attributes.get(hlo.DONATED)
    return donated.data if isinstance(donated, SettingAttr) else ()
