"""Common subexpressions: an op that equals an earlier one gets whatever became of that."""

from collections.abc import Generator, Hashable, Sequence
from contextlib import contextmanager

from xdsl.ir import Operation, SSAValue


class Twins:
    """The ops that a walk in program order has met, and whose results are in scope."""

    def __init__(self) -> None:
        self.results: dict[Hashable, Sequence[SSAValue]] = {}
        self.successors: dict[SSAValue, SSAValue] = {}
        """What took the place of each value that is gone."""
        self.states: dict[object, tuple[object, object]] = {}
        """The operands and the properties with which each op that stayed was left."""

    def find(self, key: Hashable) -> list[SSAValue] | None:
        """The values of an earlier op, if what makes them now is as the walk left it."""
        if (results := self.results.get(key)) is None:
            return None
        found: list[SSAValue] = []
        for value in results:
            while value in self.successors:
                value = self.successors[value]
            if isinstance(op := value.owner, Operation) and not self._is_settled(op):
                return None
            found.append(value)
        return found

    def _is_settled(self, op: Operation) -> bool:
        return op.parent is not None and self.states.get(op) == (op.operands, op.properties)

    def add(self, key: Hashable, op: Operation) -> None:
        """Enters an op that stays, or that has just been replaced."""
        self.results.setdefault(key, op.results)
        self.states[op] = op.operands, op.properties.copy()

    @contextmanager
    def scope(self, is_open: bool) -> Generator[None]:
        """For the walk of a region. Only one that `is_open` sees the values around it."""
        outer, count = self.results, len(self.results)
        self.results = outer if is_open else {}
        yield
        while len(outer) > count:
            outer.popitem()
        self.results = outer
