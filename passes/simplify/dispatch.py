"""Finds the few patterns of a table that may match an op, so that the others cost it nothing."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import TypeAlias

from xhlo.passes.simplify.base import Pattern

Attempts: TypeAlias = Sequence[tuple[int, int | None]]
"""Positions in the table, each with the operand whose maker the pattern wants, if any."""


class Dispatch(dict[tuple[type, ...], Attempts]):
    """The attempts, by the class of an op and those of what makes its first few operands."""

    def __init__(self, table: Sequence[type[Pattern]], fast_math: bool) -> None:
        self.table, self.by_class = table, defaultdict[type, list[int]](list)
        for position, pattern in enumerate(table):
            for kind in pattern.matched if fast_math or not pattern.needs_fast_math else ():
                self.by_class[kind].append(position)

    def __missing__(self, kinds: tuple[type, ...]) -> Attempts:
        kind, *makers = kinds
        rows = sorted({n for base in kind.__mro__ for n in self.by_class.get(base, ())})
        self[kinds] = [(n, k) for n in rows for k in self.table[n].attempts(makers)]
        return self[kinds]


dispatch_for = lru_cache(maxsize=16)(Dispatch)
