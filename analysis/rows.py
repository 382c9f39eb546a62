"""Cuts tensors into rows: slices along their leading dimensions."""

from collections.abc import Sequence
from itertools import accumulate
from operator import mul

from xhlo.dialects.index import Expr, Index, linearize


def row_counts(shape: Sequence[int]) -> set[int]:
    """Into how many rows a shape can be cut."""
    return set(accumulate(shape, mul, initial=1))


def leading_rank(shape: Sequence[int], rows: int) -> int:
    """How many dimensions number the rows."""
    return list(accumulate(shape, mul, initial=1)).index(rows)


def row_of(at: Index, shape: Sequence[int], rows: int) -> Expr:
    rank = leading_rank(shape, rows)
    return linearize(at[:rank], shape[:rank])
