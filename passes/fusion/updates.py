"""Updates in place order a block: all that reads a tensor must run before it is written over."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from xdsl.ir import Operation, SSAValue

from xhlo.analysis.storage import origin, updated_by


class Updates:
    """Sets of overwritten tensors are the bits of an int, since each op has one."""

    def __init__(self, reads: Mapping[Operation, Iterable[SSAValue]]) -> None:
        """`reads` has the ops of a block in order, each with the values that it needs."""
        self.reads = reads
        self.bits: dict[SSAValue, int] = {}
        self.before: dict[object, int] = defaultdict(int)
        """The tensors that have been overwritten once an op has run."""
        for op, values in reads.items():
            for value in values if self.bits else ():
                self.before[op] |= self.before[value.owner]
            for value in updated_by(op).values():
                self.before[op] |= self.bits.setdefault(origin(value), 1 << len(self.bits))

    def precede(self, value: SSAValue, op: Operation) -> bool:
        """Whether an op writes over a value, or depends on one that does."""
        return bool(self.bits.get(origin(value), 0) & self.before[op])

    def awaiting(self) -> Mapping[object, int]:
        """For each op, the tensors that cannot be overwritten until it has run."""
        awaited: dict[object, int] = defaultdict(int)
        for op, values in reversed(list(self.reads.items())) if self.bits else ():
            for value in values:
                awaited[op] |= self.bits.get(origin(value), 0)
            awaited[op] &= ~self.before[op]
            for value in values:
                awaited[value.owner] |= awaited[op]
        return awaited
