"""Merges two runs with many threads. Each finds where its share starts, and merges that alone.

Every index is clamped, so a comparator that is no order gives a wrong result and no fault.
"""

from collections.abc import Callable
from dataclasses import dataclass

from xhlo.dialects.index import Expr
from xhlo.lowering.kernel.records import Records
from xhlo.lowering.kernel.runs import Runs
from xhlo.lowering.nvptx.grid import GpuKernel
from xhlo.lowering.scalar.builder import Scalars
from xhlo.lowering.scalar.values import Scalar, where, where_each


def within(kernel: GpuKernel, position: Scalar, count: int) -> Expr:
    return kernel.bound(position.maximum(0).minimum(count - 1), 0, count - 1)


def runs_around(position: Scalar, width: Scalar, end: Scalar) -> Runs:
    return Runs.starting(position - position % (width + width), width, end)


@dataclass
class Merger:
    """Works on the `length` items that lie in `items` from `origin` on."""

    items: Records
    origin: Expr
    length: int
    precedes: Callable[[Scalars, Scalars], Scalar]
    kernel: GpuKernel

    def __getitem__(self, position: Scalar) -> Scalars:
        return self.items[self.origin + within(self.kernel, position, self.length)]

    def split(self, runs: Runs, position: Scalar) -> Scalar:
        return runs.split(position, lambda i, j: self.precedes(self[i], self[j]))

    def merge(self, runs: Runs, position: Scalar, count: int, into: Records) -> None:
        """Gives `count` items of the merged run, from a position on. Ties go to the left."""
        fields, i = len(into.arrays), self.split(runs, position)
        j = runs.middle + position - i

        def take(k: Expr, state: Scalars) -> Scalars:
            i, j, left, right = state[0], state[1], state[2:-fields], state[-fields:]
            is_right = (j < runs.end) & ((i >= runs.middle) | self.precedes(right, left))
            into[k] = where_each(is_right, right, left)
            i, j = where_each(is_right, [i, j + 1], [i + 1, j])
            following = self[where(is_right, j, i)]
            return [i, j, *where_each(is_right, [*left, *following], [*following, *right])]

        self.kernel.fold(count, [i, j, *self[i], *self[j]], take, "unrolled")
