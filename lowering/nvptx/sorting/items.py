"""What the merge sort works on: rows of items, each of which stands for one record."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from xhlo.dialects.index import Expr
from xhlo.dialects.types.counts import ceil_div, power_of_two_above
from xhlo.dialects.types.elements import S32, S64, Element
from xhlo.lowering.kernel.sorted_rows import SortedRows
from xhlo.lowering.nvptx.grid import GpuKernel
from xhlo.lowering.scalar.values import Scalar, Scalars

Sink: TypeAlias = Callable[[GpuKernel, Expr, Expr, Scalars], None]
"""Takes a row, a place in it, and the item that belongs there. A kernel calls it once."""

WIDEST_KEY = 32
"""Bytes. A wider one is fetched for each comparison."""


@dataclass(frozen=True)
class ItemRows:
    count: int
    length: int
    kept: int
    """How many items of each sorted row are wanted."""
    elements: Sequence[Element]
    item: Callable[[GpuKernel, Expr, Expr], Scalars]
    """Takes a row and a place in it."""
    precedes: Callable[[GpuKernel, Expr, Scalars, Scalars], Scalar]
    """Takes a row and two of its items."""
    abreast: int
    """So many consecutive rows are interleaved in memory."""


def item_elements(rows: SortedRows) -> list[Element]:
    """An item is a record's keys, unless they are too wide for registers, and its position."""
    carried = rows.coded if sum(element.size for element in rows.coded) <= WIDEST_KEY else ()
    return [*carried, S32 if rows.length < 1 << 31 else S64]


def groups_in(length: int, size: int) -> int:
    """As each round's groups divide those of the last, a position tells its group in all rounds."""
    return power_of_two_above(ceil_div(length, size))
