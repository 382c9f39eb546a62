"""What the merge sort works on: rows of items, each of which stands for one record."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from xhlo.dialects.index import Expr
from xhlo.dialects.types.elements import Element
from xhlo.lowering.nvptx.grid import GpuKernel
from xhlo.lowering.scalar.builder import Scalars
from xhlo.lowering.scalar.values import Scalar

Sink: TypeAlias = Callable[[GpuKernel, Expr, Expr, Scalars], None]
"""Takes a row, a place in it, and the item that belongs there. A kernel calls it once."""


@dataclass(frozen=True)
class Rows:
    count: int
    length: int
    kept: int
    """How many items of each sorted row are wanted."""
    elements: Sequence[Element]
    item: Callable[[GpuKernel, Expr, Expr], Scalars]
    """Takes a row and a place in it."""
    precedes: Callable[[GpuKernel, Expr, Scalars, Scalars], Scalar]
    """Takes a row and two of its items."""
    abreast: int = 1
    """So many consecutive rows are interleaved in memory."""
