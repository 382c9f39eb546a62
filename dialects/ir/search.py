"""Finds the ops of one class. Most passes begin so, and in most programs they find nothing."""

from typing import TypeVar, cast

from xdsl.ir import Operation

OpT = TypeVar("OpT", bound=Operation)


def ops_in(root: Operation, *kinds: type[OpT]) -> list[OpT]:
    """The instances of some classes among `all_ops(root)`, in that order, but much sooner."""
    classes = list(kinds)
    for each in classes:
        classes += each.__subclasses__()
    wanted, found, regions = set(classes), list[OpT](), list(root.regions)
    for region in regions:
        op = region.block.first_op
        while op is not None:
            if type(op) in wanted:
                found.append(cast(OpT, op))
            if op.regions:
                regions += op.regions
            op = op.next_op
    return found
