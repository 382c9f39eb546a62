"""Finds the few patterns of a table that may match an op, so that the others cost it nothing."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TypeAlias

from xhlo.passes.simplify.base import Pattern

Attempts: TypeAlias = Sequence[tuple[int, int | None]]
"""Positions in the table, each with the operand whose maker the pattern wants, if any."""


class Dispatch(dict[tuple[type, ...], Attempts]):
    """The attempts, by the class of an op and those of what makes its first few operands."""

    def __init__(self, table: Sequence[type[Pattern]], fast_math: bool) -> None:
        self.rows = [row for row in enumerate(table) if fast_math or not row[1].needs_fast_math]
        self.of_class: dict[type, list[tuple[int, type[Pattern]]]] = {}

    def __missing__(self, kinds: tuple[type, ...]) -> Attempts:
        if (rows := self.of_class.get(kind := kinds[0])) is None:
            rows = self.of_class[kind] = [r for r in self.rows if issubclass(kind, r[1].matched)]
        self[kinds] = [(n, k) for n, pattern in rows for k in pattern.attempts(kinds[1:])]
        return self[kinds]


dispatch_for = lru_cache(maxsize=16)(Dispatch)
