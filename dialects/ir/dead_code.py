"""Removes ops whose results nobody needs."""

from xdsl.ir import Block, Operation
from xdsl.traits import IsTerminator

from xhlo.dialects import hlo, loop


def is_removable(op: Operation) -> bool:
    """Whether an op does nothing but give its results."""
    if isinstance(op, hlo.HloOp):
        return not op.has_effects
    if not op.results or isinstance(op, loop.LaunchOp):
        return isinstance(op, loop.LaunchOp) and bool(op.results)
    return all(
        inner.has_trait(IsTerminator) or isinstance(inner, loop.PollOp) or is_removable(inner)
        for region in op.regions
        for inner in region.block.ops
    )


def remove_dead_ops(block: Block) -> None:
    """Erases unused ops in one backward walk, through nested regions too."""
    terminator = op = block.last_op
    while op is not None:
        previous, is_needed = op.prev_op, op is terminator
        for result in op.results:
            is_needed = is_needed or result.first_use is not None
        if not is_needed and is_removable(op):
            block.erase_op(op)
        else:
            for region in op.regions:
                remove_dead_ops(region.block)
        op = previous
