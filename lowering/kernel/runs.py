"""What merge sorts share: pairs of sorted runs, and passes that repeat over them."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue

from xhlo.dialects import hlo
from xhlo.lowering.kernel.fusion import FusionLowering, Tensors
from xhlo.lowering.scalar.values import Scalar, Scalars, where_each


class Runs(NamedTuple):
    """Two sorted runs that lie side by side."""

    start: Scalar
    middle: Scalar
    end: Scalar

    @staticmethod
    def starting(start: Scalar, width: Scalar, end: Scalar) -> "Runs":
        """Runs of `width`, which stop short at `end`."""
        return Runs(*(bound.minimum(end) for bound in (start, start + width, start + 2 * width)))

    @staticmethod
    def around(position: Scalar, width: Scalar, end: Scalar) -> "Runs":
        """The pair that holds a position, where pairs follow one another from 0."""
        return Runs.starting(position - position % (width + width), width, end)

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


def in_passes(
    fusion: FusionLowering,
    firsts: Tensors,
    numbers: Iterable[np.integer],
    one_pass: Callable[[Tensors, SSAValue], Tensors],
) -> Tensors:
    """Runs a pass with each number, on the results of the last. Its kernels are written once."""
    first, *others = (fusion.insert(hlo.ConstantOp.holding(np.array(n)))[0] for n in numbers)
    before, launches = fusion.op.prev_op, list[Operation]()
    tensors = lasts = one_pass(firsts, first)
    op = fusion.op
    while (op := op.prev_op) and op is not before:
        launches.insert(0, op)
    for number in others:
        names = {first: number, **dict(zip(firsts, tensors, strict=True))}
        for launch in launches:
            fusion.insert(launch.clone(names))
        tensors = [names[value] for value in lasts]
    return tensors
