"""Finds the stretch of a block that can run while a transfer is under way."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from xhlo.dialects import hlo
from xhlo.dialects.ir.graph import home_of
from xhlo.runtime.mpi import abi

_FREE = hlo.ConstantOp, hlo.IotaOp, hlo.ViewOp


class Overlap(NamedTuple):
    start: Operation
    """The transfer starts before this op..."""
    end: Operation
    """...and is waited for before this one."""
    results: Sequence[SSAValue]
    """What the ops in between compute for later ones."""


def until_needed(op: hlo.CollectiveOp) -> Overlap | None:
    """The ops from a collective to the first that needs its result."""
    users, end = _users(op.result), op
    while end.next_op is not None and end not in users:
        end = end.next_op
    return _between(op, end)


def since_send(op: hlo.RecvOp) -> Overlap | None:
    """The ops from a send to its recv, as in a halo exchange. Receives must keep their order."""
    start = op.prev_op
    while isinstance(start, hlo.HloOp) and not (start.regions and start.has_effects):
        if isinstance(start, hlo.CustomCallOp) and start.target in (abi.SEND, abi.RECEIVE):
            return _between(start, op) if start.target == abi.SEND else None
        start = start.prev_op
    return None


def _between(start: Operation, end: Operation) -> Overlap | None:
    work: dict[Operation, None] = {}
    op = start
    while (op := op.next_op) is not None and op is not end:
        if not isinstance(op, _FREE):
            work[op] = None
    fusible = [result for op in work if isinstance(op, hlo.IndexedOp) for result in op.results]
    results = [result for result in fusible if any(user not in work for user in _users(result))]
    return Overlap(start, end, results) if work else None


def _users(value: SSAValue) -> set[Operation | None]:
    """The ops of the value's own block that use it, however deep inside."""
    return {home_of(value).find_ancestor_op_in_block(use.operation) for use in value.uses}
