"""The externs that pass data between ranks. All work on whole, row-major buffers."""

import json
from typing import NamedTuple

from xhlo.dialects.types.elements import Element, Kind

RANK = "xhlo.mpi.rank"
"""Gives this rank's number, as a u32."""
ALL_REDUCE = "xhlo.mpi.all_reduce"
ALL_GATHER = "xhlo.mpi.all_gather"
"""Row i of the result is the operand of member i. Rows beyond the group's size stay as they are."""
ALL_TO_ALL = "xhlo.mpi.all_to_all"
"""Row j of member i's operand becomes row i of member j's result."""
BROADCAST = "xhlo.mpi.broadcast"
PERMUTE = "xhlo.mpi.permute"
SEND = "xhlo.mpi.send"
"""Sends copies of its operands. It waits only for the message that its slot held before."""
RECEIVE = "xhlo.mpi.receive"
WAIT = "xhlo.mpi.wait"
"""Ends the transfers in its slots. Its operands and results serve only to order the program."""

TARGETS = RANK, ALL_REDUCE, ALL_GATHER, ALL_TO_ALL, BROADCAST, PERMUTE, SEND, RECEIVE, WAIT


class Transfer(NamedTuple):
    """The config of each of these."""

    ranks: int
    groups: tuple[tuple[int, ...], ...] = ()
    """Or pairs of a source and a target."""
    slots: tuple[int, ...] = ()
    """With a slot, the call only starts the transfer, whose buffers are in use until its `WAIT`."""
    tag: int = 0
    reduction: tuple[str, ...] = ()
    """MPI's names of a datatype and an operation."""

    @property
    def config(self) -> str:
        return json.dumps(self)

    @staticmethod
    def parse(config: str) -> "Transfer":
        ranks, groups, slots, tag, reduction = json.loads(config)
        groups = tuple(tuple[int, ...](group) for group in groups)
        return Transfer(ranks, groups, tuple(slots), tag, tuple(reduction))


_INEXACT = {"f32": "FLOAT", "f64": "DOUBLE", "c64": "C_FLOAT_COMPLEX", "c128": "C_DOUBLE_COMPLEX"}
_ARITHMETIC = {"add": "SUM", "multiply": "PROD"}
_BITWISE = {"and": "BAND", "or": "BOR", "xor": "BXOR"}
_ORDERED = {"maximum": "MAX", "minimum": "MIN"}

OPCODES = {name: opcode for opcode, name in (_ARITHMETIC | _BITWISE | _ORDERED).items()}
"""Of MPI's operations."""


def native_reduction(element: Element, opcode: str) -> tuple[str, ...]:
    """What MPI calls a reduction, if it has the very same. Its maximum of floats may drop a NaN."""
    datatype, operations = "", dict[str, str]()
    if element.name in _INEXACT:
        # In MPI's order, a product could leave the range.
        datatype, operations = _INEXACT[element.name], {"add": "SUM"}
    elif element.kind is Kind.BOOL:
        datatype, operations = "UINT8_T", _BITWISE
    elif element.kind in Kind.INTEGER and element.bits >= 8:
        # Only unsigned arithmetic is sure to wrap, and only signed comparisons are left to MPI.
        is_ordered = element.kind is Kind.SIGNED and opcode in _ORDERED
        datatype = f"{'INT' if is_ordered else 'UINT'}{element.bits}_T"
        operations = _ORDERED if is_ordered else _ARITHMETIC | _BITWISE
        # Vector code for narrow sums may saturate.
        if element.bits < 32 and opcode in _ARITHMETIC:
            return ()
    return (datatype, operations[opcode]) if opcode in operations else ()
