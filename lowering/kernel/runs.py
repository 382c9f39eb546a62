"""Two sorted runs, which many threads can merge: each finds where its share starts."""

from collections.abc import Callable
from typing import NamedTuple

from xhlo.lowering.scalar.builder import Scalars
from xhlo.lowering.scalar.values import Scalar, where_each


class Runs(NamedTuple):
    """Two sorted runs that lie side by side."""

    start: Scalar
    middle: Scalar
    end: Scalar

    @staticmethod
    def starting(start: Scalar, width: Scalar, end: Scalar) -> "Runs":
        """Runs of `width`, which stop short at `end`."""
        return Runs(*(bound.minimum(end) for bound in (start, start + width, start + 2 * width)))

    def split(self, position: Scalar, precedes: Callable[[Scalar, Scalar], Scalar]) -> Scalar:
        """How far the left run is used up when the merged one reaches a position, by bisection.

        `precedes` compares the records at two positions.
        """
        start, middle, end = self
        # Where the left run has got to `i`, the right one has got to `total - i`.
        total = middle + position.minimum(end)

        def halve(limits: Scalars) -> Scalars:
            low, high = limits
            i = (low + high) >> 1
            return where_each(precedes(total - 1 - i, i), [low, i], [i + 1, high])

        first = [start.maximum(total - end), middle.minimum(total - middle)]
        return start.builder.repeat(first, lambda limits: limits[0] < limits[1], halve)[0]
