"""Cuts tensors into rows: slices along their leading dimensions."""

from collections.abc import Sequence
from itertools import accumulate
from operator import mul

from xhlo.dialects import hlo
from xhlo.dialects.hlo.monoids import monoids_of
from xhlo.dialects.index import Expr, Index, linearize
from xhlo.dialects.types.arrays import shape_of


def leading_rank(shape: Sequence[int], rows: int) -> int:
    """How many dimensions number the rows."""
    return list(accumulate(shape, mul, initial=1)).index(rows)


def row_of(at: Index, shape: Sequence[int], rows: int) -> Expr:
    rank = leading_rank(shape, rows)
    return linearize(at[:rank], shape[:rank])


def folds_leading_rows(op: hlo.ReduceOp) -> bool:
    """Whether a reduction folds away leading dimensions, in an order that is free."""
    shape, last = shape_of(op.inputs[0]), max(op.dimensions, default=0)
    return all(shape[d] == 1 or d > last for d in op.kept) and bool(monoids_of(op.combiner))
