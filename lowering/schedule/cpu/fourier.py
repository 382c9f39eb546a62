"""Chooses the schedule of Fourier transforms."""

from xhlo.analysis.footprint import Footprint, stride_of
from xhlo.analysis.fourier import Transforms
from xhlo.analysis.fusion import Fusion
from xhlo.dialects import hlo
from xhlo.dialects.hlo.schedules.cpu import Fourier
from xhlo.dialects.types.arrays import bytes_of, count_of, element_of
from xhlo.dialects.types.counts import power_of_two_below
from xhlo.runtime.abi import KERNEL_STACK_BYTES

POINT_WORK = 4
"""Operations for a point, each time that the length doubles."""


def choose_fourier(fusion: Fusion) -> Fourier:
    op, target = fusion.anchor(hlo.DftOp), fusion.target
    t, x = Transforms(op), op.operand
    fitting = KERNEL_STACK_BYTES * 3 // 4 // (2 * t.held * 2 * (part := element_of(x).part).size)
    lanes = power_of_two_below(min(target.vector_bits // part.bits, t.count, fitting, 16))
    shape = t.outer, count_of(x) // t.count, t.inner
    reading = Footprint(
        shape, lambda at: [(x, t.index(x, at[0] * t.inner + at[2], at[1]))], fusion.ops, shape
    )
    largest = max(reading.loads, key=lambda load: bytes_of(load.value), default=None)
    is_across = not largest or stride_of(largest.offset, reading.counters[2]) in (0, 1)
    work = reading.work + POINT_WORK * t.count * t.length * (t.length.bit_length() + 4)
    return Fourier(
        lanes=lanes,
        transposed_load=lanes > 1 and not (t.inner >= lanes and is_across),
        transposed_store=lanes > 1 and t.inner < lanes,
        threads=target.tasks_for(work) > 1,
    )
